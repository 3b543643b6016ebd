#include "analysis/what_if/replication.h"

#include <algorithm>
#include <utility>

namespace fabscope::what_if {
namespace {

// RFC 8296: three words come before the BitString, and a BFR-id has 16 bits and is not 0.
constexpr int fixed_header_bytes = 12;
constexpr int max_identifiers = 65535;
constexpr int max_sets = 256;

/// Counts the switches, other than the sender's own, that rising runs of them cover.
class Others {
 public:
  explicit Others(int own) : own_{own} {}

  void add(int first, int last) {
    first = std::max(first, last_ + 1);
    count_ += last - first + 1 - (first <= own_ && own_ <= last);
    last_ = last;
  }

  int take() {
    last_ = -1;
    return std::exchange(count_, 0);
  }

 private:
  int own_;
  int last_ = -1;
  int count_ = 0;
};

}  // namespace

Receivers::Receivers(const Topology& topology)
    : topology_{topology}, by_rail_(topology.has_pxn ? topology.ranks_per_host : 1) {}

void Receivers::assign(std::span<const int> ranks) {
  sorted_.resize(ranks.size());
  std::ranges::transform(ranks, sorted_.begin(), [&](int rank) {
    return std::pair{topology_.port_of(rank), rank % static_cast<int>(by_rail_.size())};
  });
  std::ranges::sort(sorted_);
  for (std::vector<Run>& runs : by_rail_) runs.clear();
  for (const auto& [port, rail] : sorted_) {
    std::vector<Run>& runs = by_rail_[rail];
    if (runs.empty() || runs.back().end < port) runs.push_back({port, port});
    runs.back().end = port + 1;
  }
}

Replication::Replication(const Topology& topology, const Packets& packets)
    : topology_{topology}, list_length_{packets.list_length} {
  int ports = 0;
  for (int rank = 0; rank < topology.ranks; ++rank)
    ports = std::max(ports, topology.port_of(rank) + 1);
  identifier_bytes_ = ports <= max_identifiers ? 2 : 4;
  for (const int length : packets.bitstring_lengths) {
    const int sets = (ports + length - 1) / length;
    if (sets <= max_sets && ports <= max_identifiers) encodings_.push_back({length, sets});
    if (sets == 1) break;
  }
  encodings_.emplace_back();
}

void Replication::add(int source, const Receivers& receivers, double packets, double bytes) {
  const int first = topology_.host_of(source) * topology_.ranks_per_host;
  own_ports_.resize(std::min(topology_.ranks_per_host, topology_.ranks - first));
  for (int i = 0; i < std::ssize(own_ports_); ++i) own_ports_[i] = topology_.port_of(first + i);
  std::ranges::sort(own_ports_);
  for (int rail = 0; rail < std::ssize(receivers.by_rail()); ++rail) {
    leave_out_host(receivers.by_rail()[rail]);
    if (runs_.empty()) continue;
    const int leaf = topology_.leaf_of(topology_.sender_for(source, rail));
    for (Encoding& encoding : encodings_) count(encoding, leaf, packets, bytes);
  }
}

void Replication::leave_out_host(std::span<const Receivers::Run> runs) {
  runs_.clear();
  auto own = own_ports_.begin();
  for (Receivers::Run run : runs) {
    for (; own != own_ports_.end() && *own < run.end; ++own) {
      if (*own > run.begin) runs_.push_back({run.begin, *own});
      run.begin = std::max(run.begin, *own + 1);
    }
    if (run.begin < run.end) runs_.push_back(run);
  }
}

void Replication::count(Encoding& encoding, int leaf, double packets, double bytes) const {
  const int length = encoding.bitstring_length;
  Others leaves{leaf};
  Others pods{topology_.pod_of(leaf)};
  int named = 0;  // By the header that is being filled.
  const auto send = [&] {
    const int header_bytes =
        fixed_header_bytes + (length > 0 ? length / 8 : (named * identifier_bytes_ + 3) / 4 * 4);
    // It climbs once, only as far as it must, and comes down once toward each receiver.
    const std::array<int, max_tiers> down{std::exchange(named, 0), leaves.take(), pods.take()};
    for (int tier = 0; tier < max_tiers && down[tier] > 0; ++tier) {
      for (const int way : {0, 1}) {
        const double copies = way == 0 ? 1 : down[tier];
        Carried& carried = encoding.tiers[tier][way];
        carried.packets += copies * packets;
        carried.payload_bytes += copies * bytes;
        carried.bier_bytes += copies * packets * header_bytes;
      }
    }
  };
  int set_end = 0;
  for (Receivers::Run run : runs_) {
    while (run.begin < run.end) {
      if (named > 0 && (length > 0 ? run.begin >= set_end : named == list_length_)) send();
      set_end = (run.begin | (length - 1)) + 1;  // A length is a power of two.
      const int end = std::min(run.end, length > 0 ? set_end : run.begin + list_length_ - named);
      const int first = run.begin / topology_.ranks_per_leaf;
      const int last = (end - 1) / topology_.ranks_per_leaf;
      leaves.add(first, last);
      pods.add(topology_.pod_of(first), topology_.pod_of(last));
      named += end - std::exchange(run.begin, end);
    }
  }
  send();
}

}  // namespace fabscope::what_if
