#include <cstring>

#include "plugin/attribution.h"
#include "plugin/comm.h"
#include "plugin/error.h"
#include "plugin/host_program.h"
#include "plugin/net_calls.h"
#include "plugin/process.h"
#include "plugin/transport/sysfs_ports.h"
#include "plugin/wrap/wrap.h"
#include "plugin/wrap/wrapped_connection.h"

namespace fabscope::plugin {
namespace {

using abi::Result;

/// The handle has no room for an id of ours, but both ends see the same bytes.
std::uint64_t pair_of(const void* handle) {
  return std::hash<std::string_view>{}({static_cast<const char*>(handle), abi::handle_bytes}) | 1;
}

template <int Version, typename Table, typename Properties>
class Wrapper {
 public:
  static void* table_for(const void* inner) {
    const std::scoped_lock lock{state().mutex};
    if (!state().inner) {  // Written once: other threads read it without the lock.
      state().inner = static_cast<const Table*>(inner);
      follow_inner();
    }
    return &state().outer;
  }

 private:
  struct State {
    std::mutex mutex;
    const Table* inner = nullptr;
    Table seen{};  ///< The inner table, when `outer` was made from it.
    Table outer{};
    InnerCalls calls{};
    bool only_passes_on = false;
    std::map<int, Device> devices;
    /// By the handle's address, since the plugin may keep its state in the handle.
    std::map<void*, std::uint64_t> dialing;
  };

  struct Listening {
    void* inner;
    int device;
    std::uint64_t pair;
  };

  static State& state() {
    static auto* const one = new State;
    return *one;
  }

  /// A plugin may change its table during `init`.
  static void follow_inner() {
    State& s = state();
    if (std::memcmp(&s.seen, s.inner, sizeof s.seen) == 0) return;
    Table outer = s.seen = *s.inner;
    outer.init = init;
    // These hand its comms and requests to GPU code, so ours cannot stand in for them.
    s.only_passes_on = outer.finish.optional[0] || outer.finish.optional[1];
    if (!s.only_passes_on) {
      s.calls = {.setup = outer.setup, .finish = outer.finish};
      if constexpr (Version == 9) {
        s.calls.post_v9 = std::exchange(outer.post, net_post_v9);
      } else {
        s.calls.post = std::exchange(outer.post, net_post);
      }
      outer.properties = properties;
      outer.listen = listen;
      outer.connect = connect;
      outer.setup = net_setup;
      outer.setup.accept = accept;
      if (!s.calls.setup.reg_mr_dma_buf) outer.setup.reg_mr_dma_buf = nullptr;
      outer.finish = net_finish;
      outer.finish.close_listen = close_listen;
      outer.finish.optional = s.calls.finish.optional;
    }
    s.outer = outer;
  }

  template <typename Wanted, typename... Arguments>
  static Wanted argument(Arguments... arguments) {
    if constexpr ((std::is_same_v<Wanted, Arguments> || ...)) {
      return std::get<Wanted>(std::tuple{arguments...});
    } else {
      return {};
    }
  }

  template <typename... Arguments>
  static Result init(Arguments... arguments) noexcept {
    meet_nccl(argument<abi::Logger>(arguments...));
    set_profiler_callback(argument<abi::ProfilerCallback>(arguments...), Version);
    return guarded("init", [&] {
      pass_on(state().inner->init(arguments...));
      const std::scoped_lock lock{state().mutex};
      follow_inner();
      int devices = 0;
      // With none, NCCL goes on to its own transport.
      if (state().only_passes_on || state().inner->devices(&devices) != Result::success ||
          devices < 1)
        return;
      note_net_in_use();
      if (Recording* active = recording()) {
        active->recorder.attribute("transport", "wrap");
        active->recorder.attribute("wrapped_plugin",
                                   state().inner->name ? state().inner->name : "");
      }
    });
  }

  static Result properties(int device, Properties* out) noexcept {
    const Result result = state().inner->properties(device, out);
    if (result == Result::success)
      base_of(*out).max_recvs = std::min(base_of(*out).max_recvs, max_group);
    return result;
  }

