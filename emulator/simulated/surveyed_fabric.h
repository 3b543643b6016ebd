// The simulated switches, for the test of every link.
#pragma once

#include "analysis/hosts/links/cabling.h"
#include "emulator/simulated/faults.h"
#include "emulator/simulated/nics.h"

namespace fabscope::simulated {

/// Each round starts with empty queues, and sends its packets. A probe follows the routes without a
/// packet, and is lost where a link is down or loses all.
class SurveyedFabric final : public links::Fabric {
 public:
  /// `faults` hold from the start. Throws InputError.
  SurveyedFabric(const Scenario& scenario, const std::vector<std::string>& faults);

  std::vector<links::Nic> nics() override;
  [[nodiscard]] bool routes_by_label() const override { return true; }
  std::vector<links::Path> trace(const std::vector<links::Flow>& flows) override;
  links::Round run(const std::vector<links::Flow>& flows,
                   const std::vector<links::Flow>& echoes) override;

  /// What its builders would have.
  [[nodiscard]] links::Cabling cabling() const;

 private:
  [[nodiscard]] std::array<links::End, 2> ends_of(std::size_t link) const;

  const Scenario& scenario_;
  Faults faults_;
};

}  // namespace fabscope::simulated
