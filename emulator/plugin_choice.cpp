#include "emulator/plugin_choice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>

#include "emulator/host/schedule.h"
#include "plugin/driver_api.h"

namespace fabscope {
namespace {

void set(const char* name, const std::string& value) { ::setenv(name, value.c_str(), 1); }

std::string get(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

}  // namespace

void choose_plugins(const Job& job) {
  host::chosen_algorithm();  // To refuse a bad value before anything is written.
  if (job.transport != "auto") set("FABSCOPE_TRANSPORT", job.transport);
  if (!job.required.empty()) set("FABSCOPE_REQUIRE", fmt::to_string(fmt::join(job.required, ",")));
  if (job.queue_pairs) {
    set("NCCL_IB_QPS_PER_CONNECTION", fmt::to_string(*job.queue_pairs));
    if (*job.queue_pairs <= max_tcp_sockets)
      set("FABSCOPE_TCP_SOCKETS", fmt::to_string(*job.queue_pairs));
  }
  set("FABSCOPE_RECORD", job.record);
  set("FABSCOPE_WRAP_PROFILER", "none");
  if (const std::string nets = get("NCCL_NET_PLUGIN");
      get("FABSCOPE_WRAP").empty() && !nets.empty()) {
    set("FABSCOPE_WRAP", nets.substr(0, nets.find(',')));
  }
}

void point_nccl_at_plugins(const Job& job) {
  const std::string transport = get("FABSCOPE_TRANSPORT");
  set("NCCL_PROFILER_PLUGIN", job.record == "all" ? plugin_file : "none");
  if (transport != "native") set("NCCL_NET_PLUGIN", plugin_file);
  // Or NCCL would fall back in silence. The trace tells if it does so from a wrapped plugin.
  if (transport != "native" && transport != "wrap") set("NCCL_NET", "fabscope");
  // Connect while the communicator is made, not inside the first collective of each algorithm.
  ::setenv("NCCL_RUNTIME_CONNECT", "0", 0);
}

}  // namespace fabscope
