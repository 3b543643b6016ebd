#pragma once

#include "workloads/serving/service.h"

namespace fabscope::serving {

/// One rank's pool of KV pages, and its ways to the instances of the other pool. Each has a group
/// and a stream of its own, so that no request waits for another instance's.
///
/// A page goes to the same place in the receiver's pool as it has in the sender's, and all senders'
/// pools are alike. So whatever has arrived can be checked afterwards.
class KvLinks {
 public:
  /// All ranks make theirs together. It enqueues what connects them, and fills the pool.
  KvLinks(Rank& rank, const Service& service);

  [[nodiscard]] int instance() const { return instance_; }
  [[nodiscard]] int place() const { return place_; }
  /// Those of the request's that this rank sends or receives.
  [[nodiscard]] std::vector<Share> own_shares(int request) const;

  /// Enqueues a piece's pages. Only the last piece is enqueued if it has none.
  std::optional<Ticket> transfer(int request, const std::vector<Share>& shares, int piece,
                                 std::optional<Ticket> after);
  /// In an outline, the first stands for all but the last.
  [[nodiscard]] int pieces(int request) const {
    return rank_.is_outline() ? std::min(2, service_.pieces(request)) : service_.pieces(request);
  }

  /// Enqueues checks of the pages that have arrived.
  void check();

 private:
  struct Link {
    Group group;
    Stream stream;
  };

  [[nodiscard]] int other_instance(int request) const;
  [[nodiscard]] int peer(const Share& share) const;
  void connect(int other, const std::vector<int>& peers);
  void add_pages(std::vector<Message>& pages, int request, const Share& share, int piece);

  Rank& rank_;
  const Service& service_;
  bool sends_;
  int instance_, place_;
  Allocation pool_;
  std::map<int, Link> links_;           ///< By the other instance.
  std::vector<std::uint64_t> arrived_;  ///< Bytes, by page.
  std::optional<Ticket> last_;
};

}  // namespace fabscope::serving
