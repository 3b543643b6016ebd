#include <algorithm>
#include <cstring>
#include <fstream>
#include <set>
#include <sstream>

#include "emulator/clock_keeper.h"
#include "plugin/os/bytes.h"
#include "plugin/os/clock.h"

namespace fabscope {
namespace {

using plugin::bytes_of;

constexpr int round_trips = 32;
constexpr World::Tag tag = World::Tag::clock;

std::string clock_identity(const World& world) {
  std::ostringstream identity;
  identity << world.hosts()[world.rank()];
  for (const char* path : {"/proc/sys/kernel/random/boot_id", "/proc/self/timens_offsets"}) {
    std::string line;
    std::getline(std::ifstream{path}, line);
    identity << ' ' << line;
  }
  return identity.str();
}

template <typename T>
T await_value(World& world, int from) {
  T value{};
  std::memcpy(&value, world.await(tag, from).bytes.data(), sizeof value);
  return value;
}

void answer(World& world, int peer) {
  for (int trip = 0; trip < round_trips; ++trip) {
    world.await(tag, peer);
    world.post(peer, tag, bytes_of(monotonic_ns()));
  }
}

spool::Clock ask(World& world) {
  const auto reading = read_against_ours(round_trips, [&] {
    world.post(0, tag, {});
    return await_value<std::int64_t>(world, 0);
  });
  return {reading.local_ns, reading.value - reading.local_ns, reading.error_ns};
}

}  // namespace

spool::Clock align_clock(World& world) {
  const std::vector<std::string> clocks = world.gather(clock_identity(world));
  const std::string& own = clocks[world.rank()];
  if (world.rank() == 0) {
    std::set<std::string> seen{own};
    for (int peer = 1; peer < world.size(); ++peer) {
      if (seen.insert(clocks[peer]).second) answer(world, peer);
    }
  }
  const auto leader = static_cast<int>(std::ranges::find(clocks, own) - clocks.begin());
  if (leader == 0) return {monotonic_ns(), 0, 0};
  if (leader != world.rank()) return await_value<spool::Clock>(world, leader);

  const spool::Clock alignment = ask(world);
  for (int peer = leader + 1; peer < world.size(); ++peer) {
    if (clocks[peer] == own) world.post(peer, tag, bytes_of(alignment));
  }
  return alignment;
}

}  // namespace fabscope
