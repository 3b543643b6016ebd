#include <fmt/format.h>

#include "analysis/export/export.h"
#include "analysis/trace/seal.h"
#include "workloads/input_error.h"
#include "workloads/text.h"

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

Traces::Traces(const std::filesystem::path& folder, const std::string& ranks) {
  trace::require_run(folder);
  problems = trace::seal_all(folder);
  files_ = trace::find_rank_files(folder);
  if (files_.empty()) {
    throw InputError{fmt::format(
        "{} holds no trace (rank-NNNNN.h5). Give the --out folder of a run that has ended.",
        folder.string())};
  }
  wants_all_ = ranks.empty();
  if (!wants_all_) files_ = chosen(files_, ranks);
}

void Traces::visit(const Visitor& visitor) {
  std::optional<std::string> run;
  for (const auto& [rank, path] : files_) {
    trace::RankTrace trace;
    try {
      trace = trace::read_rank_trace(path);
    } catch (const std::runtime_error& error) {
      problems.emplace_back(error.what());
      continue;
    }
    if (trace.integer("rank") != rank || trace.text("run") != run.value_or(trace.text("run"))) {
      problems.push_back(fmt::format("{} is of another rank or run.", path.string()));
      continue;
    }
    if (const auto ranks = trace.integer("ranks");
        wants_all_ && !run && ranks > std::ssize(files_)) {
      problems.push_back(fmt::format(
          "the folder has the traces of {} of the {} ranks. `fabscope analyze` names the others.",
          files_.size(), ranks));
    }
    run = trace.text("run");
    trace::Hdf5File file = trace::Hdf5File::open(path);
    if (trace.integer("format_version") < trace::format_version) file.allow_absences();
    try {
      visitor(rank, trace, file);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error{fmt::format("while exporting {}: {}", path.string(), error.what())};
    }
  }
}

}  // namespace fabscope::exports
