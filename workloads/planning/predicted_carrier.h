#pragma once

#include "workloads/planning/carrier.h"

#include <unordered_map>

namespace fabscope {

/// Gives each operation its predicted time, and what others that use the same NIC or NVLink add.
class PredictedCarrier final : public Carrier {
 public:
  explicit PredictedCarrier(const Cluster& cluster) : cluster_{cluster}, gpus_(cluster.ranks()) {}

  void enter(const std::shared_ptr<CollectiveInstance>& instance, int member,
             const Started& operation) override;
  void carry(const MatchedMessage& message) override;

  /// When a message within a host that starts now ends.
  Seconds pass_on_nvlink(const MatchedMessage& message, Seconds now);

  /// False once bytes have crossed a NIC whose rate is not known.
  [[nodiscard]] bool has_true_times() const { return has_true_times_; }

 private:
  struct Running {
    std::vector<Started> members;
    Seconds latency, end;
  };
  /// One direction of a NIC or of a GPU's NVLink. Messages take turns on it. A collective shares it
  /// evenly with whatever else is there.
  struct Port {
    /// When a message or a collective that needs it for `time` is through.
    Seconds pass(Seconds now, Seconds time, const std::shared_ptr<Running>& collective = {});

    struct Use {
      std::shared_ptr<Running> collective;
      Seconds until;
    };
    std::vector<Use> collectives;
    Seconds free_of_messages{0};
  };
  struct Ports {
    Port nic_out, nic_in, nvlink_out, nvlink_in;
  };

  void finish_when_due(const std::shared_ptr<Running>& running);

  const Cluster& cluster_;
  std::vector<Ports> gpus_;
  std::unordered_map<const CollectiveInstance*, std::vector<Started>> entered_;
  bool has_true_times_ = true;
};

}  // namespace fabscope
