#include "analysis/diagnosis/hangs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "analysis/render/format.h"

namespace fabscope::causes {
namespace {

using spool::Call;
using spool::Status;

constexpr std::int64_t second = 1'000'000'000;
/// A rank that has not moved for so long may be waiting.
constexpr std::int64_t min_wait_ns = 2 * second;
/// For a rank that is busy with files: PyTorch's own timeout.
constexpr std::int64_t checkpoint_patience_ns = 600 * second;
constexpr std::size_t max_hangs = 16;

std::string words_for(const Call& call) {
  return call.size_bytes < 0
             ? std::string{call.kind.text()}
             : fmt::format("{} of {}", call.kind.text(),
                           to_text(Bytes{static_cast<std::uint64_t>(call.size_bytes)}));
}

std::string collective_numbered(std::int64_t number, const spool::Position& position) {
  return fmt::format("collective {} of group {}", number, position.group.text());
}

std::string words_for(const Call& call, const spool::Position& position) {
  return fmt::format("{} ({})", collective_numbered(call.number, position), words_for(call));
}

bool has_root(const Call& call) {
  return call.kind.text() == "broadcast" || call.kind.text() == "reduce";
}

const Call* call_numbered(const spool::Position& position, std::int64_t number) {
  const auto found = std::ranges::find(position.calls, number, &Call::number);
  return found == position.calls.end() ? nullptr : &*found;
}

std::string last_calls(const Status& status) {
  std::multimap<std::int64_t, std::string, std::greater<>> newest;
  for (const spool::Position& position : status.positions) {
    for (const Call& call : position.calls) {
      if (call.time_ns != trace::unknown) newest.emplace(call.operation, words_for(call, position));
    }
  }
  std::vector<std::string> texts;
  for (const auto& entry : newest) {
    if (texts.size() < 3) texts.push_back(entry.second);
  }
  return texts.empty()
             ? ""
             : fmt::format(" Its last collectives, newest first: {}.", fmt::join(texts, "; "));
}

class Standstill {
 public:
  Standstill(std::span<const Status> ranks, JobState state) : state_{state} {
    for (const Status& status : ranks) newest_ns_ = std::max(newest_ns_, status.seen_unix_ns());
    for (const Status& status : ranks) {
      Rank& rank = ranks_.emplace_back(Rank{status});
      rank.has_stopped = state != JobState::dumped && status.seen_ns != trace::unknown &&
                         newest_ns_ - status.seen_unix_ns() > missed_status_ns;
      rank.is_still = !rank.has_stopped && silence_ns(rank) >= min_wait_ns;
      job_ranks_ = std::max(job_ranks_, status.ranks);
      for (const spool::Position& position : status.positions)
        groups_[position.communicator].try_emplace(position.member, Member{&rank, &position});
    }
  }

  Hangs find() {
    if (std::ranges::none_of(ranks_, &Rank::is_still)) return {};
    for (const auto& entry : groups_) {
      follow_collectives(entry.second);
      follow_messages(entry.second);
      follow_the_missing(entry.second);
    }
    Hangs hangs{.has_absentee =
                    !untraced_.empty() || std::ranges::any_of(ranks_, &Rank::is_awaited)};
    for (const auto search :
         {&Standstill::find_stopped, &Standstill::find_mismatches, &Standstill::find_absent}) {
      (this->*search)();
      if (!findings_.empty()) break;
    }
    if (findings_.empty() && !has_suspect_) find_untraced();
    if (findings_.empty() && !has_suspect_) find_stuck(hangs);
    if (findings_.empty() && !has_suspect_) find_cycle();
    findings_.resize(std::min(findings_.size(), max_hangs), {Cause::hang});
    hangs.findings = std::move(findings_);
    return hangs;
  }

 private:
  struct Rank;
  struct Wait {
    std::string what;
    const Rank* waiter = nullptr;
    std::int64_t waiters = 0;
    bool is_routine = true;
  };
  struct Rank {
    [[nodiscard]] bool is_awaited() const { return wait.waiter != nullptr; }

