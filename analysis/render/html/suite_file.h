// What `fabscope suite` leaves in its folder.
#pragma once

#include <algorithm>
#include <filesystem>

#include "analysis/render/html/run.h"

namespace fabscope::html {

inline constexpr const char* suite_file_name = "suite.json";

struct Suite {
  struct Metric {
    std::string key, label, unit, observation_point;
  };
  /// Over trials.
  struct Summary {
    double mean;
    std::optional<double> variation, half_interval;
    std::int64_t trials;
    std::optional<double> pooled{};  ///< A percentile of all their samples together.
  };
  /// A test with one value for each of its parameters.
  struct Case {
    std::vector<std::string> values;
    std::optional<double> x;
    std::string status, reason;
    std::vector<std::optional<Summary>> metrics{};
    std::vector<Finding> findings{};
    std::optional<std::int64_t> attempted{};  ///< Trials.
    std::vector<std::string> excluded{};
  };
  struct Plot {
    std::string kind, x;
    std::vector<std::string> y;
    bool has_line_rate;
  };
  struct Test {
    [[nodiscard]] bool has_failed() const {
      return status == "failed" || std::ranges::count(cases, "failed", &Case::status) > 0;
    }
    /// Like "size=64K, queue-pairs=1".
    [[nodiscard]] std::string name_of(const Case& each, std::string_view without = "") const;

    std::string id, section, title, tier, status, reason;
    std::vector<std::string> notes, parameters;
    std::vector<Metric> metrics{};  ///< The first is the primary one.
    std::optional<Plot> plot{};
    std::vector<Case> cases{};
  };
  struct Expectation {
    std::string text;
    bool is_met;
    std::optional<double> worst;
    std::string where, unit;
  };
  struct Coverage {
    std::string section, title, status, reason;
  };
  /// A run that was analyzed.
  struct Trial {
    std::string folder, name;
    std::size_t test;
    Seconds lost;  ///< To its costliest finding.
    bool has_gap, judged_links;
  };

  std::string name, title, draft, profile, started, uet_service;
  bool complete = false;
  std::optional<double> duration_s;
  Setup setup;  ///< With the NICs of all runs.
  std::vector<std::string> warnings;
  std::vector<Test> tests;
  std::vector<Expectation> expectations;
  std::vector<Coverage> coverage;

  std::vector<Trial> trials;
  /// The runs' warnings, each with those that gave it.
  std::map<std::string, std::vector<std::string>> run_warnings;
  /// With a test's id for the phase: the sums of its runs' counters, and their highest utilization.
  std::vector<PortHealth> ports;
  std::vector<Run> closer_looks;
};

/// Reads suite.json and the runs' analysis.json, and no trace. Throws InputError.
Suite read_suite(const std::filesystem::path& folder);

}  // namespace fabscope::html
