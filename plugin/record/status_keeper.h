#pragma once

#include <mutex>
#include <string>

#include "plugin/os/descriptor.h"
#include "plugin/record/calls.h"
#include "plugin/record/spool_writer.h"
#include "plugin/record/status.h"

namespace fabscope::plugin {

/// Follows the blocks on their way to the spool, and keeps its `status` file.
class StatusKeeper {
 public:
  /// An emulated job has only its ports' totals there.
  StatusKeeper(SpoolWriter& spool, bool is_emulated);

  void add(spool::BlockKind kind, std::uint64_t first, std::span<const std::byte> payload);
  /// For one thread. It writes if that is due. `has_lost` records, and so its count of calls.
  void publish(bool has_lost, bool is_last = false);

 private:
  void add_attribute(std::string_view key, std::string_view value);
  void add(const spool::Event& event);
  void enter(const spool::Calls::Open& call);
  void end(const spool::Calls::News& news, spool::PositionHead& position);
  /// Whether the program has done so since the last call.
  bool has_used_files();

  SpoolWriter& spool_;
  const bool is_emulated_;
  Descriptor file_;
  std::int64_t published_ns_ = 0;
  std::optional<std::int64_t> io_bytes_;

  std::mutex mutex_;
  spool::Status status_;
  bool is_sampled_ = false;
  spool::Calls calls_;
  std::vector<spool::Connection> connections_;
  std::vector<spool::Name> phases_;  ///< That are open.
  spool::Positions positions_;
  spool::StepClock steps_;
};

}  // namespace fabscope::plugin
