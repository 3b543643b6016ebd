#include <fmt/format.h>

#include <csignal>
#include <regex>

#include "analysis/watch/watcher.h"
#include "tests/traced/live_job.h"

namespace fabscope::testing {
namespace {

class Watch : public LiveJob {
 protected:
  watch::Window first_with(const std::function<bool(const watch::Window&)>& condition) {
    watch::Watcher watcher{out};
    watch::Window window;
    eventually([&] { return condition(window = watcher.look()); });
    return window;
  }

  void expect_both_to_find(const char* cause, int rank) {
    const auto findings =
        first_with([](const watch::Window& each) { return !each.findings.empty(); }).findings;
    ASSERT_EQ(findings.size(), 1);
    EXPECT_EQ(name_of(findings[0].cause), cause);
    EXPECT_EQ(findings[0].rank, rank);
    std::this_thread::sleep_for(std::chrono::seconds{1});
    for (const bool is_killed : {false, true}) {
      const Json analyzed = analyze()["findings"];
      ASSERT_EQ(analyzed.size(), 1) << analyzed;
      EXPECT_EQ(analyzed[0]["cause"], cause);
      EXPECT_EQ(analyzed[0]["rank"], rank);
      EXPECT_NEAR(analyzed[0]["start_unix_s"], from_ns(*findings[0].start_unix_ns).count(), 1);
      if (is_killed) break;
      for (const Process& each : processes) ::kill(each.pid(), SIGKILL);
      for (Process& each : processes) each.wait();
    }
    EXPECT_EQ(fabscope({"analyze", out, "--fail-on", "finding"}).status, 3);
  }

  /// Rank 1 calls another collective than the others.
  void start_mismatch() {
    start(3, [](EventSource& nccl, int rank) {
      steps(nccl, 5);
      nccl.launch({rank == 1 ? 2U : 1U}, 100, 0);
      stay();
    });
  }
};

TEST_F(Watch, NamesARankThatSkipsACollective) {
  start(3, [](EventSource& nccl, int rank) {
    steps(nccl, 5);
    if (rank != 2) nccl.launch({1}, 100, 0);
    stay();
  });
  expect_both_to_find("hang", 2);
}

TEST_F(Watch, NamesARankThatCallsAnother) {
  start_mismatch();
  expect_both_to_find("mismatch", 1);
}

TEST_F(Watch, NamesARankThatIsStopped) {
  start(3, [](EventSource& nccl, int rank) {
    steps(nccl, 5);
    nccl.launch({1}, 100, 0);
    std::this_thread::sleep_for(std::chrono::seconds{1});
    if (rank == 0) ::raise(SIGSTOP);
    stay();
  });
  expect_both_to_find("hang", 0);
}

TEST_F(Watch, GivesBusbwAndStepTimeAndEndsWithTheJob) {
  start(2, [](EventSource& nccl, int /*rank*/) {
    for (std::uint64_t step = 1; step <= 200; ++step) {
      nccl.launch({100, 300}, 10 * step, 10 * step + 4);
      std::this_thread::sleep_for(std::chrono::milliseconds{20});
    }
  });
  const Finished done = fabscope({"watch", out, "--json"});
  ASSERT_EQ(done.status, 0) << done.err;
  std::vector<Json> windows;
  std::istringstream lines{done.out};
  for (std::string line; std::getline(lines, line);) windows.push_back(Json::parse(line));
  ASSERT_GT(windows.size(), 3);
  EXPECT_EQ(windows.back()["running"], false);
  const Json& busy = windows[2];
  EXPECT_EQ(busy["reporting"], 2);
  EXPECT_THAT(busy["findings"], IsEmpty());
  // 400 MB in 4 ms. A window can end between a launch's two operations.
  EXPECT_NEAR(busy["collectives"].at(0)["busbw_gbytes_per_s"], 100, 5);
  EXPECT_EQ(fabscope({"watch", scratch.path() / "absent"}).status, 2);
}

TEST(Prometheus, KeepsTextAsTextAndItsSeriesFew) {
  watch::Window window;
  const auto series = [&](int nics) {
    window.nics.resize(nics);
    return std::ranges::count(to_prometheus(window, ""), '\n');
  };
  EXPECT_EQ(series(2), series(2000));
  EXPECT_THAT(to_prometheus(window, "a\"} 1\\"),
              HasSubstr(R"(fabscope_running{run="a\"} 1\\"} 0)"));
}

/// The port that a server on port 0 has logged.
std::string address_of(const Process& server) {
  std::smatch match;
  std::string log;
  eventually([&] {
    return std::regex_search(log = server.err_so_far(), match,
                             std::regex{R"(Listening on" address=(127\S+))"});
  });
  return match[1];
}

TEST_F(Watch, MakesPrometheusFireTheHangAlert) {
  if (!find_program("prometheus") || !find_program("prometheus-node-exporter"))
    GTEST_SKIP() << lacking("prometheus",
                            "Prometheus is not installed. Run launch/setup prometheus.");
  start_mismatch();
  const Process watch{
      {program("fabscope"), "watch", out, "--prometheus", scratch.path() / "job.prom"}};
  const Process exporter{{"prometheus-node-exporter", "--web.listen-address=127.0.0.1:0",
                          "--collector.disable-defaults", "--collector.textfile",
                          "--collector.textfile.directory=" + scratch.path().string()}};
  const std::string settings =
      write_file(scratch, "prometheus.yml",
                 fmt::format(R"(global: {{scrape_interval: 1s, evaluation_interval: 1s}}
rule_files: ["{}/launch/examples/prometheus/alerts.yml"]
scrape_configs: [{{job_name: node, static_configs: [{{targets: ["{}"]}}]}}]
)",
                             FABSCOPE_SOURCE_DIR, address_of(exporter)));
  const Process server{{"prometheus", "--web.listen-address=127.0.0.1:0",
                        "--config.file=" + settings,
                        "--storage.tsdb.path=" + (scratch.path() / "data").string()}};
  const auto query = [&, url = "http://" + address_of(server)](const char* text) {
    return run({"env", "no_proxy=*", "promtool", "query", "instant", url, text}).out;
  };
  std::string alerts;
  eventually([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds{500});
    return (alerts = query("ALERTS")).find("firing") != std::string::npos;
  });
  EXPECT_THAT(alerts, AllOf(HasSubstr("FabscopeJobHangs"), HasSubstr(R"(cause="mismatch")")));
  EXPECT_THAT(query("fabscope_finding_rank"), HasSubstr("=> 1 @"));
}

}  // namespace
}  // namespace fabscope::testing
