// The state that the plugin keeps once per process. It is never destroyed, because NCCL's threads
// may still be running when the program exits.
#pragma once

#include "plugin/record/journal.h"
#include "plugin/record/recorder.h"
#include "plugin/sampler.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

struct Recording {
  explicit Recording(const RecordSettings& settings);

  /// Records the transport and its devices.
  void describe(const Transport& transport);
  /// Drains what is left and closes the spool.
  void finish(bool complete);

  Recorder recorder;
  Journal journal;
  Sampler sampler;
};

/// Null if this process is not recorded.
Recording* recording() noexcept;

/// Starts recording for the emulator, which also says when it has finished. Throws on failure.
void start_recording(const RecordSettings& settings);

/// Starts recording if FABSCOPE_OUT asks for it, until the program exits. A failure is a warning.
void start_recording_if_asked() noexcept;

/// The rank that peers are told, or `spool::unknown`.
int world_rank() noexcept;

/// The transport that the settings choose, opened on first use.
Transport& transport();

}  // namespace fabscope::plugin
