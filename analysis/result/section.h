// A result, described once. The text, the JSON, the HTML page and the CSV files all come from this.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "workloads/core/units.h"

namespace fabscope {

struct TimeStatistics {
  Seconds mean, p50, p95, p99, max;
};

/// Unknown, a number, a count, the statistics of times, or a number for each rank.
class Value {
 public:
  using ByRank = std::vector<double>;
  using Held = std::variant<std::monostate, double, std::int64_t, TimeStatistics, ByRank>;

  // NOLINTBEGIN(google-explicit-constructor): a figure is written with its plain value.
  Value(std::nullopt_t /*unknown*/ = std::nullopt) {}
  Value(double number) : held_{number} {}
  Value(Seconds time) : held_{time.count()} {}
  Value(const TimeStatistics& times) : held_{times} {}
  Value(ByRank numbers) : held_{numbers.empty() ? Held{} : Held{std::move(numbers)}} {}
  template <typename T>
  Value(const std::optional<T>& known) : Value{known ? Value(*known) : Value{}} {}
  // NOLINTEND(google-explicit-constructor)

  static Value count(std::int64_t whole) {
    Value value;
    value.held_ = whole;
    return value;
  }

  [[nodiscard]] std::optional<double> number() const {
    if (const auto* whole = std::get_if<std::int64_t>(&held_)) return static_cast<double>(*whole);
    const auto* real = std::get_if<double>(&held_);
    return real ? std::optional{*real} : std::nullopt;
  }
  [[nodiscard]] const TimeStatistics* times() const { return std::get_if<TimeStatistics>(&held_); }
  [[nodiscard]] const ByRank* by_rank() const { return std::get_if<ByRank>(&held_); }
  [[nodiscard]] const Held& held() const { return held_; }

 private:
  Held held_;
};

struct Figure {
  std::string key;  ///< In the JSON. It ends in the unit.
  std::string label;
  std::string unit;  ///< "%" is of a fraction, and "bool" of 0 or 1.
  Value value;
  std::string observation_point = "endpoint";
  bool is_detail = false;  ///< For `--details`, and the page's secondary results.
};

using Figures = std::vector<Figure>;

inline Figure detail(Figure figure) {
  figure.is_detail = true;
  return figure;
}

/// What an analyzer found in one phase, or in one trial of it.
struct Section {
  /// Rows that have the same figures.
  struct Table {
    struct Row {
      std::string key, label;
      Figures figures;
    };
    std::string key;  ///< In the JSON. If it is empty, the rows stand beside the section's figures.
    std::vector<Row> rows{};
  };
  struct Series {
    std::string label, x_label, x_unit, y_unit;
    std::vector<double> x{}, y{};
  };
  struct Flow {
    int from, to;
    Bytes bytes;
    BitRate goodput;
  };

  [[nodiscard]] std::optional<double> figure(std::string_view of_key) const {
    const auto found = std::ranges::find(figures, of_key, &Figure::key);
    return found == figures.end() ? std::nullopt : found->value.number();
  }
  /// Like "incast, 64 KiB".
  [[nodiscard]] std::string title() const {
    return size.count == 0 ? phase : phase + ", " + to_text(size);
  }

  std::string phase, workload;
  Bytes size{0};              ///< Of a trial's messages; else 0.
  bool is_open_loop = false;  ///< Arrivals or a timetable set its length, so it has no Roofline.
  bool is_timed = false;      ///< It ran for a duration, and not for a number of repeats.
  Figures figures{};
  std::vector<Table> tables{};
  std::vector<Series> series{};
  std::vector<Flow> flows{};  ///< The slowest first, and at most 1,024.
  std::vector<std::string> notes{};
  /// The keys of the figures for the verdict, the most telling first. Of times it takes the P99.
  std::vector<std::string> headline{};
  std::string shown_traffic{};  ///< An operation whose bytes from rank to rank are a detail.
  bool is_step = false;         ///< Of a search, whose conclusion follows.
  bool is_trial = false;  ///< It stands for its phase's messages, whose rows are then not shown.
  bool is_measured = true;
  bool is_predicted = false;
  std::string key{};  ///< Its analyzer's, and that of its list in the JSON.
};

struct Flow {
  int from, to;  ///< World ranks.
  std::uint64_t bytes;
};

/// Who sent how much to whom across the fabric, in all measured iterations of one phase,
/// collective and group.
struct TrafficMatrix {
  /// All of a report's together have no more.
  static constexpr std::size_t max_flows = 1 << 24;

  std::string phase, collective, group;
  std::vector<std::uint64_t> sent, received;  ///< By world rank.
  std::vector<Flow> flows;                    ///< Ordered by sender and receiver.
  /// In a plan: what each rank's NIC sends, with what it relays.
  std::vector<std::uint64_t> nic_sent{};
  std::vector<int> group_of{};  ///< By world rank, its group's first member, where that is known.
  bool has_flows = true;        ///< False past `max_flows`.
};

}  // namespace fabscope
