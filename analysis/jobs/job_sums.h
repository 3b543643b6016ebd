#pragma once

#include <memory>

#include "analysis/metrics/sections.h"

namespace fabscope {

/// Gathers one phase's results, a rank at a time.
class PhaseSums {
 public:
  virtual ~PhaseSums() = default;

  /// Whether a phase of another name belongs to this one.
  [[nodiscard]] virtual bool has_part(std::string_view /*phase*/) const { return false; }
  /// Comes before each `add_rank`, and is valid until that returns.
  virtual void take_nic_stamps(std::span<const std::int64_t> /*by_operation*/) {}
  /// `operations` are the rows of those that count in the phase.
  virtual void add_rank(int rank, const trace::RankTrace& trace,
                        std::span<const std::int64_t> operations) = 0;
  /// The report has its rows, phases and traffic.
  virtual void finish(const Sections& sections, Report& report) = 0;
};

/// Each takes the phase's entry in the trace's `workloads`.
std::unique_ptr<PhaseSums> make_training_sums(const nlohmann::json& settings);
std::unique_ptr<PhaseSums> make_moe_sums(const nlohmann::json& settings);
std::unique_ptr<PhaseSums> make_serving_sums(const nlohmann::json& settings);
std::unique_ptr<PhaseSums> make_fabric_sums(const nlohmann::json& settings, const Survey& survey);

/// A timetable sets an open loop's time, so it has no Roofline and no iterations back to back.
void drop_limits(Report& report, const std::string& open_loop);

/// The results of all phases that have their own.
class JobSums {
 public:
  JobSums(const Survey& survey, const std::string& workloads);

  void add_rank(int rank, const trace::RankTrace& trace, std::span<const std::int64_t> nic_stamps);
  void finish(const Sections& sections, Report& report);

 private:
  const Survey& survey_;
  std::vector<std::pair<std::string, std::unique_ptr<PhaseSums>>> phases_;
  std::vector<std::string> warnings_;
};

}  // namespace fabscope
