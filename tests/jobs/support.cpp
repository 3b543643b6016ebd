#include "tests/jobs/support.h"

#include "analysis/importers/replay/recorded_run.h"
#include "analysis/plan.h"
#include "analysis/planned_traffic.h"
#include "analysis/render/json.h"
#include "tests/support/small_models.h"
#include "workloads/job/registry.h"
#include "workloads/planning/predicted_carrier.h"

namespace fabscope::testing {
namespace {

int number_after(const Command& words, const char* flag, int fallback) {
  const auto found = std::ranges::find(words, flag);
  return found == words.end() ? fallback : std::stoi(found[1]);
}

}  // namespace

Jobs::Jobs() {
  write_file(scratch, "DENSE", small_dense);
  write_file(scratch, "MOE", small_moe);
}

Command Jobs::arguments(const std::string& line) const {
  Command all = words(line);
  for (std::string& word : all) {
    if (word == "DENSE" || word == "MOE") word = scratch.path() / word;
    if (word.starts_with("SCRATCH/")) word = scratch.path() / word.substr(8);
  }
  return all;
}

Job Jobs::job(const std::string& line) const {
  const Command all = arguments(line);
  Options options;
  for (std::size_t i = 1; i < all.size(); ++i) {
    const OptionSpec* spec = find_option(all[i].substr(2));
    if (!spec) {
      ++i;
    } else {
      const std::string& flag = all[i];
      options.set(spec->name, spec->is_flag() ? "1" : all.at(++i), flag);
    }
  }
  return {all.front(), options,
          Cluster{number_after(all, "--np", 1), number_after(all, "--ranks-per-host", 1)},
          read_recorded_run};
}

std::string Jobs::refused(const std::string& line) const {
  return refusal([&] { static_cast<void>(job(line)); });
}

Json Jobs::planned(const std::string& line) const {
  return Json::parse(to_json(plan_job(job(line))));
}

Json Jobs::simulated(const std::string& line) const {
  const Job made = job(line);
  PredictedCarrier carrier{made.cluster};
  const auto plans = plan([&](Rank& rank) { return made.run(rank); }, made.cluster, carrier);
  Report report =
      analyze_plans(plans, *made.workloads.front(), made.line_rate, PlannedTimes::measured);
  report.traffic = planned_traffic(plans, made.cluster, std::nullopt).matrices;
  return Json::parse(to_json(report));
}

Json Jobs::traffic(const Json& report, const std::string& collective, const std::string& group) {
  return all_traffic(report)[collective + " on " + group];
}

std::map<std::string, Json> Jobs::all_traffic(const Json& report) {
  std::map<std::string, Json> all;
  for (Json entry : report["traffic"]) {
    if (std::ranges::max(entry["sent_bytes"].get<std::vector<std::int64_t>>()) == 0) continue;
    entry.erase("phase");
    all[entry["collective"].get<std::string>() + " on " + entry["group"].get<std::string>()] =
        entry;
  }
  return all;
}

}  // namespace fabscope::testing