    const Status& status;
    bool has_stopped = false;
    bool is_still = false;
    Wait wait{};                  ///< For it, by the most ranks.
    std::int64_t awaited_by = 0;  ///< In all groups,
    std::int64_t waits_for = 0;   ///< as this is.
    bool is_behind_most = false;
    const Rank* silent_peer = nullptr;  ///< Whose end of a message it lacks.
  };
  struct Member {
    Rank* rank;
    const spool::Position* position;
  };
  using Group = std::map<int, Member>;
  using Callers = std::vector<std::pair<const Member*, const Call*>>;

  [[nodiscard]] std::int64_t silence_ns(const Rank& rank) const {
    if (state_ == JobState::dumped) return checkpoint_patience_ns;
    const Status& own = rank.status;
    return own.progress_ns == trace::unknown ? 0 : own.seen_ns - own.progress_ns;
  }
  [[nodiscard]] std::int64_t patience_ns(bool is_routine = true) const {
    return state_ != JobState::running ? min_wait_ns
           : is_routine                ? routine_patience_ns
                                       : first_patience_ns;
  }

  static void await(Rank& rank, Wait wait) {
    rank.awaited_by += wait.waiters;
    if (wait.waiters > rank.wait.waiters) rank.wait = std::move(wait);
  }

  void follow_collectives(const Group& group) {
    std::multimap<std::int64_t, const Member*> still;
    std::multiset<std::int64_t> all;
    for (const auto& [number, member] : group) {
      all.insert(member.position->entered);
      if (member.rank->is_still) still.emplace(member.position->entered, &member);
    }
    if (still.empty()) return;
    // Members with one count have all else in common too.
    std::map<std::int64_t, std::pair<Wait, std::int64_t>> by_count;
    for (const auto& [number, member] : group) {
      const std::int64_t entered = member.position->entered;
      const auto [entry, is_new] = by_count.try_emplace(entered);
      auto& [wait, behind] = entry->second;
      if (is_new) behind = std::distance(all.begin(), all.lower_bound(entered));
      if (const auto ahead = still.upper_bound(entered); is_new && ahead != still.end())
        wait = wait_of(*ahead->second, entered + 1, std::distance(ahead, still.end()));
      await(*member.rank, wait);
      member.rank->waits_for += behind;
      member.rank->is_behind_most |= 2 * wait.waiters > member.position->ranks;
    }
    const auto busy = std::ranges::find_if(
        still, [](const auto& each) { return each.second->position->is_busy(); });
    if (busy == still.end()) return;
    for (const auto& [number, member] : group) {
      if (!member.rank->has_stopped || member.rank->status.is_complete) continue;
      const spool::Position& position = *busy->second->position;
      await(*member.rank, {open_operation(position), busy->second->rank, std::ssize(still)});
    }
  }

  static Wait wait_of(const Member& waiter, std::int64_t number, std::int64_t waiters) {
    const Call* call = call_numbered(*waiter.position, number);
    return {
        call ? words_for(*call, *waiter.position) : collective_numbered(number, *waiter.position),
        waiter.rank, waiters, !call || call->is_routine != 0};
  }

  static const Call* open_call(const spool::Position& position) {
    const auto open =
        std::ranges::upper_bound(position.calls, position.finished, {}, &Call::operation);
    return open == position.calls.end() ? nullptr : &*open;
  }
  static std::string open_operation(const spool::Position& position) {
    const Call* call = open_call(position);
    return call ? words_for(*call, position)
                : fmt::format("an exchange of messages in group {}", position.group.text());
  }

  static void follow_messages(const Group& group) {
    for (const auto& [number, member] : group) {
      if (!member.rank->is_still) continue;
      for (const spool::Messages& own : member.position->messages) {
        const auto peer = group.find(static_cast<int>(own.peer));
        if (peer == group.end() || own.peer == number) continue;
        const auto& list = peer->second.position->messages;
        const auto found = std::ranges::lower_bound(list, number, {}, &spool::Messages::peer);
        const spool::Messages theirs =
            found != list.end() && found->peer == number ? *found : spool::Messages{};
        const bool lacks_send = own.received > theirs.sent;
        // A small send can end before it is received.
        if (!lacks_send && (own.sent <= theirs.received || !member.position->is_busy())) continue;
        ++member.rank->waits_for;
        member.rank->silent_peer = peer->second.rank;
        await(*peer->second.rank,
              {fmt::format("its {} rank {} in group {}", lacks_send ? "send to" : "receive from",
                           member.rank->status.rank, member.position->group.text()),
               member.rank, 1, (lacks_send ? theirs.sent : theirs.received) > 0});
      }
    }
  }

