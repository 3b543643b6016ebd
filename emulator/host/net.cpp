#include "emulator/host/net.h"

#include <unistd.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <stdexcept>

#include "plugin/health/pci_tree.h"
#include "plugin/os/sysfs.h"
#include "workloads/input/text.h"

namespace fabscope::host {
namespace {

/// The plugin warns just before it fails, on the same thread, and that becomes the error's text.
thread_local std::array<char, 1024> last_warning{};
thread_local bool drives_plugin = false;

const abi::ProfilerV5* loaded_profiler = nullptr;

// NOLINTNEXTLINE(cert-dcl50-cpp): the ABI's logger is variadic.
void log(abi::LogLevel level, unsigned long /*subsystems*/, const char* /*where*/, int /*line*/,
         const char* format, ...) {
  if (level != abi::LogLevel::warn) return;
  std::va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(last_warning.data(), last_warning.size(), format, arguments);
  va_end(arguments);
  if (!drives_plugin) std::fprintf(stderr, "%s\n", last_warning.data());
}

abi::Result on_net_event(void** event, abi::NetEvent what, void* parent, std::int64_t id,
                         void* data) {
  if (what == abi::NetEvent::stop) return loaded_profiler->events.stop(*event);
  const auto& step = *static_cast<ProxyStep*>(parent);
  abi::EventV5 description{
      .type = abi::event::net_plugin, .parent = step.event, .net_plugin = {id, data}};
  return loaded_profiler->events.start(step.context, event, &description);
}

}  // namespace

void require(abi::Result result) {
  if (result == abi::Result::success) return;
  std::string_view message = last_warning.data();
  constexpr std::string_view prefix = "fabscope: ";
  if (message.starts_with(prefix)) message.remove_prefix(prefix.size());
  throw std::runtime_error{message.empty() ? "the net plugin failed, and gave no reason."
                                           : std::string{message}};
}

Net::Net(const LoadedPlugin& plugin, int local_index, const std::string& gpu_bus_id)
    : calls{plugin.net()} {
  drives_plugin = true;
  loaded_profiler = &plugin.profiler();
  require(calls.init(log, on_net_event));
  int devices = 0;
  require(calls.devices(&devices));
  if (devices < 1) {
    throw std::runtime_error{
        "the wrapped plugin has found no device. Check its settings, or name a --transport."};
  }
  ports.resize(devices);
  for (int each = 0; each < devices; ++each) require(calls.describe(each, ports[each]));
  std::vector<std::string> paths;
  paths.reserve(ports.size());
  for (const abi::AnyNet::Port& each : ports) paths.push_back(each.pci_path);
  const std::string gpu =
      gpu_bus_id.empty() ? "" : plugin::resolve("/sys/bus/pci/devices/" + folded(gpu_bus_id));
  device = static_cast<int>(plugin::nearest_port(gpu, paths, local_index));
  const std::string gpu_switch = plugin::pcie_switch_of(gpu);
  shares_switch_with_gpu =
      !gpu_switch.empty() && gpu_switch == plugin::pcie_switch_of(port().pci_path);
}

Net::~Net() { calls.finalize(); }

Profiler::Profiler(const LoadedPlugin& plugin, const std::string& name, std::uint64_t id, int hosts,
                   int ranks, int rank)
    : calls_{plugin.profiler().events}, rank_{rank}, pid_{::getpid()} {
  int mask = 0;
  require(plugin.profiler().init(&context_, id, &mask, name.c_str(), hosts, ranks, rank, log));
}

Profiler::~Profiler() { calls_.finalize(context_); }

void* Profiler::enqueue_collective(const std::string& function, const char* algorithm,
                                   std::size_t bytes, int root, int channels) {
  const char* name = function.c_str();
  return raise_task(
      {.type = abi::event::collective_call,
       .collective_call = {name, bytes, "ncclInt8", root, nullptr, false}},
      {.type = abi::event::collective,
       .collective = {sequences_[function]++, name, nullptr, nullptr, bytes, root, "ncclInt8",
                      static_cast<std::uint8_t>(channels), 0, algorithm, "SIMPLE"}});
}

void* Profiler::enqueue_message(bool sends, std::size_t bytes, int peer) {
  const char* name = sends ? "Send" : "Recv";
  return raise_task({.type = abi::event::point_to_point_call,
                     .point_to_point_call = {name, bytes, "ncclInt8", nullptr, false}},
                    {.type = abi::event::point_to_point,
                     .point_to_point = {name, nullptr, "ncclInt8", bytes, peer, 1}});
}

void* Profiler::raise_task(const abi::EventV5& call, abi::EventV5 task) {
  task.parent = start(call);
  stop(task.parent);
  void* event = start(task);
  stop(event);
  return event;
}

void* Profiler::start_proxy_operation(void* task, int channel, bool sends, int peer, int steps) {
  return start(
      {.type = abi::event::proxy_operation,
       .parent = task,
       .proxy_operation = {pid_, static_cast<std::uint8_t>(channel), peer, steps, 0, sends}});
}

ProxyStep Profiler::start_step(void* proxy_operation, int step) {
  return {start({.type = abi::event::proxy_step, .parent = proxy_operation, .step = step}),
          context_};
}

void* Profiler::start(abi::EventV5 event) {
  event.rank = rank_;
  void* handle = nullptr;
  require(calls_.start(context_, &handle, &event));
  return handle;
}

void Profiler::stop(void* event) {
  if (event) require(calls_.stop(event));
}

}  // namespace fabscope::host
