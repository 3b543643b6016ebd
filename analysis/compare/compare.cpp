#include "analysis/compare/compare.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "analysis/compare/comparability.h"
#include "analysis/render/format.h"
#include "workloads/input/input_error.h"
#include "workloads/input/text.h"

namespace fabscope::compare {
namespace {

constexpr int loosest = 4;

/// Rows are paired by as much as they share. Each step leaves out more.
Subject loosened(Subject subject, int step) {
  if (step >= 1) subject.method.clear();
  if (step >= 2) subject.phase = subject.group = "";
  if (step >= 3) {
    subject.datatype = subject.reduction = "";
    subject.root.reset();
  }
  if (step >= 4) {
    subject.ranks = 0;
    // To within 1%, since sizes are rounded to suit the ranks.
    subject.size = static_cast<std::uint64_t>(std::llround(64 * std::log2(subject.size)));
  }
  return subject;
}

/// For each of a's rows, the one of b's that it pairs with.
std::map<std::size_t, std::size_t> pair_rows(const Rows& a, const Rows& b) {
  std::map<std::size_t, std::size_t> pairs;
  std::set<std::size_t> taken;
  for (int step = 0; step <= loosest; ++step) {
    std::map<Subject, std::pair<std::vector<std::size_t>, std::vector<std::size_t>>> alike;
    for (std::size_t i = 0; i < a.all.size(); ++i) {
      if (!pairs.contains(i)) alike[loosened(a.all[i].subject, step)].first.push_back(i);
    }
    for (std::size_t i = 0; i < b.all.size(); ++i) {
      if (!taken.contains(i)) alike[loosened(b.all[i].subject, step)].second.push_back(i);
    }
    for (const auto& [subject, rows] : alike) {
      if (rows.first.size() != 1 || rows.second.size() != 1) continue;
      if (step == loosest && !(a.all[rows.first[0]].bus_bytes && b.all[rows.second[0]].bus_bytes)) {
        continue;
      }
      pairs[rows.first[0]] = rows.second[0];
      taken.insert(rows.second[0]);
    }
  }
  return pairs;
}

/// `work` is B's over A's.
Change change_of(const Sample& a, const Sample& b, double work, std::optional<double> threshold) {
  Change change{mean_of(b.runs) / mean_of(a.runs) / work - 1, ratio_interval(a, b)};
  if (auto& interval = change.interval) {
    interval->low = interval->low / work - 1;
    interval->high = interval->high / work - 1;
  }
  change.is_past_threshold = threshold && change.slowdown > *threshold + 1e-12;
  return change;
}

void compare_rows(Comparison& result) {
  const auto rows_of = result.is_by_nccl_tests ? &Side::as_nccl_tests : &Side::by_slowest_rank;
  const Rows& a = result.a.*rows_of;
  const Rows& b = result.b.*rows_of;
  const auto pairs = pair_rows(a, b);
  std::set<std::size_t> taken;
  for (const auto& [in_a, in_b] : pairs) {
    const RowTimes& first = a.all[in_a];
    const RowTimes& second = b.all[in_b];
    const bool is_same_work =
        first.subject.ranks == second.subject.ranks && first.subject.size == second.subject.size;
    const double work = is_same_work ? 1 : *second.bus_bytes / *first.bus_bytes;
    result.rows.push_back(
        {first, second, change_of(first.seconds, second.seconds, work, result.threshold)});
    taken.insert(in_b);
  }
  // The emulator has no rows in place, so against it those are not missing.
  const bool has_in_place = result.a.has_logs && result.b.has_logs;
  const auto keep = [&](const Subject& subject, std::vector<Subject>& list) {
    if (has_in_place || !subject.in_place) list.push_back(subject);
  };
  for (std::size_t i = 0; i < a.all.size(); ++i) {
    if (!pairs.contains(i)) keep(a.all[i].subject, result.only_in_a);
  }
  for (std::size_t i = 0; i < b.all.size(); ++i) {
    if (!taken.contains(i)) keep(b.all[i].subject, result.only_in_b);
  }
}

void compare_jobs(Comparison& result) {
  for (const JobSample& a : result.a.jobs) {
    const auto b = std::ranges::find(result.b.jobs, a.phase, &JobSample::phase);
    if (b == result.b.jobs.end()) continue;
    JobPair pair{a, *b};
    if (a.work == b->work && a.work.size() == 1) {
      pair.change = change_of(a.seconds, b->seconds, 1, result.threshold);
    }
    const auto is_all_of_it = [&](const JobPair& phase) {
      return phase.a.seconds.runs == a.seconds.runs && phase.b.seconds.runs == b->seconds.runs;
    };
    if (a.phase.empty()) std::erase_if(result.jobs, is_all_of_it);
    result.jobs.push_back(std::move(pair));
  }
}

void compare_settings(Comparison& result) {
  std::map<std::string, SettingPair> all;
  for (const auto& [name, values] : result.a.settings) {
    all[name].a = fmt::format("{}", fmt::join(values, ", "));
  }
  for (const auto& [name, values] : result.b.settings) {
    all[name].b = fmt::format("{}", fmt::join(values, ", "));
  }
  // A log and a trace record different things.
  const bool are_alike = result.a.has_logs == result.b.has_logs;
  for (auto& [name, pair] : all) {
    pair.name = name;
    if (pair.a != pair.b && (are_alike || (!pair.a.empty() && !pair.b.empty()))) {
      result.settings.push_back(pair);
    }
  }
}

std::string summary(const Side& side, const Rows& rows) {
  if (rows.all.empty()) {
    return side.path + (side.by_slowest_rank.all.empty()
                            ? " has no timed row"
                            : " has no row that is timed as nccl-tests does it");
  }
  std::set<std::string> names;
  std::set<std::uint64_t> sizes;
  for (const RowTimes& row : rows.all) {
    names.insert(row.subject.collective.empty() ? "an unknown collective" : row.subject.collective);
    sizes.insert(row.subject.size);
  }
  return fmt::format("{} has {} of {} to {} bytes", side.path, fmt::join(names, ", "),
                     *sizes.begin(), *sizes.rbegin());
}

void add_interval_notes(Comparison& result) {
  const std::vector<Change> changes = result.changes();
  const auto any_has = [&](std::optional<Scope> scope) {
    return std::ranges::any_of(changes, [&](const Change& change) {
      return (change.interval ? std::optional{change.interval->scope} : std::nullopt) == scope;
    });
  };
  if (any_has(Scope::iterations)) {
    result.notes.emplace_back(
        "An interval from iterations shows the noise inside these two runs, and nothing of how "
        "much the next run would differ. For that, give each side as a folder of three or more "
        "runs.");
  }
  if (any_has(Scope::runs_of_one_side)) {
    result.notes.emplace_back(
        "Where only one side has repeats, the other's single run is taken to vary as much.");
  }
  if (any_has(std::nullopt)) {
    result.notes.emplace_back(
        "A row has no interval where nothing shows how much it varies, as in a log of one run, a "
        "traced program, or under five iterations. Its change may be noise; a threshold is applied "
        "to it all the same. To tell, repeat the runs, and give each side as a folder of them.");
  }
  const auto unclear = std::ranges::count_if(changes, [](const Change& change) {
    return change.is_past_threshold && !change.is_regression();
  });
  if (unclear > 0) {
    result.warnings.push_back(fmt::format(
        "{} past the threshold, but too noisy to count as a regression. Run longer, or repeat.",
        counted(unclear, "figure") + (unclear == 1 ? " is" : " are")));
  }
}

void add_caveats(Comparison& result) {
  for (const Side* side : {&result.a, &result.b}) {
    result.warnings.insert(result.warnings.end(), side->warnings.begin(), side->warnings.end());
  }
  const auto any_row = [&](auto&& test) { return std::ranges::any_of(result.rows, test); };
  if (any_row([](const RowPair& row) { return row.a.subject.collective.empty(); })) {
    result.warnings.emplace_back(
        "The logs do not tell their collective, and are taken to be of the same. To say which, put "
        "its name in theirs, as in alltoall.log.");
  }
  if (any_row([](const RowPair& row) { return row.a.subject.ranks != row.b.subject.ranks; })) {
    result.notes.emplace_back(
        "Where the numbers of ranks differ, so does the work. The slowdown is then A's BusBW over "
        "B's, less 1.");
  }
  if (std::ranges::any_of(result.jobs, [](const JobPair& job) { return !job.change; })) {
    result.notes.emplace_back(
        "A JCT has no slowdown where the ranks, sizes, iterations or compute time differ.");
  }
  if (result.a.has_flows && result.b.has_flows) {
    result.notes.emplace_back(
        "`flow` is a fabric test's median flow. A flow's goodput stands as BusBW, and the "
        "time is that of one message at that rate.");
  }
  if (result.a.has_logs != result.b.has_logs) {
    result.notes.emplace_back(
        "The emulator runs out of place, so the log's results in place are left out.");
  }
  add_interval_notes(result);
}

}  // namespace

std::vector<Change> Comparison::changes() const {
  std::vector<Change> all;
  all.reserve(rows.size() + jobs.size());
  for (const RowPair& row : rows) all.push_back(row.change);
  for (const JobPair& job : jobs) {
    if (job.change) all.push_back(*job.change);
  }
  return all;
}

std::int64_t Comparison::regressions() const {
  return std::ranges::count_if(changes(), &Change::is_regression);
}

Comparison compare(Side a, Side b, std::optional<double> threshold) {
  Comparison result{std::move(a), std::move(b), threshold};
  result.is_by_nccl_tests = result.a.has_logs || result.b.has_logs;
  compare_rows(result);
  compare_jobs(result);
  const bool explains_itself = result.b.has_failed || !result.b.complete;
  if (result.changes().empty() && !explains_itself) {
    const auto rows = result.is_by_nccl_tests ? &Side::as_nccl_tests : &Side::by_slowest_rank;
    throw InputError{fmt::format(
        "nothing can be compared: {}, and {}. Run the same collective and sizes on both sides.",
        summary(result.a, result.a.*rows), summary(result.b, result.b.*rows))};
  }
  compare_settings(result);
  add_caveats(result);
  check_comparability(result);
  return result;
}

double parse_threshold(std::string_view text) {
  text = trim(text);
  double percent = -1;
  const char* end = std::from_chars(text.begin(), text.end(), percent).ptr;
  const std::string_view unit = trim({end, text.end()});
  // A bare 0.05 may mean 5% or 0.05%.
  if (percent >= 0 && percent < 1e6 &&
      (unit == "%" || (unit.empty() && (percent == 0 || percent >= 1)))) {
    return percent / 100;
  }
  throw InputError{fmt::format("'{}' is not a percentage. Write it like 5%.", text)};
}

}  // namespace fabscope::compare
