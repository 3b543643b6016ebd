// Decodes a column's chunk as fabscope writes it. HDF5's own filters undo the shuffle a byte at a
// time, which takes as long as inflating.
#pragma once

#include <hdf5.h>

namespace fabscope::trace {

/// Reads `count` values from the chunk that begins at row `first`. Returns false, for HDF5 to read
/// or refuse them, if they are stored in any other way or fail deflate's checksum.
bool read_from_chunk(hid_t dataset, hid_t type, hsize_t first, hsize_t count, void* values);

}  // namespace fabscope::trace
