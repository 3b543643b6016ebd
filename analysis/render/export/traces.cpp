#include <fmt/format.h>

#include <utility>

#include "analysis/reading/one_run.h"
#include "analysis/reading/remote.h"
#include "analysis/render/export/export.h"
#include "analysis/trace/run_folder.h"
#include "analysis/trace/seal.h"
#include "workloads/input/input_error.h"
#include "workloads/input/text.h"

namespace fabscope::exports {
namespace {

std::map<int, std::filesystem::path> chosen(const std::map<int, std::filesystem::path>& files,
                                            const std::string& ranks) try {
  std::map<int, std::filesystem::path> some;
  for (const std::string& item : split(ranks)) {
    const std::size_t dash = item.find('-');
    const auto first = static_cast<int>(parse_integer(item.substr(0, dash), 0, INT32_MAX));
    const auto last = static_cast<int>(parse_integer(item.substr(dash + 1), first, INT32_MAX));
    if (files.lower_bound(first) == files.upper_bound(last))
      throw InputError{fmt::format("the run has no trace of rank {}.", item)};
    some.insert(files.lower_bound(first), files.upper_bound(last));
  }
  if (some.empty()) throw InputError{"it names no rank."};
  return some;
} catch (const InputError& error) {
  throw InputError{fmt::format("--ranks: {} Write it like 0,4-7.", error.what())};
}

}  // namespace

Traces::Traces(const std::filesystem::path& folder, const std::string& ranks,
               const Stretch& stretch, const std::filesystem::path& scratch) {
  trace::require_run(folder);
  problems = trace::seal_all(folder, trace::Spools::that_have_ended, scratch);
  files_ = trace::files_of_run(folder, scratch);
  if (files_.empty()) {
    throw InputError{fmt::format(
        "{} holds no trace (rank-NNNNN.h5). Give the --out folder of a run.", folder.string())};
  }
  if (!ranks.empty()) files_ = chosen(files_, ranks);
  const std::size_t found = files_.size();
  const std::int64_t of_run = keep_sound_ones(stretch);
  if (ranks.empty() && std::cmp_greater(of_run, found)) {
    problems.push_back(fmt::format(
        "the folder has the traces of {} of the {} ranks. `fabscope analyze` names the others.",
        found, of_run));
  }
}

std::int64_t Traces::keep_sound_ones(const Stretch& stretch) {
  TimeSpan run;
  std::vector<int> ranks;
  ranks.reserve(files_.size());
  for (const auto& entry : files_) ranks.push_back(entry.first);
  reading::LocalWorkers workers{reading::read_as_asked};
  reading::Runs runs;
  std::map<std::string, std::int64_t> sizes;
  std::vector<int> damaged;
  reading::read_with(workers, files_, std::nullopt)(
      ranks,
      [&](int rank) {
        return reading::Request{rank, true, {{.connections = 0}}, {}, {}, !stretch.is_all()};
      },
      [&](int rank, const reading::Reading& reading) {
        if (reading.has_transfers) {
          runs.add(rank, reading.trace);
          run = run | reading.overview.span;
          sizes[reading.trace.text("run")] = reading.trace.integer("ranks");
        } else {
          problems.push_back(reading.damage);
          damaged.push_back(rank);
        }
      });
  for (const int rank : damaged) files_.erase(rank);
  for (const int rank : runs.strangers()) {
    problems.push_back(fmt::format("{} is of another run.", files_.at(rank).string()));
    files_.erase(rank);
  }
  if (!stretch.is_all() && !files_.empty()) span_ = stretch.within(run);
  return sizes[runs.main_run()];
}

void Traces::visit(const Visitor& visitor) const {
  for (const auto& [rank, path] : files_) {
    const trace::RankTrace trace = trace::read_rank_trace(path, [](const auto&, const auto&) {});
    trace::Hdf5File file = trace::Hdf5File::open(path);
    if (trace.may_lack_tables()) file.allow_absences();
    const auto is_outside = [&](TimeSpan kept) { return (kept & span_).is_empty(); };
    if (rank == files_.begin()->first &&
        std::ranges::all_of(trace::kept_spans(trace, "operations"), is_outside)) {
      fmt::print(stderr,
                 "fabscope: only totals were kept of that stretch. `fabscope analyze` says which "
                 "have detail.\n");
    }
    try {
      visitor(rank, trace, file, trace::in_trace_time(trace, span_));
    } catch (const std::runtime_error& error) {
      throw std::runtime_error{fmt::format("while exporting {}: {}", path.string(), error.what())};
    }
  }
}

}  // namespace fabscope::exports
