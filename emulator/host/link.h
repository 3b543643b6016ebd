#pragma once

#include <deque>

#include "emulator/host/memory.h"
#include "emulator/host/net.h"
#include "emulator/rank_faults.h"

namespace fabscope::host {

/// One direction between this rank and a peer, within a group. It connects on first use.
class Link {
 public:
  struct Ends {
    std::uint64_t group;
    int own;   ///< World rank.
    int peer;  ///< World rank.
    bool sends;
  };

  Link(Net& net, const Memory& memory, Profiler& profiler, RankFaults& faults, const Ends& ends);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  /// Takes the connection a step further, and returns whether it stands.
  bool connect();

  /// Registers an allocation, unless that is done.
  void* registration(int allocation);
  void deregister(int allocation) noexcept;

  /// Posts one send, or one grouped receive. False means "ask again".
  bool post(std::span<const Buffer> buffers, void* proxy_operation, int first_step);
  /// How many buffers the oldest request had, if it is done, flush included; else 0.
  std::size_t take_finished();

  [[nodiscard]] std::size_t max_group() const;
  /// Whether a plugin must take another request.
  [[nodiscard]] bool has_room() const { return requests_.size() < abi::max_requests; }

 private:
  static constexpr std::size_t group_limit = 4;

  struct Request {
    void* handle = nullptr;
    bool flushing = false;
    int count = 0;
    std::array<void*, group_limit> data{};
    std::array<std::size_t, group_limit> sizes{};
    std::array<void*, group_limit> memories{};
    std::array<ProxyStep, group_limit> steps{};
  };

  bool test(Request& request);

  Net& net_;
  const Memory& memory_;
  Profiler& profiler_;
  RankFaults& faults_;
  Ends ends_;
  std::optional<Net::Handle> handle_;
  void* listener_ = nullptr;
  void* comm_ = nullptr;
  std::map<int, void*> registrations_;
  std::deque<Request> requests_;
};

}  // namespace fabscope::host
