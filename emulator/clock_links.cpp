#include "emulator/clock_links.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "plugin/os/clock.h"

namespace fabscope {
namespace {

constexpr int readings_per_alignment = 8;
constexpr std::int64_t link_patience_ns = 10'000'000'000;

}  // namespace

std::unique_ptr<ClockLinks> ClockLinks::open(World& world, const LoadedPlugin& plugin,
                                             bool has_own_clock) {
  auto links = std::make_unique<ClockLinks>(world, plugin.driver().clock_links);
  if (world.sum(!links->api_.open()) > 0) return nullptr;
  links->has_own_clock_ = has_own_clock;
  links->connect();
  return links;
}

void ClockLinks::note(const char* error) {
  if (error && failure_.empty()) failure_ = fmt::format("rank {}: {}", world_.rank(), error);
}

void ClockLinks::connect() {
  const std::vector<std::string> rails =
      world_.gather(has_own_clock_ ? std::to_string(world_.local_index()) : "");
  std::vector<int> references;
  for (int rank = 0; rank < world_.size(); ++rank) {
    if (rails[rank].empty()) references.push_back(rank);
  }
  std::vector<int> peers;
  for (int rank = 0; rank < world_.size(); ++rank) {
    if (rails[rank].empty()) continue;
    const int rail = std::stoi(rails[rank]);
    const int reference = references[rail % references.size()];
    if (rank != world_.rank() && reference != world_.rank()) continue;
    peers.push_back(has_own_clock_ ? reference : rank);
    ClockLinkApi::Handle handle{};
    note(api_.listen(rail, &handle));
    world_.post(peers.back(), World::Tag::clock, handle);
  }
  for (const int peer : peers) {
    ClockLinkApi::Handle handle{};
    std::memcpy(handle.data(), world_.await(World::Tag::clock, peer).bytes.data(), handle.size());
    if (failure_.empty()) note(api_.dial(links_++, &handle));
  }
}

std::optional<spool::Clock> ClockLinks::poll() {
  spool::Clock reading{};
  for (int link = 0; link < links_ && failure_.empty(); ++link) note(api_.poll(link, &reading));
  return has_own_clock_ && reading.error_ns > 0 ? std::optional{reading} : std::nullopt;
}

std::optional<spool::Clock> ClockLinks::align() {
  const std::int64_t start_ns = monotonic_ns();
  spool::Clock best{start_ns, 0, has_own_clock_ ? INT64_MAX : 0};
  int wanted = has_own_clock_ ? readings_per_alignment : 0;
  while (world_.sum(wanted) > 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
    if (const auto reading = poll(); reading && reading->local_ns > start_ns) {
      if (reading->error_ns < best.error_ns) best = *reading;
      wanted = std::max(wanted - 1, 0);
    }
    if (wanted > 0 && monotonic_ns() > start_ns + link_patience_ns)
      note("nothing came back on its rail from rank 0's host in 10 s.");
    if (world_.sum(!failure_.empty()) == 0) continue;
    const std::vector<std::string> failures = world_.gather(failure_);
    failure_ = *std::ranges::find_if_not(failures, &std::string::empty);
    return std::nullopt;
  }
  return best;
}

}  // namespace fabscope
