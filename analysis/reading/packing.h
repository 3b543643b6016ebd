// Values as bytes, between processes of one build.
#pragma once

#include <cereal/archives/binary.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <sstream>

#include "analysis/trace/rank_trace.h"

namespace cereal {

/// A plain struct goes as it lies in memory.
template <typename Archive, typename T>
requires std::is_aggregate_v<T> && std::is_trivially_copyable_v<T>
void serialize(Archive& archive, T& value) { archive(binary_data(&value, sizeof value)); }

/// Without `read_transfers`. The rows' texts point into a pool, so they follow by number.
template <typename Archive>
void serialize(Archive& archive, fabscope::trace::RankTrace& trace) {
  using fabscope::trace::Text;
  std::vector<Text*> texts;
  const auto carry = [&]<typename Row>(std::vector<Row>& rows) {
    archive(rows);
    Row::columns([&]<typename Cell>(const char* /*column*/, [[maybe_unused]] Cell Row::*member) {
      if constexpr (std::is_same_v<Cell, Text>) {
        for (Row& row : rows) texts.push_back(&(row.*member));
      }
    });
  };
  [&](auto&... tables) { (carry(tables), ...); }(
      trace.phases, trace.operations, trace.totals, trace.connections, trace.devices, trace.clock,
      trace.queue_pairs, trace.marks, trace.counters, trace.counter_deltas, trace.detail,
      trace.call_counts, trace.operation_windows, trace.connection_windows, trace.counter_windows);
  std::vector<std::string> words;
  std::vector<std::uint32_t> numbers;
  if constexpr (Archive::is_saving::value) {
    std::map<Text, std::uint32_t> known;
    for (const Text* text : texts) {
      numbers.push_back(known.try_emplace(*text, known.size()).first->second);
      if (known.size() > words.size()) words.emplace_back(*text);
    }
  }
  archive(trace.attributes, words, numbers);
  if constexpr (Archive::is_loading::value) {
    std::vector<Text> pooled(words.size());
    std::ranges::transform(words, pooled.begin(), trace.pool);
    for (std::size_t i = 0; i < texts.size(); ++i) *texts[i] = pooled.at(numbers.at(i));
  }
}

}  // namespace cereal

namespace fabscope::reading {

std::string pack(const auto&... values) {
  std::ostringstream bytes;
  cereal::BinaryOutputArchive{bytes}(values...);
  return std::move(bytes).str();
}

void unpack(std::string packed, auto&... values) {
  std::istringstream bytes{std::move(packed)};
  cereal::BinaryInputArchive{bytes}(values...);
}

}  // namespace fabscope::reading
