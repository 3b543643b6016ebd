#include "analysis/importers/switches/counter_names.h"

#include <algorithm>
#include <cctype>

namespace fabscope {
namespace {

using Words = std::initializer_list<std::string_view>;

/// Of snake_case, kebab-case and CamelCase alike, in lower case and without digits.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words{""};
  const auto is_lower = [&](std::size_t at) {
    return at < name.size() && std::islower(static_cast<unsigned char>(name[at]));
  };
  for (std::size_t at = 0; at < name.size(); ++at) {
    const auto letter = static_cast<unsigned char>(name[at]);
    const bool starts_word = std::isupper(letter) && (is_lower(at - 1) || is_lower(at + 1));
    if ((starts_word || !std::isalpha(letter)) && !words.back().empty()) words.emplace_back();
    if (std::isalpha(letter)) words.back() += static_cast<char>(std::tolower(letter));
  }
  return words;
}

bool is_among(std::string_view word, Words words) { return std::ranges::count(words, word) > 0; }

}  // namespace

std::string_view direction_named(std::string_view word) {
  if (is_among(word,
               {"rx", "in", "ingress", "input", "inbound", "receive", "received", "recv", "rcv"})) {
    return "rx";
  }
  const bool is_tx = is_among(word, {"tx", "out", "egress", "output", "outbound", "transmit",
                                     "transmitted", "sent", "send", "xmit"});
  return is_tx ? "tx" : "";
}

CounterName interpret_counter_name(std::string_view name) {
  const std::vector<std::string> words = words_of(name);
  const auto has = [&](Words wanted) {
    return std::ranges::any_of(words, [&](const std::string& word) {
      return is_among(word, wanted) ||
             (word.ends_with('s') && is_among(word.substr(0, word.size() - 1), wanted));
    });
  };
  CounterName result;
  for (const std::string& word : words) {
    if (result.direction.empty()) result.direction = direction_named(word);
  }
  const bool is_level = has({"depth", "occupancy", "watermark", "qlen", "qdepth", "backlog"}) ||
                        (has({"buffer", "queue", "headroom"}) &&
                         has({"len", "length", "size", "usage", "used", "max", "peak", "util",
                              "utilization", "current", "curr"}));
  using enum SwitchQuantity;
  if (has({"drop", "dropped", "discard", "discarded"})) {
    result.quantity = drops;
  } else if (is_level) {
    result.quantity = queue;
  } else if (has({"pause", "paused", "pfc", "xoff"}) && !has({"watchdog", "wd", "xon"})) {
    result.quantity = has({"duration", "time", "us", "ms", "ns", "usec", "second", "quanta"})
                          ? pause_time
                          : pauses;
  } else if (has({"error", "err", "crc", "fcs", "uncorrectable", "failure", "overrun", "overflow",
                  "underrun"})) {
    result.quantity = errors;
  } else if (has({"ecn", "marked", "mark"})) {
    result.quantity = ecn_marks;
  }

  const bool is_reading = has({"rate", "bps", "kbps", "mbps", "gbps", "pps", "per", "percent",
                               "pct", "ratio", "util", "utilization", "status", "state"});
  const bool is_buffer = result.quantity == other && has({"buffer", "headroom"});
  if (has({"delta", "increase"})) {
    result.kind = CounterKind::delta;
  } else if (result.quantity == queue || is_buffer || is_reading) {
    result.kind = CounterKind::gauge;
  } else if (result.quantity != other ||
             has({"byte", "octet", "packet", "pkt", "frame", "total"})) {
    result.kind = CounterKind::cumulative;
  }
  if (is_buffer) result.quantity = queue;
  result.is_watermark = has({"watermark", "max", "peak", "high"});
  return result;
}

}  // namespace fabscope
