// fabscope-probe: the part of `fabscope doctor` that runs under MPI. One rank on each host reads
// its facts. The first rank then prints the diagnosis, or with --facts the facts themselves.
#include <fmt/format.h>

#include <limits>

#include "analysis/hosts/answers.h"
#include "analysis/hosts/doctor/output.h"
#include "emulator/world.h"
#include "launch/probe/gather.h"
#include "launch/probe/request.h"

namespace fabscope::doctor {
namespace {

namespace netlink = plugin::netlink;
constexpr World::Tag tag = World::Tag::clock;

std::int64_t time_of_day_ns() {
  return std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count();
}

constexpr int round_trips = 32;

/// The peer reads its clock somewhere within a round trip, so the shortest bounds the offset.
void measure_offset(World& world, int peer, Clock& clock) {
  clock.offset_error_ns = std::numeric_limits<std::int64_t>::max();
  for (int trip = 0; trip < round_trips; ++trip) {
    const std::int64_t sent = time_of_day_ns();
    world.post(peer, tag, {});
    const auto theirs = netlink::value_of<std::int64_t>(world.await(tag, peer).bytes);
    const std::int64_t half = (time_of_day_ns() - sent + 1) / 2;
    if (half < 0 || half >= clock.offset_error_ns) continue;
    clock.offset_ns = theirs.value() - (sent + half);
    clock.offset_error_ns = half;
  }
}

void send_to_first(World& world, const Host& host) {
  for (int trip = 0; trip < round_trips; ++trip) {
    world.await(tag, 0);
    world.post(0, tag, netlink::bytes_of(time_of_day_ns()));
  }
  const std::string facts = serialize(host);
  world.post(0, World::Tag::note, std::as_bytes(std::span{facts}));
  world.flush();
}

std::vector<Host> collect(World& world, Host own) {
  own.clock.offset_ns = 0;
  std::vector<Host> hosts{own};
  for (int peer = 1; peer < world.size(); ++peer) {
    if (world.hosts()[peer] < std::ssize(hosts)) continue;  // Not the first rank of its host.
    Clock clock;
    measure_offset(world, peer, clock);
    Host& host = hosts.emplace_back(
        deserialize(netlink::text_of(world.await(World::Tag::note, peer).bytes)));
    clock.synchronized = host.clock.synchronized;
    host.clock = clock;
  }
  world.flush();
  return hosts;
}

/// Arguments are of the form --key=value or --key.
Options parse(std::span<char*> arguments) {
  Options options;
  for (const std::string argument : arguments) {
    if (!argument.starts_with("--") || argument == "--help") {
      throw InputError{"fabscope-probe is started by `fabscope doctor`. Run that instead."};
    }
    const std::string flag = argument.substr(0, argument.find('='));
    options.set(flag.substr(2), argument.substr(std::min(flag.size() + 1, argument.size())), flag);
  }
  return options;
}

int run(const Options& options) {
  const Request request{options, options.has("json")};
  World world;
  return world.run([&] {
    Host own;
    world.together([&] {
      require_same_world(world, options.integer("np", 1, std::numeric_limits<int>::max()));
      if (world.local_index() == 0) own = gather_here(request.root, request.watch);
    });
    if (world.rank() != 0) {
      if (world.local_index() == 0) send_to_first(world, own);
      return 0;
    }
    const std::vector<Host> hosts = collect(world, own);
    if (!options.has("facts")) return request.answer(hosts);
    std::vector<std::string> facts(hosts.size());
    std::ranges::transform(hosts, facts.begin(), serialize);
    print_answer("hosts", facts);
    return 0;
  });
}

}  // namespace
}  // namespace fabscope::doctor

int main(int argc, char** argv) try {
  return fabscope::doctor::run(fabscope::doctor::parse({argv + 1, argv + argc}));
} catch (const std::exception& error) {
  std::fprintf(stderr, "fabscope: %s\n", error.what());
  return dynamic_cast<const fabscope::InputError*>(&error) ? 2 : 1;
}
