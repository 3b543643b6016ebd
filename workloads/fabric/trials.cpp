#include "workloads/fabric/trials.h"

#include <fmt/format.h>

#include <list>
#include <nlohmann/json.hpp>
#include <set>

#include "workloads/fabric/load_member.h"
#include "workloads/input/text.h"

namespace fabscope::fabric {
namespace {

using namespace std::chrono_literals;

/// A flow waits one round trip between windows, so a window lasts far longer than that.
constexpr Seconds window_time = 5ms;
constexpr Bytes largest_window{64 << 20};
constexpr Bytes window_at_unknown_rate{16 << 20};
constexpr std::int64_t max_messages = 256;

/// Loads that share a rank need communicators of their own to overlap.
std::list<LoadMember> open_parts(Rank& rank, const Loads& loads) {
  std::vector<int> loads_on(rank.world().size);
  for (const Load& load : loads) {
    for (const int member : load.members) ++loads_on[member];
  }
  const bool are_apart = std::ranges::max(loads_on) == 1;
  std::list<LoadMember> parts;
  std::map<std::pair<std::string_view, std::vector<int>>, int> copies;
  for (int number = 0; number < std::ssize(loads); ++number) {
    const Load& load = loads[number];
    if (std::ranges::count(load.members, rank.world().index) == 0) continue;
    std::string name{load.label};
    if (const int copy = ++copies[{load.label, load.members}]; copy > 1)
      name += fmt::format(" {}", copy);
    const bool takes_world = are_apart && (load.kind != Load::Kind::collectives ||
                                           std::ssize(load.members) == rank.world().size);
    const Group group = takes_world ? rank.world() : rank.group(name, load.members);
    parts.emplace_back(rank, load, number, group,
                       rank.stream(fmt::format("lane {}", parts.size())));
  }
  return parts;
}

Task drive(Rank& rank, std::list<LoadMember>& parts, const std::string& phase, PhaseKind kind,
           const Length& length) {
  const Seconds start = rank.now();
  for (LoadMember& part : parts) part.begin(phase, kind, start, length);
  for (bool is_done = false; !is_done;) {
    while (const auto note = rank.take_note()) {
      std::ranges::find(parts, note->values.at(0), &LoadMember::number)->take(*note);
    }
    Wake wake{.on_note = true};
    is_done = true;
    for (LoadMember& part : parts) is_done &= part.advance(wake);
    if (is_done) break;
    const auto done = static_cast<std::int64_t>((rank.now() - start).count());
    const auto total = static_cast<std::int64_t>(length.duration.value_or(0s).count());
    if (kind == PhaseKind::measured && done > 1 && done < total)
      rank.show_progress(phase, done, total, "s");
    const Rank::Wait woken = rank.wait(std::move(wake));
    co_await woken;
  }
}

}  // namespace

std::vector<Bytes> read_message_sizes(const Options& options, const Option<Bytes>& size) {
  std::vector<Bytes> sizes = read_size_sweep(options, size);
  if (sizes.front().count > 0) return sizes;
  options.reject(option::minbytes, "a message has at least 1 byte.");
}

FabricWorkload::FabricWorkload(const WorkloadInput& input, const Length& usual)
    : workload_{input.workload},
      name_{input.name},
      cluster_{input.cluster},
      length_{input.options.given(option::duration), input.options.given(option::repeats)},
      line_rate_{input.options.given(option::line_rate)},
      warmup_{input.options.given(option::warmup_time)},
      checks_{input.options[option::check_once] == 1} {
  if (input.ranks < 2) throw InputError{workload_ + " needs at least 2 ranks. Raise --np."};
  if (!length_.duration && !length_.repeats) length_ = usual;
  if (!warmup_.duration) warmup_.repeats = input.options[option::warmup_iters];
}

std::optional<BitRate> FabricWorkload::read_load(const Options& options,
                                                 const Option<BitRate>& key) const {
  return options.get(key.name, [&](const std::string& text) {
    if (!trim(text).ends_with('%')) return key.parse(text);
    const double share = parse_real(text, 0, 10);
    if (share == 0) throw InputError{"a load is above 0%. Leave this out for none."};
    if (line_rate_) return BitRate{share * line_rate_->bits_per_s};
    throw InputError{"a share needs --line-rate. Give that, or a rate such as 200G."};
  });
}

Loads FabricWorkload::flows(const Pairs& pairs, Bytes size, std::optional<BitRate> offered,
                            std::string_view label) const {
  std::vector<int> received(cluster_.ranks());
  for (const auto& pair : pairs) ++received[pair.second];
  auto bytes = static_cast<double>(window_at_unknown_rate.count) / std::ranges::max(received);
  if (offered || line_rate_) {
    const double bits_per_s =
        offered ? offered->bits_per_s : line_rate_->bits_per_s / std::ranges::max(received);
    bytes =
        std::min(window_time.count() * bits_per_s / 8, static_cast<double>(largest_window.count));
  }
  Load flow{Load::Kind::flow, label, {}, size};
  flow.window = window_.value_or(std::clamp<std::int64_t>(
      static_cast<std::int64_t>(bytes / static_cast<double>(size.count)), 1, max_messages));
  if (offered) flow.period = flow.bytes() / *offered;
  Loads loads(pairs.size(), flow);
  for (std::size_t i = 0; i < pairs.size(); ++i)
    loads[i].members = {pairs[i].first, pairs[i].second};
  return loads;
}

void FabricWorkload::size_up(const Loads& loads) {
  std::vector<std::uint64_t> bytes(cluster_.ranks());
  std::set<int> receivers;
  for (const Load& load : loads) {
    has_collectives_ |= load.kind == Load::Kind::collectives;
    if (load.kind == Load::Kind::flow) receivers.insert(load.members.back());
    if (load.kind == Load::Kind::collectives)
      receivers.insert(load.members.begin(), load.members.end());
    for (const int member : load.members) bytes[member] += load.memory().count;
  }
  busy_links_ = std::max(busy_links_, receivers.size());
  memory_.count = std::max(memory_.count, std::ranges::max(bytes));
  const Seconds on_the_wire = line_rate_ ? Bytes{std::ranges::max(bytes)} / *line_rate_ : 0s;
  longest_repeat_ = std::max({longest_repeat_, on_the_wire, loads.front().period});
}

Task FabricWorkload::run_trial(Rank& rank, const std::string& phase, const Loads& loads,
                               Verdict* verdict) const {
  if (rank.is_outline() && length_.duration) {
    throw InputError{
        fmt::format("a plan cannot tell how much {} sends in a given time. Run it, or where it can "
                    "do without --duration, give -n.",
                    workload_)};
  }
  const bool checks = checks_ && rank.has_data();
  std::list<LoadMember> parts = open_parts(rank, loads);
  const auto each = [&](const char* name, PhaseKind kind, const auto& act) {
    const Phase scope = rank.phase(name, 0, kind);
    std::ranges::for_each(parts, act);
  };
  each("setup", PhaseKind::setup, [&](LoadMember& part) { part.set_up(checks); });
  co_await rank.wait_for_all();
  if (!rank.is_outline()) co_await drive(rank, parts, phase, PhaseKind::warmup, warmup_);
  if (checks) each("setup", PhaseKind::setup, [](LoadMember& part) { part.spoil_outputs(); });

  co_await rank.barrier();
  const std::int64_t losses = rank.losses().value_or(0);
  co_await drive(rank, parts, phase, PhaseKind::measured, length_);
  co_await rank.barrier();
  if (verdict) {
    *verdict = {.losses = rank.losses().value_or(losses) - losses};
    for (const LoadMember& part : parts)
      verdict->backlog = std::max(verdict->backlog, part.backlog());
  }
  if (checks) each("check", PhaseKind::check, [](LoadMember& part) { part.check(); });
  co_await rank.wait_for_all();
}

/// Roughly. A timed load goes on for the repeats that it has enqueued.
Seconds FabricWorkload::total_time() const {
  const Seconds measured = length_.duration
                               ? *length_.duration + LoadMember::repeats_ahead * longest_repeat_
                               : *length_.repeats * longest_repeat_;
  const Seconds warmup = warmup_.duration ? *warmup_.duration : *warmup_.repeats * longest_repeat_;
  return trials() * (warmup + measured);
}

std::optional<Workload::Timetable> FabricWorkload::timetable() const {
  if (!length_.duration && !warmup_.duration) return std::nullopt;
  return Timetable{total_time(), static_cast<double>(busy_links_)};
}

nlohmann::ordered_json FabricWorkload::describe() const {
  nlohmann::ordered_json settings{
      {"phase", name_}, {"workload", workload_}, {setting::tests_fabric, true}};
  if (length_.duration) settings[setting::duration_s] = length_.duration->count();
  if (length_.repeats) settings["iterations"] = *length_.repeats;
  if (warmup_.duration) settings["warmup_s"] = warmup_.duration->count();
  if (warmup_.repeats) settings["warmup_iterations"] = *warmup_.repeats;
  settings["timetable_s"] = total_time().count();
  add_settings(settings);
  return settings;
}

}  // namespace fabscope::fabric
