// One side of a comparison: a run, a log, or a folder of repeats of either.
#pragma once

#include <filesystem>
#include <functional>

#include "analysis/compare/batches.h"
#include "analysis/compare/settings.h"

namespace fabscope::compare {

/// What a row measures.
struct Subject {
  std::string collective, phase, group, datatype, reduction, method;
  int ranks = 0;  ///< 0 if not known.
  std::optional<int> root;
  std::uint64_t size = 0;
  bool in_place = false;
  bool timed_by_transfers = false;

  auto operator<=>(const Subject&) const = default;
};

struct RowTimes {
  Subject subject;
  Sample seconds;
  std::optional<double> bus_bytes;  ///< BusBW times the time.
};

/// In the order that they first ran.
struct Rows {
  std::vector<RowTimes> all;
  std::map<Subject, std::size_t> index;
};

struct JobSample {
  std::string phase;  ///< Empty for the whole job.
  Sample seconds;
  std::set<std::string> work;  ///< Describes what was done; several if the repeats differ in it.
};

struct Side {
  std::string path;
  int runs = 0;
  bool has_logs = false;
  bool has_flows = false;  ///< Of a fabric test.
  bool complete = true;
  bool has_failed = false;  ///< A run failed, had wrong data or damaged files.
  std::vector<std::string> warnings;
  Settings settings;
  Settings conditions;  ///< Of comparability.
  Rows by_slowest_rank, as_nccl_tests;
  std::vector<JobSample> jobs;
};

/// Analyzes a run's folder.
using FolderAnalysis = std::function<Report(const std::filesystem::path&)>;

/// Throws InputError.
Side read_side(const std::filesystem::path& path, const FolderAnalysis& analyze);

}  // namespace fabscope::compare
