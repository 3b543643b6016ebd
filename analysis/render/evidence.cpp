#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/render/findings.h"
#include "analysis/render/format.h"

namespace fabscope {
namespace {

/// A key's ending gives its unit.
const std::map<std::string_view, const char*> sentences{
    {"slow_flows", "The slow flows are from rank {}."},
    {"port_fraction", "While their data was under way, their ports carried {} of what they can."},
    {"victim_flows", "It also held up flows that do not cross it: {}."},
    {"retransmissions", "Their senders' retransmissions: {}."},
    {"timeouts", "Timeouts, each of which stalls a connection: {}."},
    {"cnps", "Congestion notifications: {}."},
    {"senders_held_s", "Pauses or a lack of credit stopped their senders for {} in all."},
    {"held_switch_s", "The NIC stopped its switch from sending for {}."},
    {"queue_bytes", "The switch's queue before it reached {}."},
    {"backlog_s", "It had a queue for {}, far longer than its bytes take at its full rate."},
    {"link_downs", "Times that it went down: {}."},
    {"receive_errors", "Packets that were damaged or dropped on it: {}."},
    {"negotiated_bits_per_s", "The port reports a speed of {}."},
    {"mtu", "Its MTU is {}."},
    {"usual_mtu", "Most ports have {}."},
    {"other_traffic_fraction",
     "Its counters show bytes that are not the job's, for {} of its rate."},
    {"share_of_other_uplinks_fraction",
     "It had a queue, and carried {} of what the switch's other uplinks did."},
    {"marked_fraction", "Of all packets, {} arrived with a congestion mark."},
    {"switch_drops", "Packets that the switches dropped: {}."},
    {"most_drops_at", "Most were at {}."},
    {"watchdog_trips", "Times that a switch's PFC watchdog fired: {}."},
    {"mmr", "The busiest path had {} times the mean load."},
    {"stalls", "Times that the recorder's own thread could not run: {}."},
    {"stalled_s", "That lasted {} in all."},
    {"stolen_s", "A hypervisor stopped a CPU for {}."},
    {"compute_overruns", "Times that its compute overran: {}."},
    {"late_starts", "Times that it started an operation late: {}."},
    {"typical_delay_s", "The typical delay was {}."},
    {"delay_s", "They add up to {}."},
    {"awaited_cts_s", "Sends to it waited {} for a clear-to-send, with nothing under way."},
    {"unread_s", "Data that had arrived lay unnoticed for {}."},
    {"median_rank_s", "The median rank has {}."}};

std::string value_of(const Evidence& evidence) {
  if (const auto* text = std::get_if<std::string>(&evidence.value)) return *text;
  const double value = std::get<double>(evidence.value);
  if (evidence.key.ends_with("_bits_per_s")) return to_text(BitRate{value});
  if (evidence.key.ends_with("_s")) return to_text(Seconds{value});
  if (evidence.key.ends_with("_bytes")) return to_text(Bytes{static_cast<std::uint64_t>(value)});
  if (evidence.key.ends_with("_fraction")) return percent(value);
  return fmt::format("{:.{}f}", value, value == std::floor(value) ? 0 : 2);
}

}  // namespace

std::string evidence_of(const Finding& finding) {
  std::vector<std::string> all;
  all.reserve(finding.data.size());
  for (const Evidence& each : finding.data)
    all.push_back(fmt::format(fmt::runtime(sentences.at(each.key)), value_of(each)));
  // What was added to measurements begins with a space.
  return fmt::format("{}{}", fmt::join(all, " "), finding.evidence);
}

std::vector<std::string> alternatives_of(const Finding& finding) {
  std::vector<std::string> all;
  for (auto other = finding.alternatives.begin(); other != finding.alternatives.end(); ++other) {
    const bool shares_run =
        other + 1 != finding.alternatives.end() && other[1].deciding_run == other->deciding_run;
    all.push_back(fmt::format("{}: {}.{}", name_of(other->cause), other->what,
                              shares_run ? "" : " " + other->deciding_run));
  }
  return all;
}

}  // namespace fabscope
