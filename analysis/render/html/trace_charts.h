// The charts that are drawn from the ranks' traces, which are read one at a time.
#pragma once

#include "analysis/render/html/run.h"
#include "analysis/trace/rank_trace.h"

namespace fabscope::html {

/// `report` is of the same traces.
TraceCharts chart_traces(const Report& report, const std::vector<int>& ranks,
                         const std::function<trace::RankTrace(int rank)>& load);

/// A rank's trace, and how its times are put on the charts' axis.
struct RankView {
  [[nodiscard]] double seconds(std::int64_t time_ns) const {
    return from_ns(time_ns + offset_ns).count();
  }

  int rank;
  const trace::RankTrace& trace;
  std::int64_t offset_ns;
  bool is_suspect;  ///< One of the first findings names it.
};

inline Axis run_time_axis() { return {"Time since the run began", "s"}; }

class TimelineChart {
 public:
  static constexpr std::size_t max_shown_ranks = 16;

  void add_rank(const RankView& view, bool is_traced);
  Chart finish(int of_ranks);

 private:
  struct Span {
    std::size_t series;
    double from, to;
  };
  struct Track {
    double row;
    std::vector<Span> spans{};
  };

  void add(Track& track, std::string_view label, Series::Style style, double from, double to);
  [[nodiscard]] std::vector<Span> coarsened(const std::vector<Span>& spans) const;

  Chart chart_{"timeline", Chart::Kind::timeline, "Phase timeline", run_time_axis(), {"Rank"}};
  std::vector<Track> tracks_;
  std::size_t colours_ = 0;
  double first_ = 0, last_ = 0;
};

/// Of the time that an operation took on one rank.
class TimeDistribution {
 public:
  explicit TimeDistribution(const Report& report);

  void add_rank(const trace::RankTrace& trace);
  [[nodiscard]] Chart finish() const;

 private:
  struct Sketch {
    std::string label;
    std::map<int, std::int64_t> bins{};
    std::int64_t count = 0;
    double total_ns = 0;
  };
  /// By phase, collective and group, and then by size.
  std::map<std::tuple<std::string, std::string, std::string>, std::map<std::int64_t, Sketch>,
           std::less<>>
      sketches_;
};

class CounterCharts {
 public:
  void add_rank(const RankView& view);
  [[nodiscard]] std::vector<Chart> finish(const Setup& setup) const;

 private:
  /// Each y is the rate from its x until the next.
  struct PortRates {
    Series rates;
    bool is_suspect;
    double rise = 0;
  };

  [[nodiscard]] Chart chart_of(const std::string& counter) const;

  std::set<std::tuple<std::string, std::string, std::string, int>> ports_;
  std::map<std::string, std::vector<PortRates>> counters_;
  std::set<std::string> observation_points_;
};

}  // namespace fabscope::html
