#pragma once

#include <chrono>

#include "emulator/simulated/collective_flows.h"
#include "emulator/simulated/counters.h"
#include "workloads/job/job.h"
#include "workloads/planning/predicted_carrier.h"

namespace fabscope::simulated {

/// How much a simulation has to do, roughly.
struct Effort {
  Seconds length{0};  ///< In virtual time.
  double packets = 0;
  double transfers = 0;
  double connections = 0;
};

/// Carries the ranks' operations packet by packet.
class PacketCarrier final : public Carrier {
 public:
  PacketCarrier(const Job& job, const Scenario& scenario, Faults& faults, const Effort& effort,
                const std::filesystem::path& folder);

  void enter(const std::shared_ptr<CollectiveInstance>& instance, int member,
             const Started& operation) override;
  void carry(const MatchedMessage& message) override;
  std::optional<Seconds> release(const Turn& turn) override {
    return faults_.release(turn, agenda.now());
  }
  void on_barrier() override { counters.read_at_barrier(events_.now()); }
  [[nodiscard]] std::optional<std::int64_t> losses(int rank) const override;
  bool advance() override;
  void abandon(const MatchedMessage& message) override;

  /// Returns when the run ended. One that stopped early is watched for a while longer.
  Time finish(bool has_ended);
  /// Why the ranks did not end.
  [[nodiscard]] std::string failure() const;

 private:
  Events events_;

 public:
  Connections connections;
  Counters counters;

 private:
  std::shared_ptr<Flow> flow_of(const MatchedMessage& message);
  void run_packets(Time until);
  void show_progress();

  const Job& job_;
  Faults& faults_;
  double expected_packets_;
  PredictedCarrier inside_hosts_;
  std::unordered_map<const CollectiveInstance*, std::shared_ptr<CollectiveFlows>> collectives_;
  std::optional<Seconds> timeout_;
  Time idle_until_ = 0;  ///< The last time that no transfer was waiting.
  std::uint64_t handled_ = 0;
  std::chrono::steady_clock::time_point last_shown_ = std::chrono::steady_clock::now();
};

}  // namespace fabscope::simulated
