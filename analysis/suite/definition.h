// A suite as its TOML file describes it, for one profile and number of ranks.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "workloads/core/units.h"

namespace fabscope::suite {

using Values = std::map<std::string, std::string>;

/// Where a run's JSON has a figure.
struct Metric {
  std::string key;
  std::string label{}, unit{};
  std::string at{};   ///< Like "serving/0/ttft_s/p99". Empty for a fabric workload's own figure.
  std::string per{};  ///< What it is divided by, if anything.
};

/// One configuration, which each trial runs once.
struct Row {
  /// Like "size=1M queue-pairs=4".
  [[nodiscard]] std::string name() const;
  /// Sets an option, and keeps the name true.
  void replace(const std::string& key, const std::string& value);

  std::vector<std::pair<std::string, std::string>> parameters;  ///< What the test varies.
  Values options;
  int ranks;
  std::set<std::string> case_options{};  ///< Those that its case stands for.
};

/// Finds the highest value of an option at which conditions hold: by doubling, and then halving.
struct Search {
  std::string option;
  double from, maximum;
  std::int64_t halvings;
  std::vector<std::string> conditions;
  bool is_whole = false;  ///< The option takes no fractions.
};

struct Test {
  std::string id, section, title, tier, workload;
  std::vector<std::string> notes;
  std::vector<Metric> metrics;
  std::vector<Row> rows;
  std::int64_t trials = 1;
  std::optional<Seconds> longest;       ///< A row whose run would take longer is left out.
  std::optional<Seconds> requests_for;  ///< Makes `requests` this times `rate`.
  std::optional<Search> search;
  bool congests = false;
  std::vector<std::string> provokes;  ///< Causes that it brings about on purpose.
  /// What the lab does in place of a person. Elsewhere the test runs only if it is asked for.
  std::vector<std::string> lab_faults;

  std::string plot, plot_x;
  std::vector<std::string> plot_y;
  bool plots_line_rate = false;
};

struct Suite {
  std::string name, title, draft;
  std::vector<Test> tests;
  std::vector<std::array<std::string, 4>> coverage;  ///< Section, title, status and reason.
  bool is_changed = false;                           ///< A flag has replaced one of its values.
};

/// Throws InputError.
Suite read_suite(const std::filesystem::path& file, const std::string& profile, int ranks);

}  // namespace fabscope::suite
