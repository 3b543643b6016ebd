#include <algorithm>

#include "plugin/os/transfer_clock.h"
#include "plugin/profiler/tasks.h"

namespace fabscope::plugin {
namespace {

struct Running {
  std::int64_t operation = spool::unknown;
  int open_channels = 0;
  spool::Kernel so_far{};
};

/// Sealing merges the records of an operation, so one may be written early to make room.
Running& running(Journal& journal, std::int64_t operation) {
  thread_local std::vector<Running> all(256);
  Running& entry = all[static_cast<std::size_t>(operation) % all.size()];
  if (entry.operation == operation) return entry;
  if (entry.operation != spool::unknown) journal.add(entry.operation, entry.so_far);
  return entry = {operation, 0, {INT64_MAX, spool::unknown, spool::unknown, 0}};
}

}  // namespace

void start_kernel_channel(Journal& journal, std::int64_t operation, std::uint64_t gpu_ns) {
  Running& entry = running(journal, operation);
  entry.so_far.gpu_start_ns =
      std::min(entry.so_far.gpu_start_ns, static_cast<std::int64_t>(gpu_ns));
  ++entry.open_channels;
}

void stop_kernel_channel(Journal& journal, std::int64_t operation, std::uint64_t gpu_ns) {
  Running& entry = running(journal, operation);
  if (static_cast<std::int64_t>(gpu_ns) > entry.so_far.gpu_end_ns) {
    entry.so_far.gpu_end_ns = static_cast<std::int64_t>(gpu_ns);
    entry.so_far.end_seen_ns = transfer_clock_ns();
  }
  ++entry.so_far.channels;
  if (--entry.open_channels > 0) return;
  journal.add(operation, entry.so_far);
  entry.operation = spool::unknown;
}

}  // namespace fabscope::plugin
