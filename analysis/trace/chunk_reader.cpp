#include "analysis/trace/chunk_reader.h"

#include <zlib.h>

#include <array>
#include <optional>
#include <vector>

#include "analysis/trace/hdf5_file.h"

namespace fabscope::trace {
namespace {

/// Empty unless the column has our filters, and chunks no longer than ours.
std::optional<hsize_t> chunk_rows_of(hid_t dataset) {
  constexpr std::array<H5Z_filter_t, 3> ours{H5Z_FILTER_SHUFFLE, H5Z_FILTER_DEFLATE,
                                             H5Z_FILTER_FLETCHER32};
  const Hdf5Id layout{H5Dget_create_plist(dataset)};
  if (H5Pget_nfilters(layout) != std::ssize(ours)) return std::nullopt;
  for (unsigned i = 0; i < ours.size(); ++i) {
    if (H5Pget_filter2(layout, i, nullptr, nullptr, nullptr, 0, nullptr, nullptr) != ours[i])
      return std::nullopt;
  }
  hsize_t rows = 0;
  unsigned options = 0;  // The one option leaves the last chunk unfiltered.
  if (H5Pget_chunk(layout, 1, &rows) != 1 || H5Pget_chunk_opts(layout, &options) < 0 ||
      options != 0 || rows > Hdf5File::batch_rows) {
    return std::nullopt;
  }
  return rows;
}

/// `planes` has the first byte of all `rows` values, then the second, and so on.
template <std::size_t Width>
void unshuffle(const Bytef* __restrict planes, std::size_t rows, std::size_t count,
               Bytef* __restrict values) {
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t byte = 0; byte < Width; ++byte)
      values[i * Width + byte] = planes[byte * rows + i];
  }
}

}  // namespace

bool read_from_chunk(hid_t dataset, hid_t type, hsize_t first, hsize_t count, void* values) {
  constexpr hsize_t least_count = 1024;  // Asking how fewer are stored costs what it saves.
  const std::size_t width = H5Tget_size(type);
  if (count < least_count || (width != 4 && width != 8) ||
      H5Tequal(Hdf5Id{H5Dget_type(dataset)}, type) <= 0) {
    return false;
  }
  const std::optional<hsize_t> rows = chunk_rows_of(dataset);
  if (!rows || count > *rows || first % *rows != 0) return false;

  const uLongf plain_bytes = *rows * width;
  hsize_t stored_bytes = 0;
  if (H5Dget_chunk_storage_size(dataset, &first, &stored_bytes) < 0 || stored_bytes == 0 ||
      stored_bytes > 2 * plain_bytes) {
    return false;
  }
  thread_local std::vector<Bytef> buffer;
  if (buffer.size() < plain_bytes + stored_bytes) buffer.resize(plain_bytes + stored_bytes);
  Bytef* const planes = buffer.data();
  Bytef* const stored = planes + plain_bytes;
  std::uint32_t skipped_filters = 0;
  uLongf inflated_bytes = plain_bytes;
  // Fletcher's sum follows the end of the stream.
  if (H5Dread_chunk(dataset, H5P_DEFAULT, &first, &skipped_filters, stored) < 0 ||
      skipped_filters != 0 || uncompress(planes, &inflated_bytes, stored, stored_bytes) != Z_OK ||
      inflated_bytes != plain_bytes) {
    return false;
  }
  (width == 4 ? unshuffle<4> : unshuffle<8>)(planes, *rows, count, static_cast<Bytef*>(values));
  return true;
}

}  // namespace fabscope::trace
