#include "emulator/host/reach.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>

#include "emulator/host/link.h"
#include "plugin/os/clock.h"

namespace fabscope::host {
namespace {

/// More than a packet, so that an MTU that differs shows too.
constexpr Bytes probe_size{16 << 10};
constexpr std::uint64_t probe_group = ~0ULL;

std::vector<LinkId> ring_of_each_rail(const Cluster& cluster, int rails_apart) {
  std::vector<LinkId> paths;
  for (const std::vector<int>& ranks : cluster.ranks_by_rail()) {
    for (std::size_t i = 0; ranks.size() > 1 && i < ranks.size(); ++i) {
      paths.push_back({probe_group, rails_apart, ranks[i],
                       cluster.rails_further(ranks[(i + 1) % ranks.size()], rails_apart)});
    }
  }
  return paths;
}

/// This rank's end of one path.
struct Probe {
  void progress() try {
    if (is_over || !link->connect()) return;
    is_posted = is_posted || link->post({&buffer, 1}, {}, 0);
    is_over = link->take_finished() > 0;
  } catch (const std::runtime_error& error) {
    failure = error.what();
    is_over = true;
  }

  bool sends;
  std::unique_ptr<Link> link;
  Buffer buffer;
  bool is_posted = false;
  bool is_over = false;
  std::string failure{};
};

/// The first reason why one of the probes in that direction has not got through.
std::string failure_of(const std::vector<Probe>& probes, bool sends, Seconds patience) {
  for (const Probe& probe : probes) {
    if (probe.sends != sends || (probe.is_over && probe.failure.empty())) continue;
    return probe.is_over ? probe.failure : fmt::format("timed out after {}.", to_text(patience));
  }
  return "";
}

void try_paths(World& world, const LinkContext& context, const std::vector<LinkId>& paths,
               const std::string& port, Seconds patience, const char* fix) {
  std::vector<Probe> probes;
  world.together([&] {
    for (const LinkId& path : paths) {
      const bool sends = path.sender == world.rank();
      if (!sends && path.receiver != world.rank()) continue;
      probes.push_back({sends,
                        sends ? make_net_sender(context, path, context.net.device)
                              : make_net_receiver(context, path, path.sender),
                        context.memory.allocate(probe_size)});
    }
  });
  const std::int64_t deadline_ns = monotonic_ns() + to_ns(patience);
  while (!std::ranges::all_of(probes, &Probe::is_over) && monotonic_ns() < deadline_ns) {
    std::ranges::for_each(probes, &Probe::progress);
    context.handles.take_requests_to_relay();  // MPI moves letters only while it is called.
    ::sched_yield();
  }
  const auto outward = world.gather(failure_of(probes, true, patience));
  const auto inward = world.gather(failure_of(probes, false, patience));
  std::vector<LinkId> broken = paths;
  std::erase_if(broken, [&](const LinkId& path) {
    return outward[path.sender].empty() && inward[path.receiver].empty();
  });
  if (broken.empty()) return;

  // A port that is dead fails both of its paths.
  std::ranges::stable_partition(broken,
                                [&](const LinkId& path) { return !inward[path.sender].empty(); });
  const auto [group, channel, sender, receiver] = broken.front();
  const auto ports = world.gather(port);
  const std::string message = fmt::format(
      "{} cannot reach {}{}: {} {} of the {} paths tried fail, so nothing was measured. {}",
      ports[sender], ports[receiver], inward[sender].empty() ? "" : ", nor be reached",
      outward[sender].empty() ? inward[receiver] : outward[sender], broken.size(), paths.size(),
      fix);
  world.together([&] { throw std::runtime_error{message}; });
}

}  // namespace

void require_reach(World& world, const LoadedPlugin& plugin, Net& net, MemorySpace& space,
                   const Cluster& cluster, const std::string& host_name, Seconds patience) {
  if (cluster.host_count() == 1) return;
  Handles handles{world};
  Memory memory{space};
  Profiler profiler{plugin, "probe", probe_group, cluster.host_count(), world.size(), world.rank()};
  RankFaults none{{}, 0, 1, ""};
  const LinkContext context{net, handles, memory, profiler, none};
  const std::string port =
      fmt::format("{} of {} (rank {})", net.port().name, host_name, world.rank());
  try_paths(world, context, ring_of_each_rail(cluster, 0), port, patience,
            "Check those ports' cables, addresses and MTU; `fabscope doctor` compares the hosts.");
  if (!cluster.joins_rails || cluster.ranks_by_rail().size() == 1) return;
  try_paths(
      world, context, ring_of_each_rail(cluster, 1), port, patience,
      "If no spine joins the rails, leave out --cross-rails. The lab's come with --leaf-spine.");
}

}  // namespace fabscope::host
