#include "analysis/trace/kernel_times.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <span>

namespace fabscope::trace {
namespace {

/// The GPU's clock and the host's may drift apart by 100 ppm.
constexpr std::int64_t ns_per_ns_of_gpu_drift = 10'000;

struct Timed {
  OperationRow* operation;
  spool::Kernel kernel;
  std::int64_t offset_ns;  ///< From the GPU's clock to the host's.
};

/// The host sees an end only after it has happened, so the smallest lag nearby is the best offset.
void tighten(const auto& first, const auto& last) {
  for (auto next = first; next != last && std::next(next) != last; ++next) {
    Timed& later = *std::next(next);
    const std::int64_t apart_ns = std::abs(later.kernel.gpu_end_ns - next->kernel.gpu_end_ns);
    later.offset_ns =
        std::min(later.offset_ns, next->offset_ns + apart_ns / ns_per_ns_of_gpu_drift);
  }
}

/// A communicator's launches run one after the other. So the first that seems to start before an
/// earlier one has ended was given the times of other work.
std::int64_t first_batch_out_of_order(const std::vector<Timed>& timed) {
  std::int64_t batch = unknown, earlier_end_ns = 0, end_ns = 0;
  for (const Timed& each : timed) {
    if (each.operation->batch != batch) earlier_end_ns = end_ns;
    batch = each.operation->batch;
    if (each.kernel.gpu_start_ns <= 0 || each.kernel.gpu_start_ns < earlier_end_ns) return batch;
    end_ns = std::max(end_ns, each.kernel.gpu_end_ns);
  }
  return INT64_MAX;
}

}  // namespace

std::string unreported_kinds(const RankTrace& trace) {
  // In an unfinished trace the newest calls may still be waiting for their launch.
  std::span launched{trace.operations};
  while (!trace.integer("complete") && !launched.empty() && has_only_its_call(launched.back())) {
    launched = launched.first(launched.size() - 1);
  }
  std::set<Text> kinds;
  for (const OperationRow& operation : launched) {
    if (has_only_its_call(operation)) kinds.insert(operation.kind);
  }
  return fmt::to_string(fmt::join(kinds, ", "));
}

void time_by_kernels(RankTrace& trace, const std::vector<spool::Kernel>& kernels) {
  std::vector<OperationRow>& operations = trace.operations;
  struct Member {
    std::vector<Timed> timed;
    std::int64_t trusted_below_batch = INT64_MAX;
  };
  std::map<std::pair<std::uint64_t, std::int32_t>, Member> members;
  for (std::size_t id = 0; id < operations.size(); ++id) {
    OperationRow& operation = operations[id];
    if (operation.is_emulated()) continue;
    const spool::Kernel kernel = id < kernels.size() ? kernels[id] : spool::Kernel{};
    Member& member = members[{operation.communicator, operation.member}];
    // Before 2.32 NCCL's kernel counts a message to the rank itself and its proxy does not. From
    // then on the proxy reads the times of other work.
    if (operation.is_to_itself() && operation.kind == "send" && kernel.channels == 0) {
      member.trusted_below_batch = std::min(member.trusted_below_batch, operation.batch);
    }
    if (kernel.channels > 0 && kernel.channels >= operation.channels &&
        kernel.gpu_start_ns <= kernel.gpu_end_ns) {
      member.timed.push_back({&operation, kernel, kernel.end_seen_ns - kernel.gpu_end_ns});
    }
  }
  for (auto& entry : members) {
    Member& member = entry.second;
    // NCCL 2.27 does not say which tasks are replays, so there the plugin cannot mark stale times.
    if (trace.integer("profiler_abi") == 4) {
      member.trusted_below_batch =
          std::min(member.trusted_below_batch, first_batch_out_of_order(member.timed));
    }
    std::erase_if(member.timed, [&](const Timed& each) {
      return each.kernel.gpu_start_ns <= 0 || each.operation->batch >= member.trusted_below_batch;
    });
    tighten(member.timed.begin(), member.timed.end());
    tighten(member.timed.rbegin(), member.timed.rend());
    for (const Timed& each : member.timed) {
      each.operation->start_ns = each.kernel.gpu_start_ns + each.offset_ns;
      each.operation->end_ns = each.kernel.gpu_end_ns + each.offset_ns;
    }
  }
}

}  // namespace fabscope::trace
