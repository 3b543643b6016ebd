// A port's counters under one set of names, whatever its driver. docs/counters.md lists them.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fabscope::plugin {

class NetDevices;

struct CounterSource {
  /// Such as /sys/class/infiniband/mlx5_0/ports/1; empty for a plain interface.
  std::filesystem::path rdma_port;
  /// The port's net devices, whose counts are added; empty on InfiniBand.
  std::vector<std::string> interfaces;
  /// Adds TCP's counters, which the kernel keeps for the whole network namespace.
  bool with_tcp = false;
};

/// Finds the port's net devices in the calling thread's network namespace, through VLANs and bonds.
CounterSource rdma_counter_source(const std::filesystem::path& rdma_port);
CounterSource rdma_counter_source(const std::filesystem::path& rdma_port, NetDevices& devices);

/// The same for a plain interface.
CounterSource interface_counter_source(const std::string& name);

/// Whether any increase deserves a look: errors, discards, retransmissions, flaps and storms.
bool is_fault_counter(std::string_view name);

/// For one thread at a time.
class CounterReader {
 public:
  /// Finds which counters exist. Interfaces are those of the calling thread's network namespace.
  explicit CounterReader(const CounterSource& source);
  /// `devices` must outlive the reader.
  CounterReader(const CounterSource& source, NetDevices& devices);
  CounterReader(CounterReader&&) noexcept;
  CounterReader& operator=(CounterReader&&) noexcept;
  ~CounterReader();

  [[nodiscard]] const std::vector<std::string>& names() const;

  /// In the order of `names`. A value starts at the device's own and never decreases: wraps are
  /// undone, and a reset loses only what was counted around it. It is empty where this reading
  /// failed, and where an InfiniBand counter is stuck at its maximum.
  std::vector<std::optional<std::uint64_t>> read();

  /// How often the driver renews the port's counters; zero if on every reading. A rate over an
  /// interval that is not several times as long means nothing.
  [[nodiscard]] std::chrono::milliseconds refresh_interval() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace fabscope::plugin
