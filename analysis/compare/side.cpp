#include "analysis/compare/side.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "analysis/compare/comparability.h"
#include "analysis/importers/logs/log.h"
#include "analysis/render/format.h"
#include "analysis/trace/run_folder.h"
#include "workloads/input/input_error.h"

namespace fabscope::compare {
namespace {

namespace fs = std::filesystem;

/// The rows of one run. One that comes several times, as with nccl-tests' -N, is still of one run.
class RunRows {
 public:
  void add(const CollectiveRow& row, std::optional<Seconds> time,
           const std::optional<Bandwidth>& bandwidth, const std::vector<double>& batches) {
    if (!time || *time <= Seconds{0} || row.size.count == 0) return;
    const Subject subject{row.collective,
                          row.phase,
                          row.group,
                          row.datatype,
                          row.reduction,
                          method_of(row),
                          row.ranks,
                          row.root,
                          row.size.count,
                          row.in_place == true,
                          row.timed_by == "transfers"};
    const auto [entry, is_new] = index_.try_emplace(subject, parts_.size());
    if (is_new) parts_.push_back({subject});
    Part& part = parts_[entry->second];
    part.times.push_back(time->count());
    part.batches.insert(part.batches.end(), batches.begin(), batches.end());
    if (bandwidth && bandwidth->busbw_gbytes_per_s > 0) {
      part.bus_bytes = bandwidth->busbw_gbytes_per_s * 1e9 * time->count();
    }
  }

  void add_to(Rows& rows) const {
    for (const Part& part : parts_) {
      const auto [entry, is_new] = rows.index.try_emplace(part.subject, rows.all.size());
      if (is_new) {
        rows.all.push_back({part.subject, {{}, spread_by_batches(part.batches)}, part.bus_bytes});
      }
      rows.all[entry->second].seconds.runs.push_back(mean_of(part.times));
    }
  }

 private:
  struct Part {
    Subject subject;
    std::vector<double> times, batches;
    std::optional<double> bus_bytes;
  };
  std::vector<Part> parts_;
  std::map<Subject, std::size_t> index_;
};

std::string work_of(const Report& report, const JobTimes& job) {
  std::string work = fmt::format("{} {:.6g}", report.setup.ranks, job.compute.count());
  for (const CollectiveRow& row : report.collectives) {
    if (!job.name.empty() && row.phase != job.name) continue;
    work += fmt::format(" {} {} {} {}", row.collective, row.ranks, row.size.count, row.iterations);
  }
  return work;
}

/// A timed trial's own row has the bytes that it happened to move. So its median and its slowest
/// flow stand for it, with the time that a message takes at their rates.
std::vector<CollectiveRow> rows_of_flows(const Report& report) {
  std::vector<CollectiveRow> rows;
  for (const Section& result : report.sections) {
    for (const auto& [name, key] : {std::pair{"flow", "flow_p50_bits_per_s"},
                                    std::pair{"slowest-flow", "flow_min_bits_per_s"}}) {
      const BitRate rate{result.figure(key).value_or(0)};
      if (rate.bits_per_s <= 0 || result.is_step) continue;
      const double gbytes_per_s = rate.bits_per_s / 8e9;
      rows.push_back({.collective = name,
                      .phase = result.phase,
                      .ranks = report.setup.ranks,
                      .size = result.size,
                      .average_time = result.size / rate,
                      .average_bandwidth = Bandwidth{gbytes_per_s, gbytes_per_s}});
    }
  }
  return rows;
}

class SideReader {
 public:
  SideReader(const fs::path& path, const FolderAnalysis& analyze)
      : side_{.path = path}, analyze_{analyze} {
    if (fs::is_directory(path) && !trace::holds_run(path)) {
      add_repeats(path);
    } else if (fs::is_directory(path) || !fs::exists(path)) {
      add_run(path);
    } else {
      add_log(path);
    }
    if (!varying_.empty()) {
      side_.warnings.push_back(
          fmt::format("The runs of {} are taken as repeats, but differ in: {}.", path.string(),
                      fmt::join(varying_, ", ")));
    }
  }

  Side take() { return std::move(side_); }

 private:
  void add_repeats(const fs::path& folder) {
    const std::set<fs::path> entries{fs::directory_iterator{folder}, fs::directory_iterator{}};
    std::vector<std::string> others;
    for (const fs::path& entry : entries) {
      try {
        if (fs::is_regular_file(entry)) {
          add_log(entry);
        } else {
          add_run(entry);
        }
      } catch (const InputError&) {
        others.push_back(entry.filename());
      }
    }
    if (side_.runs == 0) {
      throw InputError{fmt::format(
          "{} holds no trace, run or nccl-tests log. Give the --out folder of a run, a log, or a "
          "folder with repeats of either.",
          folder.string())};
    }
    if (others.empty()) return;
    side_.warnings.push_back(fmt::format("In {}, these hold no run that can be read: {:.300}.",
                                         folder.string(),
                                         fmt::format("{}", fmt::join(others, ", "))));
  }