  /// NCCL may have fused devices since `init`, so each is looked up when it is first used.
  static const Device& device_at(Recording& active, int index) {
    const std::scoped_lock lock{state().mutex};
    const auto [entry, is_new] = state().devices.try_emplace(index);
    Properties all{};
    if (!is_new || properties(index, &all) != Result::success) return entry->second;
    const auto& told = base_of(all);
    const std::string name = told.name ? told.name : "";
    const std::optional<Device> port = rdma_port(name, std::max(told.port, 1));
    Device& device = entry->second =
        port.value_or(Device{.name = name, .port = told.port, .mtu = -1});
    if (!port) {
      device.pci_path = told.pci_path ? told.pci_path : "";
      device.counters = interface_counter_source(name);
      // One with no PCI device only guesses.
      if (!device.pci_path.empty() && told.speed_mbps > 0) {
        device.line_rate_bits_per_s = std::int64_t{told.speed_mbps} * 1'000'000;
      }
    }
    active.describe(index, device);
    return device;
  }

  static Recorder* recorder_for(const ConnectionFacts& facts, spool::Direction direction) {
    Recording* active = recording();
    if (!active) return nullptr;
    guarded("record", [&] {
      active->list(spool::RollEntry::end_of(facts.pair, direction));
      active->sampler.watch(facts.device, device_at(*active, facts.device));
    });
    return active->settings.transfers ? &active->recorder : nullptr;
  }

  /// From v11 on a context comes first.
  template <typename... Arguments>
  static Result listen(Arguments... arguments) noexcept {
    const auto all = std::tuple{arguments...};
    void*& listener = *std::get<void**>(all);
    return guarded("listen", [&] {
      pass_on(state().inner->listen(arguments...));
      listener = new Listening{listener, std::get<int>(all),
                               pair_of(std::get<sizeof...(Arguments) - 2>(all))};
    });
  }

  template <typename... Arguments>
  static Result connect(Arguments... arguments) noexcept {
    const auto all = std::tuple{arguments...};
    void* const handle = std::get<sizeof...(Arguments) - 3>(all);
    void*& comm = *std::get<sizeof...(Arguments) - 2>(all);
    return guarded("connect", [&] {
      std::unique_lock lock{state().mutex};
      const auto earlier = state().dialing.extract(handle);
      lock.unlock();
      const ConnectionFacts facts{.pair = earlier ? earlier.mapped() : pair_of(handle),
                                  .device = std::get<int>(all),
                                  .flows = spool::unknown};
      pass_on(state().inner->connect(arguments...));
      if (comm) {
        auto sender = wrap_sender(facts, state().calls, std::exchange(comm, nullptr));
        comm = static_cast<Comm*>(
            new SendComm{std::move(sender), recorder_for(facts, spool::Direction::send)});
        return;
      }
      lock.lock();
      state().dialing.emplace(handle, facts.pair);
    });
  }

  static Result accept(void* listener, void** comm, void** offload) noexcept {
    const Listening listening = *static_cast<Listening*>(listener);
    return guarded("accept", [&] {
      pass_on(state().calls.setup.accept(listening.inner, comm, offload));
      if (!*comm) return;
      const ConnectionFacts facts{
          .pair = listening.pair, .device = listening.device, .flows = spool::unknown};
      auto receiver = wrap_receiver(facts, state().calls, std::exchange(*comm, nullptr));
      *comm = static_cast<Comm*>(
          new ReceiveComm{std::move(receiver), recorder_for(facts, spool::Direction::receive)});
    });
  }

  static Result close_listen(void* listener) noexcept {
    const std::unique_ptr<Listening> listening{static_cast<Listening*>(listener)};
    return state().calls.finish.close_listen(listening ? listening->inner : nullptr);
  }
};

}  // namespace

void* wrapping_net_table(int version, const void* inner) {
  switch (version) {
    case 9: return Wrapper<9, abi::NetV9, abi::PropertiesV9>::table_for(inner);
    case 10: return Wrapper<10, abi::NetV10, abi::PropertiesV9>::table_for(inner);
    case 11: return Wrapper<11, abi::NetV11, abi::PropertiesV11>::table_for(inner);
    default: return Wrapper<12, abi::NetV12, abi::PropertiesV12>::table_for(inner);
  }
}

}  // namespace fabscope::plugin
