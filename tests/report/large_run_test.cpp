// The report on runs that only a model of a cluster can make.
#include <numeric>

#include "analysis/render/html/sections.h"
#include "analysis/render/html/trace_charts.h"
#include "tests/diagnosis/synthetic_run.h"
#include "tests/support/expect.h"

namespace fabscope::testing {
namespace {

/// With the ports' bytes and pauses read 300 times, at rates that never repeat.
trace::RankTrace with_readings(trace::RankTrace trace, int rank) {
  const std::int64_t first_ns = trace.counters.front().time_ns;
  trace.counters.clear();
  for (std::uint64_t i = 0; i < 300; ++i) {
    const auto time_ns = first_ns + static_cast<std::int64_t>(i) * 20'000'000;
    for (const char* name : {"tx_bytes", "rx_bytes"})
      trace.counters.push_back({name, 0, time_ns, i * 900'000'000 + (i * i * rank) % 9973 * 9000});
    trace.counters.push_back({"pfc_rx_pauses_prio3", 0, time_ns, i * i * (rank % 7)});
  }
  return trace;
}

html::Document document_of(const SyntheticRun& run) {
  html::Subjects subjects{{{"synthetic", run.report()}}, {}};
  std::vector<int> ranks(run.ranks);
  std::iota(ranks.begin(), ranks.end(), 0);
  subjects.runs[0].charts = html::chart_traces(subjects.runs[0].report, ranks, [&](int rank) {
    return with_readings(run.trace_of(rank), rank);
  });
  return html::compose(subjects);
}

html::Chart chart_in(const html::Document& document, html::Part part, const std::string& name) {
  for (const html::Block& block : document.blocks(part)) {
    const auto* chart = std::get_if<html::Chart>(&block);
    if (chart && chart->name == name) return *chart;
  }
  throw std::runtime_error{"there is no chart " + name};
}

/// FABSCOPE_KEEP_PAGE names a file for it, to look at.
std::size_t page_bytes(const html::Document& document) {
  const std::string page = to_page(document);
  if (const char* path = std::getenv("FABSCOPE_KEEP_PAGE")) std::ofstream{path} << page;
  return page.size();
}

TEST(LargeReport, ShowsTheOneSlowLinkAmong1024Ranks) {
  SyntheticRun run = SyntheticRun::ring(1024).slow_down(777, -1, 0.5);
  run.pieces = 4;
  const html::Document document = document_of(run);
  EXPECT_LT(page_bytes(document), 5U << 20);
  EXPECT_THAT(document.verdict.headline, HasSubstr("rank 77"));

  const html::Chart timeline = chart_in(document, html::Part::secondary, "timeline");
  EXPECT_LE(timeline.y.ticks.size(), 16U);
  EXPECT_THAT(timeline.y.ticks, Contains(::testing::Field(&html::Tick::name, HasSubstr("► 77"))));
  // Each rank sent 500 MB in each of 10 iterations.
  const html::Series cells = chart_in(document, html::Part::secondary, "traffic").series.at(0);
  EXPECT_EQ(std::accumulate(cells.z.begin(), cells.z.end(), 0.0), 1024 * 10 * 500e6);
  EXPECT_EQ(cells.z.size(), 2U * 64);  // A ring in blocks of 16: the diagonal, and the next to it.
  const html::Chart sent = chart_in(document, html::Part::health, "counters");
  EXPECT_EQ(sent.line_rate, 400e9);
  ASSERT_EQ(sent.series.size(), 4U);  // Highest, median, lowest, and the suspect.
  // 900 MB in 20 ms.
  EXPECT_THAT(sent.series[1].y, Each(::testing::DoubleNear(360e9, 20e9)));
}

TEST(LargeReport, DrawsAStragglersDelayAsAStepOfTheWaterfall) {
  SyntheticRun run = SyntheticRun::ring(8);
  run.overruns_ns[3] = 4'000'000;
  const html::Chart chart = chart_in(document_of(run), html::Part::primary, "waterfall");
  std::map<std::string, double> steps;
  for (const html::Series& series : chart.series) {
    for (std::size_t i = 0; i < series.x.size(); ++i)
      steps[chart.y.ticks.at(static_cast<std::size_t>(series.y[i])).name] =
          series.z[i] - series.x[i];
  }
  EXPECT_NEAR(steps.at("late arrival"), 10 * 0.004, 1e-4);
  const double whole = steps.extract("JCT less the Roofline").mapped();
  // Each of 10 iterations has a Roofline of 5 ms of compute and 1.75 x 10 ms on the wire.
  const double each_s = 0.005 + 0.004 + SyntheticRun::wire_s * (1 + SyntheticRun::headers);
  EXPECT_NEAR(whole, 10 * (each_s - 0.005 - 1.75 * SyntheticRun::wire_s), 1e-6);
  double sum = 0;
  for (const auto& step : steps) sum += step.second;
  EXPECT_NEAR(sum, whole, 1e-8);
}

TEST(LargeReport, PutsTheStepsOfASearchSideBySide) {
  Report report;
  for (int step = 1; step <= 7; ++step) {
    Section& result = report.sections.emplace_back();
    result.phase = result.workload = "load-search";
    result.is_step = true;
    result.figures.push_back({"offered_bits_per_s", "Offered", "bit/s", step * 100e6});
  }
  html::Document document;
  html::add_sections(document, report);
  std::vector<std::vector<std::string>> rows;
  for (const html::Block& block : document.blocks(html::Part::secondary)) {
    if (const auto* titled = std::get_if<TitledTable>(&block)) rows.push_back(titled->table.row(0));
  }
  ASSERT_EQ(rows.size(), 2U);
  EXPECT_EQ(rows[0].size(), 1U + 5);
  EXPECT_THAT(rows[1], ElementsAre("Offered", "600 Mbit/s", "700 Mbit/s"));
}

// The heat map has blocks of 16 ranks, and one rank of each sends to all other blocks.
TEST(LargeReport, StaysSmallWhenItIsFullest) {
  SyntheticRun run = SyntheticRun::ring(1024);
  for (int from = 0; from < run.ranks; from += 16) {
    for (int block = 1; block < 64; ++block)
      run.flows.push_back({from, (from + 16 * block) % 1024, 0.001 * block});
  }
  run.pieces = 1;
  run.iterations = 2;
  const html::Document document = document_of(run.slow_down(777, -1, 0.5));
  EXPECT_EQ(chart_in(document, html::Part::secondary, "traffic").series.at(0).z.size(), 64U * 64);
  EXPECT_LT(page_bytes(document), 5U << 20);
}

}  // namespace
}  // namespace fabscope::testing
