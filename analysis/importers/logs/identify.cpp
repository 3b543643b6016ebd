#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "analysis/importers/logs/printed_run.h"
#include "workloads/core/collective.h"
#include "workloads/input/input_error.h"
#include "workloads/input/text.h"

namespace fabscope::logs {
namespace {

/// How a program's rows look.
struct Shape {
  std::string_view name;
  Collective same_factor_as;
  bool is_shared_out;  ///< `count` is of one rank's share of the size.
  std::optional<bool> reduces;
  bool has_root;
  bool checks_in_place;
  bool is_rare = false;  ///< Never concluded from the columns alone.
};

/// A name that is part of another comes after it.
constexpr std::array<Shape, 11> shapes{
    {{"allreduce", Collective::allreduce, false, true, false, true},
     {"allgather", Collective::allgather, true, false, false, true},
     {"reducescatter", Collective::reducescatter, true, true, false, true},
     {"alltoallv", Collective::alltoall, true, false, false, false, true},
     {"alltoall", Collective::alltoall, true, false, false, false},
     {"broadcast", Collective::broadcast, false, false, true, true},
     {"sendrecv", Collective::broadcast, false, std::nullopt, false, false},
     {"hypercube", Collective::allgather, true, false, false, true, true},
     {"reduce", Collective::broadcast, false, true, true, true},
     {"gather", Collective::allgather, true, false, true, true},
     {"scatter", Collective::allgather, true, false, true, true}}};

std::optional<double> factor_of(const Shape& shape, std::optional<int> ranks) {
  if (!ranks && shape.same_factor_as != Collective::broadcast) return std::nullopt;
  return algo_factor(shape.same_factor_as, ranks.value_or(1));
}

/// What the largest row shows.
class Evidence {
 public:
  explicit Evidence(const PrintedRun& run)
      : run_{run}, row_{*std::ranges::max_element(run.rows, {}, &PrintedRow::size)} {
    try {
      const std::uint64_t share = row_.count * size_of(parse_datatype(row_.type));
      if (share > 0 && row_.size % share == 0) shares_ = static_cast<int>(row_.size / share);
    } catch (const InputError&) {
      shares_.reset();  // A type that is newer than ours.
    }
  }

  [[nodiscard]] std::optional<int> shares() const { return shares_; }

  [[nodiscard]] bool allows(const Shape& shape, std::optional<int> ranks) const {
    const bool reduces = !row_.redop.empty();
    if (shape.reduces.value_or(reduces) != reduces || shape.has_root != row_.root.has_value() ||
        (shares_ && ranks != 1 && shape.is_shared_out != (*shares_ > 1))) {
      return false;
    }
    const auto& results = row_.results;
    if (run_.counts_wrong && results.size() == 2 && results[0].check &&
        shape.checks_in_place != results[1].check.has_value()) {
      return false;
    }
    // Before all had the same columns, only AllToAll had one for the reduction and left it blank.
    if (!run_.has_root_column && shape.is_shared_out && !reduces &&
        run_.has_redop_column != (shape.name == "alltoall")) {
      return false;
    }
    return fits(factor_of(shape, ranks));
  }

  /// Whether the printed busbw can have come from this algo_factor.
  [[nodiscard]] bool fits(std::optional<double> factor) const {
    const PrintedResult& result = row_.results.front();
    if (!factor || !result.time_us || result.time_us->value <= 0) return true;
    const Printed time = *result.time_us;
    const double busbw = *factor * static_cast<double>(row_.size) / time.value / 1e3;
    return std::abs(busbw - result.busbw.value) <=
           1.1 * (result.busbw.rounding + busbw * time.rounding / time.value);
  }

 private:
  const PrintedRun& run_;
  const PrintedRow& row_;
  std::optional<int> shares_;
};

/// The table is of the first rank's group.
void count_ranks(const PrintedRun& printed, LoggedRun& run) {
  if (printed.devices.empty()) return;
  std::map<int, int> members;
  for (const auto& [rank, device] : printed.devices) ++members[device.group];
  run.groups = static_cast<int>(members.size());
  run.ranks = run.groups > 1
                  ? members[printed.devices.begin()->second.group] * printed.ranks_per_device
                  : printed.devices.rbegin()->first + printed.ranks_per_device;
}

std::vector<const Shape*> candidates(const Evidence& evidence, std::optional<int> ranks) {
  std::vector<const Shape*> allowed;
  for (const Shape& shape : shapes) {
    if (evidence.allows(shape, ranks)) allowed.push_back(&shape);
  }
  return allowed;
}

}  // namespace

std::string collective_in(std::string_view name) {
  std::string letters = folded(name.substr(name.rfind('/') + 1));
  std::erase_if(letters, [](unsigned char letter) { return std::isalpha(letter) == 0; });
  const auto* found = std::ranges::find_if(
      shapes, [&](const Shape& shape) { return letters.find(shape.name) != letters.npos; });
  return std::string{found == shapes.end() ? "" : found->name};
}

void identify(const PrintedRun& printed, std::string_view flag, std::string_view file_name,
              LoggedRun& run) {
  count_ranks(printed, run);
  run.collective = collective_in(printed.program);
  if (!run.collective.empty()) run.named_by = "log";
  if (printed.rows.empty()) return;
  const Evidence evidence{printed};
  if (evidence.shares() > 1 && run.collective != "alltoallv") run.ranks = evidence.shares();

  if (const auto* named = std::ranges::find(shapes, run.collective, &Shape::name);
      named != shapes.end()) {
    // The list of devices may have been shortened.
    if (!evidence.fits(factor_of(*named, run.ranks)) && !named->is_shared_out) run.ranks.reset();
    if (evidence.fits(factor_of(*named, run.ranks))) run.algo_factor = factor_of(*named, run.ranks);
    return;
  }
  if (candidates(evidence, run.ranks).empty()) run.ranks.reset();
  std::vector<const Shape*> allowed = candidates(evidence, run.ranks);
  std::string named_by = "columns";
  const bool is_clear = std::ranges::count(allowed, false, &Shape::is_rare) == 1;
  for (const auto& [source, hint] : {std::pair<const char*, std::string_view>{"flag", flag},
                                     {"command", printed.command},
                                     {"file name", is_clear ? "" : file_name}}) {
    const auto found = std::ranges::find(allowed, collective_in(hint), &Shape::name);
    if (found == allowed.end() || allowed.size() == 1) continue;
    allowed = {*found};
    named_by = source;
  }
  if (named_by == "columns") std::erase_if(allowed, [](const Shape* one) { return one->is_rare; });
  std::set<std::optional<double>> factors;
  for (const Shape* shape : allowed) factors.insert(factor_of(*shape, run.ranks));
  if (factors.size() == 1) run.algo_factor = *factors.begin();
  if (allowed.size() != 1) return;
  run.collective = allowed.front()->name;
  run.named_by = named_by;
}

}  // namespace fabscope::logs
