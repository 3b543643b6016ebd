// The commands that only read: analyze, plan and model.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "analysis/analyze.h"
#include "analysis/output/json.h"
#include "analysis/output/table.h"
#include "analysis/output/text.h"
#include "analysis/plan.h"
#include "analysis/switches/telemetry.h"
#include "analysis/trace/spool_folder.h"
#include "launch/commands.h"
#include "launch/scratch_folder.h"
#include "workloads/model/model.h"

namespace fabscope {
namespace {

std::string describe(const KvCache& cache) {
  const Model& model = cache.model;
  const auto number = [](std::optional<std::int64_t> value, const char* otherwise) {
    return value ? fmt::to_string(*value) : otherwise;
  };
  Table table{2};
  table.add_row({"model type", model.type.empty() ? "not given" : model.type});
  table.add_row({"layers", fmt::to_string(model.layers)});
  table.add_row({"attention heads", fmt::to_string(model.attention_heads)});
  table.add_row({"KV heads", fmt::to_string(model.kv_heads)});
  table.add_row({"head_dim", number(model.head_dim, "none: the cache is latent")});
  table.add_row({"hidden", fmt::to_string(model.hidden)});
  if (model.experts) {
    table.add_row({"experts", fmt::format("{}, top {}", *model.experts, number(model.top_k, "?"))});
  }
  table.add_row({"parameters", number(model.parameters, "unknown for this file")});
  table.add_row(
      {"S_KV", fmt::format("{} bytes ({}) for {} tokens of {}", cache.total.count,
                           to_text(cache.total), cache.context, name_of(cache.datatype))});
  table.add_row({"rule", cache.rule()});
  return table.render();
}

Seconds parse_offset(std::string_view text) {
  const bool is_negative = text.starts_with('-');
  return (is_negative ? -1 : 1) * parse_time(text.substr(is_negative || text.starts_with('+')));
}

std::optional<SwitchTelemetry> switch_telemetry(const Arguments& arguments) {
  const auto ahead = arguments.own.get("switch-clock-offset", parse_offset);
  if (!arguments.switch_counters.empty()) {
    return read_switch_telemetry(arguments.switch_counters, ahead.value_or(Seconds{0}));
  }
  if (ahead) arguments.own.reject("switch-clock-offset", "it needs --switch-counters FILE.");
  return std::nullopt;
}

}  // namespace

int print_report(const Report& report, bool json) {
  fmt::print("{}", json ? to_json(report) : to_text(report));
  return report.wrong() > 0 || report.has_bad_files || report.misses_requirement ? 1 : 0;
}

int analyze_command(const Arguments& arguments) {
  const auto line_rate = arguments.own.get("line-rate", parse_rate);
  const auto switches = switch_telemetry(arguments);
  std::optional<ScratchFolder> scratch;
  if (!trace::find_spools(arguments.subject).empty()) scratch.emplace();
  return print_report(analyze_folder(arguments.subject, line_rate, scratch ? scratch->path() : "",
                                     switches ? &*switches : nullptr),
                      arguments.json);
}

int plan_command(const Arguments& arguments) {
  const auto ranks = static_cast<int>(arguments.own.integer("np", 1, max_ranks).value());
  const auto per_host = arguments.own.integer("ranks-per-host", 1, ranks).value_or(1);
  const Job job{arguments.subject, job_options(arguments), ranks};
  return print_report(plan_job(job, ranks, static_cast<int>(per_host)), arguments.json);
}

int model_command(const Arguments& arguments) {
  const Options& options = arguments.own;
  const KvCache cache{read_model(arguments.subject),
                      options.integer("context", 1, max_context).value_or(default_context),
                      options.get("dtype", parse_datatype).value_or(default_kv_datatype)};
  fmt::print("{}", arguments.json ? cache.to_json().dump(2) + "\n" : describe(cache));
  return 0;
}

}  // namespace fabscope
