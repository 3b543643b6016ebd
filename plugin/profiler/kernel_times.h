// When an operation ran on the GPU. NCCL reports each of its channels; they are merged here, so
// that an operation takes about one record. Times are on the GPU's clock.
#pragma once

#include "plugin/record/journal.h"

namespace fabscope::plugin {

void start_kernel_channel(Journal& journal, std::int64_t operation, std::uint64_t gpu_ns);
void stop_kernel_channel(Journal& journal, std::int64_t operation, std::uint64_t gpu_ns);

}  // namespace fabscope::plugin
