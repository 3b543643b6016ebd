#pragma once

#include <map>

#include "emulator/fault.h"
#include "launch/lab/lab.h"
#include "launch/lab/watcher.h"

namespace fabscope::lab {

/// Throws InputError unless a lab of this rate and shape has the place that `fault` names, and
/// would be changed by it.
void require_place(const Fault& fault, const std::string& spec, BitRate rate,
                   const std::optional<LeafSpine>& shape);

/// Breaks and mends the lab's links, each at its time.
class FaultInjector {
 public:
  /// Those that hold from the beginning do so on return. `lab` must outlive it.
  FaultInjector(const Lab& lab, std::vector<Fault> faults);

  /// Where the ranks say when the first measured phase starts; empty if no fault waits for that.
  [[nodiscard]] std::string start_pipe() const;

  /// Throws if a change has failed.
  void finish();
  /// After `finish`: whether the run has lasted until a fault's `from`.
  [[nodiscard]] bool has_reached(Seconds time) const { return reached_ >= time; }

 private:
  /// Of one direction of a link.
  struct Health {
    BitRate rate;
    double loss = 0;
    bool is_down = false;
  };

  void follow(const Watcher& watcher, const std::vector<Seconds>& times);
  void apply(std::optional<Seconds> time);
  void apply_to(const Lab::Link& link, bool is_tx, std::optional<Seconds> time);
  void apply_weights(int leaf, std::optional<Seconds> time);
  [[nodiscard]] const Lab::Link& link_of(const Fault& fault) const;

  const Lab& lab_;
  std::vector<Fault> faults_;
  std::map<std::pair<const Lab::Link*, bool>, Health> healths_;
  std::map<int, std::vector<int>> weights_;
  std::optional<Seconds> reached_;
  Descriptor read_end_;
  Descriptor write_end_;
  std::optional<Watcher> watcher_;
};

}  // namespace fabscope::lab
