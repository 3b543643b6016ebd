#include "analysis/render/html/suite_file.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "analysis/render/format.h"
#include "workloads/input/input_error.h"
#include "workloads/input/text.h"
#include "workloads/input/text_file.h"

namespace fabscope::html {
namespace {

using Stored = nlohmann::json;
using Words = std::vector<std::string>;

constexpr std::size_t max_stored_mib = 256;

/// Null if it is absent, which a loop takes for an empty list.
const Stored& member(const Stored& object, const std::string& key) {
  static const Stored none;
  const auto found = object.find(key);
  return found == object.end() ? none : *found;
}

template <typename T>
std::optional<T> maybe(const Stored& object, const std::string& key) {
  const Stored& value = member(object, key);
  return value.is_null() ? std::nullopt : std::optional{value.get<T>()};
}

std::string text_at(const Stored& object, const std::string& key) {
  const Stored& value = member(object, key);
  return value.is_primitive() && !value.is_string() ? (value.is_null() ? "" : value.dump())
                                                    : value.get<std::string>();
}

Words words_at(const Stored& object, const std::string& key) {
  return maybe<Words>(object, key).value_or(Words{});
}

bool is_true(const Stored& object, const std::string& key) { return member(object, key) == true; }

std::optional<BitRate> rate_at(const Stored& object, const std::string& key) {
  const auto rate = maybe<double>(object, key);
  return rate > 0 ? std::optional{BitRate{*rate}} : std::nullopt;
}

Cause cause_at(const Stored& object) {
  const std::string name = text_at(object, "cause");
  if (const auto cause = find_cause(name)) return *cause;
  throw InputError{fmt::format("this release knows no cause '{}'", name)};
}

Finding finding_of(const Stored& stored) {
  Finding finding{.cause = cause_at(stored),
                  .rank = maybe<int>(stored, "rank"),
                  .peer = maybe<int>(stored, "peer"),
                  .ranks = maybe<std::vector<int>>(stored, "ranks").value_or(std::vector<int>{}),
                  .host = text_at(stored, "host"),
                  .device = text_at(stored, "device"),
                  .port = maybe<int>(stored, "port"),
                  .link = words_at(stored, "link"),
                  .direction = text_at(stored, "direction"),
                  .lost = Seconds{stored.at("lost_s").get<double>()},
                  .phases = words_at(stored, "phases"),
                  .summary = text_at(stored, "summary"),
                  .evidence = text_at(stored, "evidence"),
                  .observation_point = text_at(stored, "observation_point"),
                  .next_check = text_at(stored, "next_check")};
  if (const Stored& other = member(stored, "alternative"); !other.is_null()) {
    finding.alternatives = {{cause_at(other), maybe<int>(other, "rank"), text_at(other, "what"),
                             text_at(other, "deciding_run")}};
  }
  return finding;
}

/// Without what differs between a suite's runs.
Setup setup_of(const Stored& stored) {
  Setup setup;
  setup.ranks = maybe<int>(stored, "ranks").value_or(0);
  setup.hosts = maybe<int>(stored, "hosts").value_or(0);
  for (const auto& [key, text] : {std::pair{"backend", &Setup::backend},
                                  {"transport", &Setup::transport},
                                  {"library", &Setup::library},
                                  {"library_version", &Setup::library_version},
                                  {"timestamp_source", &Setup::timestamp_source},
                                  {"wrapped_plugin", &Setup::wrapped_plugin},
                                  {"tcp_congestion", &Setup::tcp_congestion},
                                  {"gpu", &Setup::gpu},
                                  {"gpudirect", &Setup::gpudirect},
                                  {"line_rate_source", &Setup::line_rate_source}}) {
    setup.*text = text_at(stored, key);
  }
  setup.line_rate = rate_at(stored, "line_rate_bits_per_s");
  setup.socket_timestamps = is_true(stored, "socket_timestamps");
  if (const auto burst = maybe<std::uint64_t>(stored, "lab_burst_bytes"))
    setup.lab_burst = {*burst};
  for (const Stored& each : member(stored, "traffic_classes"))
    setup.traffic_classes.insert(each.get<int>());
  for (const Stored& nic : member(stored, "nics")) {
    setup.nics.push_back({text_at(nic, "host"), text_at(nic, "device"), text_at(nic, "driver"),
                          text_at(nic, "firmware"), maybe<int>(nic, "port").value_or(-1),
                          maybe<int>(nic, "mtu_bytes").value_or(-1),
                          rate_at(nic, "port_rate_bits_per_s"), text_at(nic, "model"),
                          text_at(nic, "link"), maybe<int>(nic, "bonded_ports").value_or(0),
                          maybe<std::vector<int>>(nic, "ranks").value_or(std::vector<int>{})});
  }
  return setup;
}

Suite::Case case_of(const Stored& stored, const Suite::Test& test) {
  Suite::Case each{
      {}, maybe<double>(stored, "x"), text_at(stored, "status"), text_at(stored, "reason")};
  for (const std::string& name : test.parameters)
    each.values.push_back(text_at(member(stored, "parameters"), name));
  for (const Suite::Metric& metric : test.metrics) {
    const Stored& summary = member(member(stored, "metrics"), metric.key);
    auto& kept = each.metrics.emplace_back();
    if (const auto mean = maybe<double>(summary, "mean")) {
      kept = {*mean, maybe<double>(summary, "cv"), maybe<double>(summary, "ci95"),
              summary.at("trials").get<std::int64_t>(), maybe<double>(summary, "pooled")};
    }
  }
  each.attempted = maybe<std::int64_t>(stored, "trials_attempted");
  for (const Stored& run : member(stored, "excluded"))
    each.excluded.push_back(text_at(run, "run") + ": " + text_at(run, "reason"));
  for (const Stored& finding : member(stored, "findings")) {
    each.findings.push_back(finding_of(finding));
    if (const auto runs = maybe<int>(finding, "runs")) {
      each.findings.back().evidence +=
          fmt::format(" It showed in {} of this case's {}.", *runs,
                      counted(std::ssize(member(stored, "runs")), "run"));
    }
  }
  return each;
}

Suite::Test test_of(const Stored& stored) {
  Suite::Test test{text_at(stored, "id"),     text_at(stored, "section"),
                   text_at(stored, "title"),  text_at(stored, "tier"),
                   text_at(stored, "status"), text_at(stored, "reason"),
                   words_at(stored, "notes"), words_at(stored, "parameters")};
  for (const Stored& metric : member(stored, "metrics")) {
    test.metrics.push_back({text_at(metric, "key"), text_at(metric, "label"),
                            text_at(metric, "unit"), text_at(metric, "observation_point")});
  }
  if (const Stored& plot = member(stored, "plot"); !plot.is_null()) {
    test.plot = {text_at(plot, "kind"), text_at(plot, "x"), words_at(plot, "y"),
                 is_true(plot, "line_rate")};
  }
  for (const Stored& row : member(stored, "rows")) test.cases.push_back(case_of(row, test));
  return test;
}

void keep_highest(std::optional<Utilization>& highest, const Stored& stored) {
  if (stored.is_null()) return;
  const Utilization before = highest.value_or(Utilization{0, 0});
  highest = {std::max(before.mean, stored.at("mean").get<double>()), 0,
             std::max(before.p95, maybe<double>(stored, "p95")),
             std::max(before.p99, maybe<double>(stored, "p99"))};
}

/// Gathers what only the runs' own analyses have.
class TrialReader {
 public:
  TrialReader(Suite& suite, std::filesystem::path folder)
      : suite_{suite}, folder_{std::move(folder)} {
    for (const Nic& nic : suite.setup.nics) nics_.emplace(nic.host, nic.name, nic.port);
  }

