#include "analysis/importers/replay/recorded_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "analysis/importers/replay/rank_script.h"

namespace fabscope {
namespace {

constexpr std::size_t max_actions = 20'000'000;

void require_whole(const trace::RankTrace& trace) {
  if (!trace.integer("complete") || trace.integer("lost_records") > 0)
    throw InputError{"it is incomplete. Record a run to its end."};
  if (trace.integer("dropped_segments") > 0)
    throw InputError{
        "it has kept only some of its operations. Record fewer steps, or give `trace` a larger "
        "--keep."};
  if (trace.integer("sample", 1) > 1)
    throw InputError{"it holds only a sample of the operations. Record it without --sample."};
  if (trace.integer("gpus", 1) > 1)
    throw InputError{"a process drove several GPUs. Record it with a process for each."};
  if (!trace.marks.empty())
    throw InputError{
        "serving follows its arrivals, not its gaps. Run it again with the same --seed."};
}

/// Gives each group its members, and puts the groups in an order that all ranks share.
void join_groups(std::vector<RankScript>& ranks) {
  std::map<std::uint64_t, std::vector<int>> members;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    for (const auto& [communicator, size, member] : ranks[rank].groups) {
      std::vector<int>& all =
          members.try_emplace(communicator, std::min<std::size_t>(size, ranks.size() + 1), -1)
              .first->second;
      if (member < 0 || member >= std::ssize(all) || all[member] >= 0) {
        throw InputError{
            "it does not say which rank was which member of a group. Record it again, with NCCL "
            "2.27 or later."};
      }
      all[member] = rank;
    }
  }
  // A member with nothing to do left no row, and is not needed.
  std::map<std::uint64_t, std::vector<int>> present = members;
  for (auto& entry : present) std::erase(entry.second, -1);
  for (RankScript& own : ranks) {
    std::map<std::uint64_t, std::string> names;
    for (std::size_t i = 0; i < own.groups.size(); ++i)
      names[own.groups[i].communicator] = own.script.groups[i].name;
    std::map<std::uint64_t, int> places;
    own.script.groups.clear();
    for (const auto& [communicator, name] : names) {
      places[communicator] = static_cast<int>(own.script.groups.size());
      own.script.groups.push_back({name, present[communicator]});
    }
    for (Action& action : own.script.actions) {
      if (action.group < 0) continue;
      const std::uint64_t communicator = own.groups[action.group].communicator;
      const std::vector<int>& all = members[communicator];
      const std::vector<int>& kept = present[communicator];
      action.group = places[communicator];
      auto* messages = std::get_if<Action::Messages>(&action.work);
      if (!messages && kept.size() < all.size())
        throw InputError{
            "a group's ranks are not all there. Copy every host's traces into the folder."};
      if (!messages) continue;
      for (auto* parts : {&messages->sends, &messages->receives}) {
        for (Action::Part& part : *parts) {
          const int rank = own.is_emulated                                 ? part.peer
                           : part.peer >= 0 && part.peer < std::ssize(all) ? all[part.peer]
                                                                           : -1;
          part.peer = static_cast<int>(std::ranges::find(kept, rank) - kept.begin());
          if (part.peer == std::ssize(kept))
            throw InputError{
                "a message's other end is not there. Copy every host's traces into the folder."};
        }
      }
    }
  }
}

/// Calls `visit` with each list of messages, and what gives a message's group, sender and receiver.
void for_each_list(std::vector<Script>& scripts, auto&& visit) {
  for (int rank = 0; rank < std::ssize(scripts); ++rank) {
    for (Action& action : scripts[rank].actions) {
      auto* messages = std::get_if<Action::Messages>(&action.work);
      if (!messages) continue;
      const Script::NamedGroup& group = scripts[rank].groups[action.group];
      visit(messages->sends, true, [&](int peer) {
        return std::tuple{group.name, rank, group.members[peer]};
      });
      visit(messages->receives, false, [&](int peer) {
        return std::tuple{group.name, group.members[peer], rank};
      });
    }
  }
}

/// The totals give one size for each operation and peer, and one end's operation may cover several
/// of the other's. So both ends' bytes are cut wherever either has a boundary.
void match_messages(std::vector<Script>& scripts) {
  struct Way {
    std::array<std::uint64_t, 2> reached{};
    std::set<std::uint64_t> cuts;
  };
  std::map<std::tuple<std::string, int, int>, Way> ways;
  for_each_list(scripts, [&](const std::vector<Action::Part>& parts, bool sends, auto&& key) {
    for (const auto& [peer, size] : parts) {
      Way& way = ways[key(peer)];
      way.cuts.insert(way.reached[sends] += size.count);
    }
  });
  for (auto& [key, way] : ways) {
    if (way.reached[0] != way.reached[1]) {
      throw InputError{
          fmt::format("rank {} sent rank {} other bytes than that received. Record it again, with "
                      "NCCL 2.28 or later.",
                      std::get<1>(key), std::get<2>(key))};
    }
    way.reached = {};
  }
  for_each_list(scripts, [&](std::vector<Action::Part>& parts, bool sends, auto&& key) {
    for (const auto& [peer, size] : std::exchange(parts, {})) {
      Way& way = ways[key(peer)];
      for (std::uint64_t &at = way.reached[sends], end = at + size.count; at < end;
           at += parts.back().size.count) {
        parts.push_back({peer, {*way.cuts.upper_bound(at) - at}});
      }
    }
  });
}

/// Numbers all ranks' iterations alike, through all sections.
void join_iterations(std::vector<RankScript>& ranks) {
  std::map<std::pair<std::int32_t, std::int64_t>, int> numbers;
  for (const RankScript& own : ranks) {
    for (const auto& iteration : own.iterations) numbers[iteration];
  }
  for (int next = 0; auto& entry : numbers) entry.second = next++;
  for (RankScript& own : ranks) {
    if (!own.is_emulated) continue;
    own.script.iterations = static_cast<int>(numbers.size());
    for (Action& action : own.script.actions)
      action.iteration = numbers[own.iterations[action.iteration]];
  }
}

RecordedJob read(const std::filesystem::path& folder) {
  RecordedJob job{"fabscope", 0};
  std::vector<RankScript> ranks;
  std::size_t actions = 0;
  std::string run;
  for (const auto& [rank, path] : trace::find_rank_files(folder)) {
    const trace::RankTrace trace = trace::read_rank_trace(path);
    require_whole(trace);
    if (ranks.empty()) run = trace.text("run");
    for (const auto& workload : nlohmann::json::parse(trace.text("workloads"), nullptr, false)) {
      if (workload.is_object() && workload.contains("scale") && workload["scale"].is_number())
        job.scale = std::min(job.scale, workload["scale"].get<double>());
    }
    if (trace.text("run") != run) throw InputError{"it mixes two runs. Keep them apart."};
    job.ranks = std::max({job.ranks, rank + 1, static_cast<int>(trace.integer("ranks"))});
    actions += ranks.emplace_back(trace, job.left_out).script.actions.size();
    if (actions > max_actions)
      throw InputError{
          fmt::format("it has over {} operations. Record fewer iterations.", max_actions)};
  }
  if (ranks.empty())
    throw InputError{
        "it holds no rank-NNNNN.h5. Give a run's folder, after `fabscope analyze` has sealed it, "
        "or one PyTorch trace."};
  if (std::ssize(ranks) < job.ranks)
    throw InputError{"some ranks' traces are missing. Copy every host's into the folder."};
  if (std::ranges::all_of(ranks, [](const RankScript& own) { return own.groups.empty(); }))
    throw InputError{"it holds no communication."};
  join_groups(ranks);
  join_iterations(ranks);
  for (RankScript& own : ranks) job.scripts.push_back(std::move(own.script));
  match_messages(job.scripts);
  return job;
}

}  // namespace

RecordedJob read_recorded_run(const std::filesystem::path& folder) try {
  return read(folder);
} catch (const std::runtime_error& error) {
  throw InputError{fmt::format("cannot replay {}: {}", folder.string(), error.what())};
}

}  // namespace fabscope