  /// Members that have made no call in the group, or have no trace.
  void follow_the_missing(const Group& group) {
    const auto waits = [](const Group::value_type& entry) {
      const auto& [rank, position] = entry.second;
      return rank->is_still && !rank->status.is_complete && position->entered > 0 &&
             (position->is_busy() || position->finished == trace::unknown);
    };
    const auto waiter = std::ranges::find_if(group, waits);
    if (waiter == group.end() || std::ssize(group) >= waiter->second.position->ranks) return;
    const spool::Position& position = *waiter->second.position;
    const Call* call = open_call(position);
    const Wait wait{open_operation(position), waiter->second.rank,
                    std::ranges::count_if(group, waits), call && call->is_routine};
    for (const auto& entry : group) entry.second.rank->waits_for += waits(entry);
    std::set<std::int64_t> present;
    for (const auto& entry : group) present.insert(entry.second.rank->status.rank);
    bool is_explained = false;
    for (Rank& rank : ranks_) {
      if (position.ranks != job_ranks_ || present.contains(rank.status.rank) ||
          position.finished != trace::unknown)
        continue;
      await(rank, wait);
      is_explained = true;
    }
    if (!is_explained) untraced_.push_back(wait);
  }

  Finding& add(Cause cause, const Rank* rank, const Wait& wait, std::string summary,
               const std::string& evidence) {
    Finding& finding = findings_.emplace_back(
        Finding{.cause = cause, .summary = std::move(summary), .evidence = evidence});
    const Status& waiter = wait.waiter->status;
    finding.evidence +=
        fmt::format(" {} {}", counted(wait.waiters, "rank"), wait.waiters == 1 ? "waits" : "wait");
    finding.is_timed = state_ != JobState::dumped;
    if (finding.is_timed) {
      finding.lost = from_ns(silence_ns(*wait.waiter));
      finding.end_unix_ns = waiter.seen_unix_ns();
      finding.evidence += ", and nothing has moved for " + to_text(finding.lost);
    }
    if (waiter.progress_ns != trace::unknown)
      finding.start_unix_ns = waiter.clock_zero_unix_ns + waiter.progress_ns;
    finding.evidence += ".";
    finding.next_check =
        "Take that rank's stack (`py-spy dump`, or `gdb -p`), and look for GPU errors in its "
        "host's `dmesg`.";
    if (!rank) return finding;
    finding.rank = static_cast<int>(rank->status.rank);
    finding.peer = static_cast<int>(waiter.rank);
    finding.host = rank->status.host.text();
    finding.evidence += last_calls(rank->status);
    return finding;
  }

  void find_stopped() {
    const auto has_stopped = [](const Rank& rank) { return rank.has_stopped && rank.is_awaited(); };
    std::int64_t first_ns = INT64_MAX;
    for (const Rank& rank : ranks_)
      first_ns = has_stopped(rank) ? std::min(first_ns, rank.status.seen_unix_ns()) : first_ns;
    for (const Rank& rank : ranks_) {
      // One that stopped later may only have timed out, as may one that was waiting itself.
      const Status& own = rank.status;
      if (!has_stopped(rank) || own.seen_unix_ns() - first_ns > missed_status_ns ||
          (rank.waits_for > 0 && silence_ns(rank) >= min_wait_ns))
        continue;
      if (own.is_complete) {
        add(Cause::hang, &rank, rank.wait,
            fmt::format("rank {}, which never entered {}", own.rank, rank.wait.what),
            "Its process ended without it.")
            .next_check = "Read the end of that rank's log.";
        continue;
      }
      add(Cause::hang, &rank, rank.wait,
          fmt::format("rank {}, whose process is frozen or gone", own.rank),
          fmt::format("It has given no sign of life for {}, and is needed for {}.",
                      to_text(from_ns(newest_ns_ - own.seen_unix_ns())), rank.wait.what))
          .next_check =
          "Look for it with `ps` on its host: the state T is stopped, and D is stuck in the "
          "kernel. If it is gone, `dmesg` may show an out-of-memory kill.";
    }
  }