  void read(const std::string& run, std::size_t test, const Suite::Case& each) {
    const std::filesystem::path file =
        std::filesystem::path{run}.lexically_normal() / "analysis.json";
    if (file.is_absolute() || *file.begin() == "..")
      throw InputError{fmt::format("its run '{}' is outside its folder", run)};
    if (!seen_.insert(run).second || (each.status != "done" && !exists(folder_ / file))) return;
    try {
      const Stored stored = Stored::parse(read_text_file(folder_ / file, max_stored_mib));
      const std::string name = suite_.tests[test].name_of(each);
      const Stored& findings = member(stored, "findings");
      const Stored& gap = member(stored, "gap");
      suite_.trials.push_back(
          {run, name.empty() ? run : fmt::format("{} ({})", run, name), test,
           Seconds{findings.empty() ? 0 : findings.at(0).at("lost_s").get<double>()},
           !member(gap, "job").is_null(), is_true(gap, "links_judged")});
      for (const std::string& warning : words_at(stored, "warnings"))
        suite_.run_warnings[warning].push_back(run);
      for (Nic& nic : setup_of(member(stored, "setup")).nics) {
        if (nics_.emplace(nic.host, nic.name, nic.port).second)
          suite_.setup.nics.push_back(std::move(nic));
      }
      for (const Stored& port : member(stored, "fabric_health"))
        add_port(port, suite_.tests[test].id);
    } catch (const std::exception&) {
      suite_.run_warnings["The analysis.json cannot be read, so the ports' counters are left out."]
          .push_back(run);
    }
  }