  void add_state(const fs::path& path, const Report& report) {
    side_.complete &= report.complete;
    side_.has_failed |= report.has_failed();
    for (const std::string& warning : report.warnings) {
      side_.warnings.push_back(fmt::format("{}: {}", path.string(), warning));
    }
  }

  /// Runs of one `kind` are repeats, so their settings should agree.
  void add_settings(const std::string& kind, const Settings& settings) {
    side_.runs = std::max(side_.runs, ++repeats_[kind]);
    const Settings& first = first_settings_.try_emplace(kind, settings).first->second;
    for (const auto& [key, values] : settings) {
      side_.settings[key].insert(values.begin(), values.end());
      if (first.contains(key) && first.at(key) != values) varying_.insert(key);
    }
  }

  void add_run(const fs::path& folder) {
    const Report report = analyze_(folder);
    Batches batches = measure_batches(folder, report);
    batches.rows.resize(report.collectives.size());
    add_state(folder, report);
    add_settings("fabscope", settings_of(report));
    for (auto& [key, values] : conditions_of(report, folder)) side_.conditions[key].merge(values);
    RunRows slowest;
    RunRows average;
    const std::vector<CollectiveRow> flows = rows_of_flows(report);
    side_.has_flows |= !flows.empty();
    for (const CollectiveRow& row : flows)
      slowest.add(row, row.average_time, row.average_bandwidth, {});
    for (std::size_t i = 0; i < report.collectives.size(); ++i) {
      const CollectiveRow& row = report.collectives[i];
      if (report.is_trial(row) && std::ranges::count(flows, row.phase, &CollectiveRow::phase) > 0)
        continue;
      if (row.time) slowest.add(row, row.time->mean, row.bandwidth, batches.rows[i].slowest);
      average.add(row, row.average_time, row.average_bandwidth, batches.rows[i].average);
    }
    slowest.add_to(side_.by_slowest_rank);
    average.add_to(side_.as_nccl_tests);

    std::map<std::string, std::optional<Seconds>> totals;  // A phase's name can come again.
    for (const JobTimes& phase : report.phases) {
      std::optional<Seconds>& total = totals.try_emplace(phase.name, Seconds{0}).first->second;
      total = total && phase.jct ? std::optional{*total + *phase.jct} : std::nullopt;
    }
    for (JobTimes phase : report.phases) {
      phase.jct = std::exchange(totals[phase.name], std::nullopt);
      add_job(report, phase, batches.jct[phase.name]);
    }
    add_job(report, report.job, batches.jct[""]);
  }

  void add_job(const Report& report, const JobTimes& times, std::optional<Spread> within) {
    if (!times.jct || *times.jct <= Seconds{0}) return;
    auto job = std::ranges::find(side_.jobs, times.name, &JobSample::phase);
    if (job == side_.jobs.end()) job = side_.jobs.insert(job, {times.name, {{}, within}});
    job->seconds.runs.push_back(times.jct->count());
    job->work.insert(work_of(report, times));
  }

  void add_log(const fs::path& path) {
    const Report report = analyze_log(path);
    side_.has_logs = true;
    add_state(path, report);
    std::vector<RunRows> runs(report.logged_runs.size());
    for (const CollectiveRow& row : report.collectives) {
      std::optional<Seconds> time = row.average_time;
      const double busbw = row.average_bandwidth->busbw_gbytes_per_s;
      // It has more digits than a time printed as 1.6e+07.
      if (report.logged_runs[row.logged_run].algo_factor && row.algo_factor > 0 && busbw > 0) {
        time = Seconds{row.algo_factor * static_cast<double>(row.size.count) / busbw / 1e9};
      }
      if (time) runs[row.logged_run].add(row, time, row.average_bandwidth, {time->count()});
    }
    for (std::size_t i = 0; i < runs.size(); ++i) {
      add_settings(report.logged_runs[i].collective, settings_of(report.logged_runs[i]));
      for (auto& [key, values] : conditions_of(report.logged_runs[i]))
        side_.conditions[key].merge(values);
      runs[i].add_to(side_.as_nccl_tests);
    }
  }

  Side side_;
  const FolderAnalysis& analyze_;
  std::map<std::string, Settings> first_settings_;
  std::map<std::string, int> repeats_;
  std::set<std::string> varying_;
};

}  // namespace

Side read_side(const fs::path& path, const FolderAnalysis& analyze) {
  return SideReader{path, analyze}.take();
}

}  // namespace fabscope::compare