  void find_mismatches() {
    for (const auto& [id, group] : groups_) {
      const auto is_held = [](const Group::value_type& entry) {
        const auto& [rank, position] = entry.second;
        return rank->is_still && !rank->status.is_complete &&
               (position->is_busy() || rank->waits_for > 0);
      };
      const auto held = std::ranges::find_if(group, is_held);
      if (held == group.end()) continue;
      // An AllToAll's size may differ by rank.
      using Form = std::tuple<std::string_view, std::int64_t, int>;
      std::map<std::int64_t, std::map<Form, Callers>> forms;
      for (const auto& [number, member] : group) {
        for (const Call& call : member.position->calls) {
          const std::string_view kind = call.kind.text();
          if (call.time_ns != trace::unknown)
            forms[call.number]
                 [{kind, kind == "alltoall" ? 0 : call.size_bytes, has_root(call) ? call.root : 0}]
                     .emplace_back(&member, &call);
        }
      }
      const auto first =
          std::ranges::find_if(forms, [](const auto& entry) { return entry.second.size() > 1; });
      if (first == forms.end()) continue;
      std::vector<Callers> sides;
      for (const auto& entry : first->second) sides.push_back(entry.second);
      name_mismatch(std::move(sides),
                    {"", held->second.rank, std::ranges::count_if(group, is_held)});
      return;
    }
  }

  void name_mismatch(std::vector<Callers> sides, const Wait& wait) {
    std::ranges::stable_sort(sides, std::greater{}, &Callers::size);
    const auto words = [](const Call& call) {
      return words_for(call) + (has_root(call) ? fmt::format(" with root {}", call.root) : "");
    };
    const auto [usual_member, usual] = sides[0].front();
    const std::string place = collective_numbered(usual->number, *usual_member->position);
    for (const Callers& side : std::span{sides}.subspan(1)) {
      for (const auto& [member, call] : side) {
        const std::int64_t rank = member->rank->status.rank;
        const std::string evidence = fmt::format(
            "As {}, rank {} called {}, and {} with rank {} called {}.", place, rank, words(*call),
            counted(std::ssize(sides[0]), "rank"), usual_member->rank->status.rank, words(*usual));
        const bool is_tie = side.size() == sides[0].size();
        add(Cause::mismatch, is_tie ? nullptr : member->rank, wait,
            is_tie ? "ranks that entered different collectives"
                   : fmt::format("rank {}, which entered another collective than its peers", rank),
            evidence)
            .next_check =
            "Look for a branch or a tensor's shape that differs by rank, just before that call.";
        if (is_tie) return;
      }
    }
  }

  void find_absent() {
    for (const Rank& rank : ranks_) {
      const Status& own = rank.status;
      const auto is_held = [](const spool::Position& each) {
        return each.is_busy() && each.sees_ends;
      };
      const bool is_busy = std::ranges::any_of(own.positions, is_held);
      if (!rank.is_awaited() || rank.waits_for > 0 ||
          (is_busy && rank.is_still && !rank.is_behind_most))
        continue;
      has_suspect_ = true;
      const std::int64_t waited_ns = silence_ns(*rank.wait.waiter);
      const std::int64_t idle_ns = state_ == JobState::dumped ? waited_ns
                                   : own.is_in_checkpoint
                                       ? 0
                                       : own.seen_ns - std::max(own.progress_ns, own.io_ns);
      if (std::min(waited_ns, idle_ns) < patience_ns(rank.wait.is_routine) &&
          waited_ns < checkpoint_patience_ns)
        continue;
      add(Cause::hang, &rank, rank.wait,
          fmt::format("rank {}, which never entered {}", own.rank, rank.wait.what),
          is_busy ? "It never made the call, and its own last operation has not ended."
                  : "It never made the call, and waits for no other rank.");
    }
  }