 private:
  void add_port(const Stored& stored, const std::string& test) {
    const PortHealth first{.phase = test,
                           .host = text_at(stored, "host"),
                           .device = text_at(stored, "device"),
                           .port = stored.at("port").get<int>(),
                           .rank = stored.at("rank").get<int>(),
                           .is_software = text_at(stored, "observation_point") != "nic"};
    const auto [place, is_new] = ports_.try_emplace(
        {test, first.host, first.device, first.port, first.rank}, suite_.ports.size());
    if (is_new) suite_.ports.push_back(first);
    PortHealth& port = suite_.ports[place->second];
    if (member(stored, "phase").is_null()) {
      for (const auto& counter : member(stored, "counters").items())
        port.counters[counter.key()] += counter.value().get<std::uint64_t>();
      return;
    }
    keep_highest(port.sent, member(stored, "tx_utilization"));
    keep_highest(port.received, member(stored, "rx_utilization"));
    port.ecn_ratio = std::max(port.ecn_ratio, maybe<double>(stored, "ecn_marking_ratio"));
  }

  Suite& suite_;
  std::filesystem::path folder_;
  std::set<std::string> seen_;
  std::set<std::tuple<std::string, std::string, int>> nics_;
  std::map<std::tuple<std::string, std::string, std::string, int, int>, std::size_t> ports_;
};

Suite suite_of(const Stored& stored, const std::filesystem::path& folder) {
  Suite suite{.title = text_at(stored, "title"),
              .draft = text_at(stored, "draft"),
              .profile = text_at(stored, "profile"),
              .started = text_at(stored, "started"),
              .uet_service = text_at(stored, "uet_service"),
              .complete = is_true(stored, "complete"),
              .duration_s = maybe<double>(stored, "duration_s"),
              .setup = setup_of(member(stored, "setup")),
              .warnings = words_at(stored, "warnings")};
  suite.setup.ranks = maybe<int>(stored, "ranks").value_or(suite.setup.ranks);
  TrialReader trials{suite, folder};
  for (const Stored& test : stored.at("tests")) {
    suite.tests.push_back(test_of(test));
    for (std::size_t index = 0; const Stored& row : member(test, "rows")) {
      for (const std::string& run : words_at(row, "runs"))
        trials.read(run, suite.tests.size() - 1, suite.tests.back().cases[index]);
      ++index;
    }
  }
  for (const Stored& each : member(stored, "expectations")) {
    suite.expectations.push_back({text_at(each, "text"), is_true(each, "met"),
                                  maybe<double>(each, "worst"), text_at(each, "where"),
                                  text_at(each, "unit")});
  }
  for (const Stored& each : member(stored, "coverage")) {
    suite.coverage.push_back({text_at(each, "section"), text_at(each, "title"),
                              text_at(each, "status"), text_at(each, "reason")});
  }
  return suite;
}

}  // namespace

std::string Suite::Test::name_of(const Case& each, std::string_view without) const {
  std::string name;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i] == without || each.values[i].empty()) continue;
    name += fmt::format("{}{}={}", name.empty() ? "" : ", ", parameters[i], each.values[i]);
  }
  return name;
}

Suite read_suite(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / suite_file_name;
  const std::string text = read_text_file(path, max_stored_mib);
  const auto refusal = [&](std::string_view reason) {
    return InputError{
        fmt::format("{} is not as `fabscope suite` wrote it: {}. Run the suite again "
                    "into this folder, or give its runs' folders.",
                    path.string(), reason)};
  };
  try {
    return suite_of(Stored::parse(text), folder);
  } catch (const Stored::exception& error) {
    throw refusal(json_reason(error.what()));
  } catch (const InputError& error) {
    throw refusal(error.what());
  }
}

}  // namespace fabscope::html
