// Values as bytes, between processes of one build. A type is either copied as it lies in memory, or
// lists its members in `fields`.
#pragma once

#include <cstring>
#include <stdexcept>

#include "analysis/trace/rank_trace.h"

namespace fabscope::reading {

/// Walks a value, alike for packing and unpacking. `Way` moves `bytes` and a `text`.
template <typename Way>
class Walk {
 public:
  template <typename... Values>
  void operator()(Values&... values) {
    (carry(values), ...);
  }

 private:
  Way& way() { return static_cast<Way&>(*this); }

  template <typename T>
  void carry(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      way().bytes(&value, sizeof value);
    } else if constexpr (requires { value.data(); }) {
      carry_sequence(value);
    } else {
      value.fields(*this);
    }
  }

  template <typename Sequence>
  void carry_sequence(Sequence& values) {
    using T = typename Sequence::value_type;
    std::size_t count = values.size();
    carry(count);
    values.resize(count);
    if constexpr (!std::is_trivially_copyable_v<T>) {
      for (T& value : values) carry(value);
    } else if (count > 0) {
      way().bytes(values.data(), count * sizeof(T));
    }
    if constexpr (requires { T::table; }) {
      T::columns([&]<typename Cell>(const char* /*column*/, [[maybe_unused]] Cell T::*member) {
        if constexpr (std::is_same_v<Cell, trace::Text>) {
          for (T& row : values) way().text(row.*member);
        }
      });
    }
  }

  template <typename T>
  void carry_attributes(std::map<std::string, trace::Attribute>& attributes) {
    std::vector<std::string> names;
    std::vector<T> values;
    for (const auto& [name, attribute] : attributes) {
      if (!std::holds_alternative<T>(attribute)) continue;
      names.push_back(name);
      values.push_back(std::get<T>(attribute));
    }
    (*this)(names, values);
    for (std::size_t i = 0; i < names.size(); ++i) attributes.try_emplace(names[i], values[i]);
  }

  /// Without `read_transfers`.
  void carry(trace::RankTrace& trace) {
    carry_attributes<std::int64_t>(trace.attributes);
    carry_attributes<double>(trace.attributes);
    carry_attributes<std::string>(trace.attributes);
    way().pool = trace.pool;
    (*this)(trace.phases, trace.operations, trace.totals, trace.connections, trace.devices,
            trace.clock, trace.queue_pairs, trace.marks, trace.counters, trace.counter_deltas);
  }
};

struct Packer : Walk<Packer> {
  void bytes(const void* data, std::size_t size) {
    packed.append(static_cast<const char*>(data), size);
  }
  /// As its number, which the first time is followed by the text.
  void text(trace::Text text) {
    const auto [entry, is_new] = numbers.try_emplace(text, numbers.size());
    (*this)(entry->second);
    if (!is_new) return;
    std::string copy{text};
    (*this)(copy);
  }

  std::string packed;
  trace::TextPool pool;
  std::map<trace::Text, std::uint32_t> numbers;
};

struct Unpacker : Walk<Unpacker> {
  explicit Unpacker(std::string_view packed) : rest{packed} {}

  void bytes(void* data, std::size_t size) {
    if (size > rest.size()) throw std::logic_error{"a message between processes is cut short"};
    std::memcpy(data, rest.data(), size);
    rest.remove_prefix(size);
  }
  void text(trace::Text& text) {
    std::uint32_t number = 0;
    (*this)(number);
    if (number == texts.size()) {
      std::string copy;
      (*this)(copy);
      texts.push_back(pool(copy));
    }
    text = texts.at(number);
  }

  std::string_view rest;
  trace::TextPool pool;
  std::vector<trace::Text> texts;
};

template <typename... Values>
std::string pack(Values&... values) {
  Packer packer;
  packer(values...);
  return std::move(packer.packed);
}

}  // namespace fabscope::reading
