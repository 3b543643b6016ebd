#pragma once

#include <unordered_map>

#include "workloads/planning/carrier.h"

namespace fabscope {

/// A group, as all of its members see it: it pairs their calls, and hands them to the carrier.
/// Throws std::logic_error where they disagree.
class Rendezvous {
 public:
  /// `running` of the `members` take part.
  Rendezvous(std::uint64_t key, const Cluster& cluster, std::vector<int> members,
             std::ptrdiff_t running, Carrier& carrier)
      : key_{key},
        cluster_{cluster},
        layout_{cluster, std::move(members)},
        running_{running},
        carrier_{carrier} {}

  [[nodiscard]] const GroupLayout& layout() const { return layout_; }
  [[nodiscard]] bool has_all_members() const { return running_ == layout_.shape().ranks; }
  const Prediction& prediction(Collective kind, Bytes size);

  /// `sequence` counts the member's collectives.
  void enter(std::int64_t sequence, int member, const CollectiveCall& call,
             const Started& operation);
  /// One end of a message between two world ranks.
  void post(int from, int to, bool is_send, Bytes size, const std::shared_ptr<Started>& operation);
  /// Gives the carrier the ends that wait for their other, and returns whether there were any.
  bool abandon();

 private:
  struct End {
    bool is_send;
    Bytes size;
    std::shared_ptr<Started> operation;
  };
  /// The ends that wait, from `first` on.
  struct Queue {
    std::vector<End> ends;
    std::size_t first = 0;
  };

  std::uint64_t key_;
  const Cluster& cluster_;
  GroupLayout layout_;
  std::ptrdiff_t running_;
  Carrier& carrier_;
  std::map<std::pair<Collective, std::uint64_t>, Prediction> predictions_;
  std::map<std::int64_t, std::shared_ptr<CollectiveInstance>> instances_;
  std::unordered_map<std::int64_t, Queue> queues_;  ///< By sender and receiver.
};

}  // namespace fabscope
