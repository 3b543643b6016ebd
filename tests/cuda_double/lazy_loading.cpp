// CUDA loads a kernel when it is first used, and may wait for all running work to do so. Here it
// always does.
#include <cstdlib>
#include <mutex>
#include <set>
#include <string_view>

#include "tests/cuda_double/double.h"

namespace fabscope::cuda_double {

void load_kernel(const void* kernel) {
  const char* mode = std::getenv("CUDA_MODULE_LOADING");
  if (mode && std::string_view{mode} == "EAGER") return;
  static std::mutex mutex;
  static auto* const loaded = new std::set<const void*>;
  const std::scoped_lock lock{mutex};
  if (loaded->insert(kernel).second) synchronize_device();
}

}  // namespace fabscope::cuda_double
