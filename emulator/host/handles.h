// Carries the handle of a link's receiving end to whoever must connect to it, over MPI.
#pragma once

#include <map>

#include "emulator/world.h"

namespace fabscope::host {

/// One direction between two world ranks, for one ring of one group.
struct LinkId {
  std::uint64_t group;
  std::int64_t channel;
  int sender;
  int receiver;

  bool operator<(const LinkId& other) const {
    return std::tie(group, channel, sender, receiver) <
           std::tie(other.group, other.channel, other.sender, other.receiver);
  }
};

class Handles {
 public:
  explicit Handles(World& world) : world_{world} {}

  void send(int to, const LinkId& link, std::string_view handle);
  std::optional<std::string> take(const LinkId& link);
  /// The links of other ranks whose handles have come since the last call: those to relay.
  std::vector<LinkId> take_requests_to_relay();

 private:
  void collect();

  World& world_;
  std::map<LinkId, std::string> arrived_;
  std::vector<LinkId> to_relay_;
};

}  // namespace fabscope::host
