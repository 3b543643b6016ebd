#include "emulator/plugin_choice.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <utility>

#include "emulator/host/schedule.h"
#include "plugin/environment.h"
#include "plugin/plugin_names.h"

namespace fabscope {
namespace {

void set(const char* name, const std::string& value) { ::setenv(name, value.c_str(), 1); }

std::string get(const char* name) { return plugin::Environment{}.text(name); }

/// Whether the default plugin is wrapped just because it is there.
bool wraps_unasked = false;

/// Unless told otherwise, measure the net plugin that the site's jobs run on, as on EFA there is
/// nothing else but TCP.
void wrap_the_sites_plugin() {
  const std::string nets = get("NCCL_NET_PLUGIN");
  const std::string named = nets.substr(0, nets.find(','));
  if (!named.empty() && get("FABSCOPE_WRAP").empty()) set("FABSCOPE_WRAP", named);
  const std::string transport = get("FABSCOPE_TRANSPORT");
  // What --require names, only our own verbs transport can promise.
  if ((!transport.empty() && transport != "auto") || !get("FABSCOPE_REQUIRE").empty()) return;
  wraps_unasked = named.empty() && ::dlopen(default_net_plugin, RTLD_NOW | RTLD_LOCAL);
  if (names_another_plugin(named) || wraps_unasked) set("FABSCOPE_TRANSPORT", "wrap");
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
  set("FABSCOPE_OUT", "");  // The session starts the recording.
  wrap_the_sites_plugin();
}

bool pass_over_unasked_plugin() {
  if (!std::exchange(wraps_unasked, false)) return false;
  set("FABSCOPE_TRANSPORT", "auto");
  return true;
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
