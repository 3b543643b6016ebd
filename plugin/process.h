// The state that the plugin keeps once per process. It is never destroyed, because NCCL's threads
// may still be running when the program exits.
#pragma once

#include "plugin/record/journal.h"
#include "plugin/record/recorder.h"
#include "plugin/record/roll.h"
#include "plugin/record/sampler.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

class Recording {
 public:
  explicit Recording(const RecordSettings& settings);

  /// Records the transport and its devices.
  void describe(const Transport& transport);
  void describe(int index, const Device& device);

  /// This process's rank in the run. In a traced program the first call claims one: the launcher's,
  /// or else `guess`, or else a spare one.
  int rank(int guess = spool::unknown);
  /// Tells the other ranks' sealing that we are this member of a communicator, or this end of a
  /// connection.
  void list(const spool::RollEntry& entry);

  /// A communicator has been made.
  void join(std::uint64_t short_id, int member);
  /// The last one has been destroyed, so the trace is whole even if the program never exits.
  void rest();
  /// Drains what is left and closes the spool.
  void finish(bool complete);

  [[nodiscard]] bool times_kernels() const {
    return settings.kernel_times != RecordSettings::KernelTimes::never && !settings.is_emulated;
  }

  const RecordSettings settings;
  Recorder recorder;
  Journal journal;
  Sampler sampler;
  /// No net plugin of ours carries the transfers, so the profiler records them.
  std::atomic<bool> records_steps{false};
  std::atomic<bool> has_met_nccl{false};
  std::atomic<int*> event_mask{nullptr};  ///< NCCL reads it before each call.

 private:
  void go_native();
  Roll& roll(int guess);

  std::once_flag claimed_, chose_transport_;
  std::optional<Roll> roll_;
  std::vector<Device> watched_ports_;
};

/// Null if this process is not recorded.
Recording* recording() noexcept;

/// Starts recording for the emulator, which also says when it has finished. Throws on failure.
void start_recording(const RecordSettings& settings);

/// A forked child is recorded only once it uses NCCL itself, which a data loader never does.
enum class Starter { nccl, phase_mark };
/// Starts recording if FABSCOPE_OUT asks for it, until the program exits. A failure is a warning.
void start_recording_if_asked(Starter starter) noexcept;
/// For the copy of this library that another one wraps: it carries, and the other records.
void be_wrapped() noexcept;
[[nodiscard]] bool is_wrapped() noexcept;

/// The rank that peers are told, or `spool::unknown`.
int world_rank();

/// The transport that the settings choose, opened on first use.
Transport& transport();
/// Says that NCCL's transfers pass through our net plugin.
void note_net_in_use() noexcept;

}  // namespace fabscope::plugin