  void find_untraced() {
    if (untraced_.empty()) return;
    has_suspect_ = true;
    const Wait& wait = untraced_.front();
    if (silence_ns(*wait.waiter) < patience_ns(wait.is_routine)) return;
    std::set<std::int64_t> present;
    for (const Rank& rank : ranks_) present.insert(rank.status.rank);
    // If most are not traced, their absence says nothing.
    for (int rank = 0; rank < job_ranks_ && 2 * std::ssize(present) >= job_ranks_; ++rank) {
      if (present.contains(rank)) continue;
      add(Cause::hang, nullptr, wait,
          fmt::format("rank {}, which has no trace, while others wait in {}", rank, wait.what),
          "Its process may be frozen or gone, or may itself be waiting.")
          .rank = rank;
    }
    if (findings_.empty())
      add(Cause::hang, nullptr, wait, "a member that never entered " + wait.what,
          "It has made no call in that group, so its rank is not known.");
  }

  /// A group that is held in a call that all of its members have entered. One that waits for no
  /// other comes first.
  void find_stuck(Hangs& hangs) {
    const Member* stuck = nullptr;
    for (const auto& [id, group] : groups_) {
      const Member& first = group.begin()->second;
      const Call* call = open_call(*first.position);
      const auto is_held = [&](const Group::value_type& entry) {
        const auto& [rank, position] = entry.second;
        return position->is_busy() && position->sees_ends && rank->is_still &&
               silence_ns(*rank) >= patience_ns() &&
               (call ? position->entered >= call->number : rank->waits_for == 0);
      };
      if (!std::ranges::all_of(group, is_held) || std::ssize(group) < 2) continue;
      if (!stuck || (stuck->rank->waits_for > 0 && first.rank->waits_for == 0)) stuck = &first;
    }
    if (!stuck) return;
    hangs.has_absentee = false;
    const Wait wait{open_operation(*stuck->position), stuck->rank, stuck->position->ranks};
    Finding& finding = add(Cause::hang, nullptr, wait, "data that is stuck in " + wait.what,
                           "Every member has entered it, and lives.");
    finding.next_check =
        "Check the links and pause counters of the group's hosts, the first of which is " +
        std::string{stuck->rank->status.host.text()} + ".";
    finding.alternatives = {{Cause::hang, std::nullopt, "a GPU that has stopped",
                             "Look for Xid errors in those hosts' `dmesg`."}};
  }

  /// All that are waited for wait themselves, so they took the groups in different orders.
  void find_cycle() {
    const auto excess = [](const Rank& rank) {
      return rank.is_awaited() && rank.waits_for > 0 ? rank.awaited_by - rank.waits_for : INT64_MIN;
    };
    const Rank& most = *std::ranges::max_element(ranks_, {}, excess);
    const auto is_settled = [&](const Rank& rank) {
      return !rank.is_awaited() || (rank.waits_for > 0 && silence_ns(rank) >= patience_ns());
    };
    if (!most.is_awaited() || !std::ranges::all_of(ranks_, is_settled)) return;
    const bool is_alone = std::ranges::count(ranks_, excess(most), excess) == 1;
    add(Cause::mismatch, is_alone ? &most : nullptr, most.wait,
        is_alone
            ? fmt::format("rank {}, which waits in another call than its peers", most.status.rank)
            : "ranks that wait for each other",
        fmt::format("Rank {} never entered {}, and itself waits for those that did.",
                    most.status.rank, most.wait.what))
        .next_check = "Check that all ranks call the same operations in the same order.";
    if (!most.silent_peer) return;
    const auto peer = static_cast<int>(most.silent_peer->status.rank);
    findings_.back().alternatives = {
        {Cause::mismatch, peer,
         fmt::format("rank {}, which has left out its end of a message with rank {}", peer,
                     most.status.rank),
         "Compare the two ranks' stacks."}};
  }

  JobState state_;
  std::int64_t newest_ns_ = 0, job_ranks_ = 0;
  std::deque<Rank> ranks_;
  std::map<std::uint64_t, Group> groups_;
  std::vector<Wait> untraced_;
  bool has_suspect_ = false;  ///< A rank that may yet come.
  std::vector<Finding> findings_;
};

}  // namespace

Hangs find_hangs(std::span<const Status> ranks, JobState state) {
  return Standstill{ranks, state}.find();
}

}  // namespace fabscope::causes
