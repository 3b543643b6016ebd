#pragma once

#include "emulator/fault.h"
#include "emulator/simulated/switches.h"
#include "workloads/planning/carrier.h"

namespace fabscope::simulated {

/// Changes what `--fault` names, when it says. Whatever follows comes from the simulation.
class Faults {
 public:
  /// Throws InputError for a fault that has no place in the topology.
  Faults(const std::vector<std::string>& specs, const Scenario& scenario);

  /// The first measured operation starts the faults' own clock.
  std::optional<Seconds> release(const Turn& turn, Seconds now);
  [[nodiscard]] Time pause_after_receive(int rank, std::int64_t bytes, Time now) const;
  /// How far a rank's clock is off, without its alignment knowing.
  [[nodiscard]] std::int64_t skew_ns(int rank, std::int64_t time_ns) const;

  [[nodiscard]] Time next_change() const { return next_change_; }
  void apply(Switches& switches, Time now);
  /// Those whose time had not come by then.
  [[nodiscard]] std::vector<std::string> idle(Time end) const;

 private:
  [[nodiscard]] bool holds(const Fault& fault, Time now) const;
  [[nodiscard]] Time change_after(const Fault& fault, Time now) const;
  void add_to_links(const Fault& fault, bool is_on, const Switches& switches,
                    std::map<int, LinkHealth>& links) const;
  void add_to_switches(const Fault& fault, bool is_on, const Switches& switches,
                       std::map<int, SwitchHealth>& nodes) const;

  const Topology& topology_;
  std::vector<std::string> specs_;
  std::vector<Fault> faults_;
  std::optional<Time> start_;
  Time next_change_ = 0;
  /// By rank, the iteration that it last began.
  std::map<int, std::tuple<PhaseKind, int, std::int64_t>> iterations_;
};

}  // namespace fabscope::simulated
