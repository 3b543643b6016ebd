#pragma once

#include <map>

#include "workloads/core/script.h"
#include "workloads/training/settings.h"

namespace fabscope::training {

/// A rank's step as it is being written: a compute stream, and what runs beside it.
class StepWriter {
 public:
  StepWriter(const Settings& settings, int position);

  int add_group(const std::string& name, std::vector<int> members);
  /// Whether that group has other ranks.
  [[nodiscard]] bool has(std::string_view group) const { return groups_.contains(group); }

  void compute(Seconds time);
  /// Makes the compute stream's next action wait for this one, if there is one.
  void await(std::optional<int> action);
  /// On the compute stream. A group of one rank sends nothing.
  void blocking(const char* group, Collective kind, Datatype type, double values);
  void blocking(const char* group, Action::Messages messages);
  /// On a stream of that name, after the compute so far or after `after`.
  std::optional<int> overlapped(const char* stream, const char* group, Collective kind,
                                Datatype type, double values, std::optional<int> after = {});
  int overlapped(const std::string& stream, int group, Action::Messages messages);
  [[nodiscard]] int number_of(std::string_view group) const { return groups_.find(group)->second; }

  Script finish() { return std::move(script_); }

  const Settings& settings;
  const int position;

 private:
  void on_compute_stream(Action action);
  [[nodiscard]] Action::Call call(const char* group, Collective kind, Datatype type,
                                  double values) const;

  Script script_;
  std::map<std::string, int, std::less<>> groups_;
  std::vector<int> awaited_;  ///< By the next action on the compute stream.
  int last_ = -1;             ///< On the compute stream.
};

}  // namespace fabscope::training
