// The commands that only read: analyze, compare, plan and model.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "analysis/analyze.h"
#include "analysis/compare/compare.h"
#include "analysis/importers/logs/log.h"
#include "analysis/importers/replay/recorded_run.h"
#include "analysis/importers/switches/telemetry.h"
#include "analysis/plan.h"
#include "analysis/predictions/predictions.h"
#include "analysis/render/json.h"
#include "analysis/render/table.h"
#include "analysis/render/text.h"
#include "analysis/trace/spool_folder.h"
#include "launch/commands/commands.h"
#include "launch/process/rank_workers.h"
#include "launch/process/scratch_folder.h"
#include "workloads/input/json_text.h"
#include "workloads/model/model.h"
#include "workloads/model/model_options.h"

namespace fabscope {
namespace {

namespace fs = std::filesystem;

std::string describe(const KvCache& cache) {
  const Model& model = cache.model;
  const auto number = [](std::optional<std::int64_t> value, const char* otherwise) {
    return value ? fmt::to_string(*value) : otherwise;
  };
  Table table{2};
  table.add_row({"model type", model.type.empty() ? "not given" : model.type});
  table.add_row({"layers", fmt::to_string(model.layers.size())});
  table.add_row({"attention heads", fmt::to_string(model.attention_heads)});
  table.add_row({"KV heads", fmt::to_string(model.kv_heads)});
  table.add_row({"head_dim", number(model.head_dim, "none: the cache is latent")});
  table.add_row({"hidden", fmt::to_string(model.hidden)});
  if (model.experts) {
    table.add_row({"experts", fmt::format("{}, top {}", *model.experts, number(model.top_k, "?"))});
  }
  table.add_row({"parameters", number(model.parameters, "unknown for this file")});
  table.add_row({"S_KV", fmt::format("{} bytes ({}) for {} tokens of {}", cache.kv().count,
                                     to_text(cache.kv()), cache.context, name_of(cache.datatype))});
  table.add_row({"rule", cache.rule()});
  if (cache.state.count > 0) {
    table.add_row({"fixed state", fmt::format("{} bytes ({}) more, at any context",
                                              cache.state.count, to_text(cache.state))});
  }
  return table.render();
}

/// Or a pipe.
bool is_file(const fs::path& path) { return fs::exists(path) && !fs::is_directory(path); }

Report report_of_log(const Arguments& arguments) {
  const Options& own = arguments.own;
  if (own.has("topology")) {
    own.reject("topology", "a log has no traffic matrix. Use `fabscope plan`.");
  }
  if (!arguments.list("switch-counters").empty() || own.has("switch-clock-offset")) {
    throw InputError{"--switch-counters: a log does not tell when its rows ran. Leave it out."};
  }
  if (!chosen_stretch(own).is_all())
    throw InputError{
        "--last, --from or --until: a log does not tell when its rows ran. Leave it out."};
  return analyze_log(arguments.subjects[0], own.get("line-rate", parse_rate),
                     own.get("collective", parse_logged_collective).value_or(""));
}

Report report_of_run(const fs::path& folder, std::optional<BitRate> line_rate = {},
                     const FabricFacts& fabric = {}, reading::Workers* workers = nullptr,
                     const Stretch& stretch = {}) {
  std::optional<ScratchFolder> scratch;
  if (!trace::find_spools(folder).empty()) scratch.emplace();
  return analyze_folder(folder, line_rate, scratch ? scratch->path() : "", fabric, workers,
                        stretch);
}

int analyze_command(const Arguments& arguments) {
  const bool fails_on_finding = arguments.own.choice("fail-on", {"finding"}).has_value();
  const std::optional<int> rank = rank_among_several();
  const bool is_log = is_file(arguments.subjects[0]);
  if (rank > 0 && is_log) return 0;
  if (rank > 0) become_relay();
  std::optional<RankWorkers> workers;
  if (rank && !is_log) workers.emplace();
  const Report report = analyze_subject(arguments, workers ? &*workers : nullptr);
  workers.reset();
  const int status = print_report(report, arguments);
  return status == 0 && fails_on_finding && !report.diagnosis.findings.empty() ? 3 : status;
}

int compare_command(const Arguments& arguments) {
  const auto threshold = arguments.own.get("threshold", compare::parse_threshold);
  const auto analyze = [](const fs::path& folder) {
    return report_of_run(chosen_attempt(folder, {}));
  };
  compare::Side a = compare::read_side(arguments.subjects[0], analyze);
  compare::Side b = compare::read_side(arguments.subjects[1], analyze);
  const compare::Comparison result = compare::compare(std::move(a), std::move(b), threshold);
  fmt::print("{}", arguments.json ? to_json(result) : to_text(result));
  if (result.a.has_failed || result.b.has_failed) return 1;
  if (result.regressions() > 0) return 3;
  // What B never got to has not been shown to be within the threshold.
  return !result.b.complete && (threshold || result.rows.empty()) ? 1 : 0;
}

constexpr Option<int> one_rank{
    "rank", "Show the operations of this rank alone", {.max = max_ranks}};

int plan_command(const Arguments& arguments) {
  const auto ranks = static_cast<int>(arguments.own.integer("np", 1, max_ranks).value());
  const DescribedJob job{arguments.subjects[0],
                         job_options(arguments),
                         {ranks, arguments.own.text("topology"), arguments.own.has("lab")},
                         read_recorded_run};
  return print_report(plan_job(job, arguments.own.given(one_rank.within(0, ranks - 1))), arguments);
}

constexpr Option<Datatype> cache_type{
    "dtype",
    "The cache's element type",
    {.fallback = "bfloat16", .short_flag = 'd', .aliases = "datatype"}};

int model_command(const Arguments& arguments) {
  const Options& options = arguments.own;
  const KvCache cache{
      read_model(arguments.subjects[0], options.given(option::model_keys).value_or("")),
      options[option::context], options[cache_type]};
  fmt::print("{}", arguments.json ? json_document(cache.to_json()) : describe(cache));
  return 0;
}

}  // namespace

Report analyze_subject(const Arguments& arguments, reading::Workers* workers) {
  const Options& own = arguments.own;
  const auto predict_as_told = [&](Report report) {
    add_predictions(report, hardware_of(report.setup, own));
    const auto lacks_nvlink = [&](const CollectiveRow& row) {
      return row.shape && row.shape->max_local > 1 && !row.predicted;
    };
    if (report.hardware.nccl_runs_collectives && !report.hardware.nvlink_rate &&
        std::ranges::any_of(report.collectives, lacks_nvlink)) {
      report.notes.emplace_back(
          "The GPUs' NVLink is not known. For a prediction, give --gpu or --nvlink-rate.");
    }
    return report;
  };
  if (is_file(arguments.subjects[0])) return predict_as_told(report_of_log(arguments));
  const auto line_rate = own.get("line-rate", parse_rate);
  if (own.has("collective")) own.reject("collective", "it is for an nccl-tests log. Leave it out.");
  const auto switches = switch_telemetry(arguments);
  Report report = predict_as_told(report_of_run(
      chosen_attempt(arguments.subjects[0], own), line_rate,
      {switches ? &*switches : nullptr, own.text("topology")}, workers, chosen_stretch(own)));
  if (const auto topology = own.text("topology")) add_what_if(report, *topology);
  if (const int attempts = spool::newest_attempt(arguments.subjects[0]);
      attempts > 1 && !own.has(attempt_flag.name))
    report.warnings.push_back(fmt::format(
        "The job started {} times, and this is the last. --attempt gives another.", attempts));
  return report;
}

int print_report(const Report& report, const Arguments& arguments) {
  fmt::print("{}", arguments.json ? to_json(report)
                                  : to_text(report, arguments.own.has(details_flag.name)));
  return report.has_failed() ? 1 : 0;
}

std::vector<CommandSpec> report_commands() {
  return {
      {"analyze",
       "Analyze a run's traces, or an nccl-tests log",
       analyze_command,
       {{"DIR_OR_LOG", "The run's folder, or the log"}},
       {analysis_flags(),
        stretch_flags(),
        {details_flag, attempt_flag, {"fail-on", "WHAT", "finding: exit with 3 if there is one"}}}},
      {"compare",
       "Set two runs or nccl-tests logs side by side",
       compare_command,
       {{"A", "The baseline: a run's folder, a log, or a folder of repeats"},
        {"B", "What is judged against it"}},
       {{{"threshold", "PERCENT", "Exit with 3 if B is slower by more, such as 5%"}}}},
      {.name = "plan",
       .help = "Predict a workload's bytes and times, sending nothing",
       .body = plan_command,
       .subjects = {workload_subject()},
       .flags = {{{"np", "N", "How many ranks", Given::always},
                  {"lab", "RATE", "Plan for the lab's links of this rate"},
                  Flag{one_rank},
                  topology_flag,
                  details_flag}},
       .takes_job_flags = true},
      {"model",
       "Show a model's shape and KV cache size",
       model_command,
       {{"CONFIG", "A Hugging Face config.json"}},
       {{Flag{option::context}, Flag{cache_type}, Flag{option::model_keys.needing("")}}}}};
}

}  // namespace fabscope
