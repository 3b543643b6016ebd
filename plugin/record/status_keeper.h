#pragma once

#include <mutex>
#include <set>
#include <string>

#include "plugin/os/descriptor.h"
#include "plugin/record/status.h"

namespace fabscope::plugin {

/// Follows the blocks on their way to the spool, and keeps its `status` file.
class StatusKeeper {
 public:
  /// An emulated job has only its ports' totals there.
  StatusKeeper(const std::filesystem::path& spool, bool is_emulated);

  void add(spool::BlockKind kind, std::uint64_t first, std::span<const std::byte> payload);
  /// For one thread. It writes if that is due. `has_lost` records, and so its count of calls.
  void publish(bool has_lost, bool is_last = false);

 private:
  /// Its events come from several threads, and so in any order.
  struct Open {
    std::int64_t id = spool::unknown;
    std::optional<spool::Operation> operation{};
    std::optional<spool::Task> task{};
    std::optional<spool::Kernel> kernel{};
    bool is_entered = false, is_summed = false;
  };

  void add_attribute(std::string_view key, std::string_view value);
  void add(const spool::Event& event);
  void advance(Open& open);
  void end(Open& open, spool::PositionHead& position);
  [[nodiscard]] std::string_view text(spool::Name name) const;

  const bool is_emulated_;
  Descriptor file_;
  std::int64_t published_ns_ = 0;
  std::optional<std::uint64_t> io_bytes_;

  std::mutex mutex_;
  spool::Status status_;
  bool is_sampled_ = false;
  std::vector<std::string> names_;
  std::vector<spool::Connection> connections_;
  std::vector<Open> open_;
  std::vector<spool::Name> phases_;  ///< That are open.
  spool::Positions positions_;
  spool::StepClock steps_;
  struct KernelTimes {
    bool are_stale = false;
    std::int64_t last_end_ns = 0;
  };
  std::map<std::pair<std::uint64_t, int>, KernelTimes> kernel_times_;
};

}  // namespace fabscope::plugin
