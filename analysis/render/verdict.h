// What a report opens with, in a terminal and on a page. It has no pass marks of its own.
#pragma once

#include <array>

#include "analysis/report.h"

namespace fabscope {

struct Verdict {
  /// The last that applies is taken. Only the user's own pass marks can be passed.
  enum class Tone { neutral, passed, findings, failed };
  struct Figure {
    std::string label, value, note;
  };

  [[nodiscard]] const char* tone_name() const {
    return std::array{"neutral", "passed", "findings", "failed"}[static_cast<int>(tone)];
  }

  Tone tone = Tone::neutral;
  std::string headline;
  std::vector<std::string> sentences;
  std::vector<std::string> conditions;  ///< What the figures hold for, such as the backend.
  std::vector<Figure> figures;
};

/// Sums up one run, or several.
class Judge {
 public:
  explicit Judge(bool names_subjects) : names_subjects_{names_subjects} {}

  void add_run(const std::string& name, const Report& report);
  Verdict finish();

 protected:
  void add_finding(const Finding& finding);
  void say(const std::string& name, const std::string& sentence);
  void add_condition(const std::string& text);
  void add_conditions(const Setup& setup);

  bool names_subjects_;
  Verdict verdict_;
  std::set<std::string> problems_;
  std::int64_t marks_ = 0;
  bool was_diagnosed_ = false, lacks_links_ = false;

 private:
  std::vector<std::string> results_;  ///< They come after the warnings, and are cut first.
  std::optional<Finding> costliest_;
  std::int64_t findings_ = 0;
  double unexplained_ = 0;
  bool is_simulated_ = false, was_judged_ = false, has_shortfall_ = false;
  std::optional<bool> is_off_fabric_;  ///< Of all runs.
};

/// Like "allreduce", or "step: allgather (dp)".
std::string label_of(const CollectiveRow& row);

}  // namespace fabscope
