#include "analysis/metrics/requirements.h"

#include <fmt/format.h>

namespace fabscope {

std::optional<std::string> unmet_requirement(const trace::RankTrace& trace) {
  if (trace.text("require").find("gpudirect") == std::string::npos) return std::nullopt;
  for (const trace::ConnectionRow& connection : trace.connections) {
    if (connection.bytes <= 0 || !connection.gpu_memory.empty()) continue;
    return fmt::format(
        "gpudirect is required, but NCCL staged rank {}'s data {} rank {} in host memory. It does "
        "so where the NIC is far from the GPU; see `fabscope doctor` and NCCL_NET_GDR_LEVEL.",
        trace.integer("rank"), connection.direction == trace::sending ? "for" : "from",
        connection.peer);
  }
  return std::nullopt;
}

}  // namespace fabscope
