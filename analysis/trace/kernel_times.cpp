#include "analysis/trace/kernel_times.h"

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

void add_unreported_kinds(std::span<const OperationRow> operations, bool may_go_on,
                          std::set<Text>& kinds) {
  while (may_go_on && !operations.empty() && has_only_its_call(operations.back()))
    operations = operations.first(operations.size() - 1);
  for (const OperationRow& operation : operations) {
    if (has_only_its_call(operation)) kinds.insert(operation.kind);
  }
}

void KernelTimes::time(std::span<OperationRow> operations, std::span<const spool::Kernel> kernels) {
  std::map<std::pair<std::uint64_t, std::int32_t>, std::vector<Timed>> members;
  for (std::size_t id = 0; id < std::min(operations.size(), kernels.size()); ++id) {
    OperationRow& operation = operations[id];
    const spool::Kernel& kernel = kernels[id];
    if (!operation.is_emulated() && kernel.channels > 0 && kernel.channels >= operation.channels &&
        kernel.gpu_start_ns <= kernel.gpu_end_ns) {
      members[{operation.communicator, operation.member}].push_back(
          {&operation, kernel, kernel.end_seen_ns - kernel.gpu_end_ns});
    }
  }
  for (auto& [member, timed] : members) {
    std::int64_t& disorder = disorder_.try_emplace(member, INT64_MAX).first->second;
    if (!marks_stale_times_) disorder = std::min(disorder, first_batch_out_of_order(timed));
    const std::int64_t stale_from =
        std::min(disorder, calls_.stale_from(member.first, member.second));
    std::erase_if(timed, [&](const Timed& each) {
      return each.kernel.gpu_start_ns <= 0 || each.operation->batch >= stale_from;
    });
    tighten(timed.begin(), timed.end());
    tighten(timed.rbegin(), timed.rend());
    for (const Timed& each : timed) {
      each.operation->start_ns = each.kernel.gpu_start_ns + each.offset_ns;
      each.operation->end_ns = each.kernel.gpu_end_ns + each.offset_ns;
    }
  }
}

}  // namespace fabscope::trace
