// The file that nccl-tests writes with -J.
#include <array>
#include <nlohmann/json.hpp>

#include "analysis/importers/logs/table_lines.h"
#include "workloads/input/input_error.h"
#include "workloads/input/json_text.h"
#include "workloads/input/text.h"

namespace fabscope::logs {
namespace {

using Json = nlohmann::json;

struct Document {
  std::string text;
  bool is_whole;
};

/// Takes the first document off `text`. One that a kill cut short is closed after its last whole
/// object or list.
Document take_document(std::string_view& text) {
  std::string closers;
  std::string kept_closers = "}";
  std::size_t kept = 1;
  const std::size_t end = std::min(text.find("{\"version\":", 1), text.size());
  bool quoted = false;
  for (std::size_t i = 0; i < end && (i == 0 || !closers.empty()); ++i) {
    const char letter = text[i];
    if (quoted && letter == '\\') ++i;
    quoted ^= letter == '"';
    if (quoted) continue;
    if (letter == '{' || letter == '[') closers.push_back(letter == '{' ? '}' : ']');
    if (letter == '}' || letter == ']') {
      closers.pop_back();
      kept = i + 1;
      kept_closers.assign(closers.rbegin(), closers.rend());
    }
  }
  Document document{std::string{text.substr(0, kept)} + kept_closers, closers.empty()};
  text = trim(text.substr(document.is_whole ? kept : end));
  return document;
}

std::string text_of(const Json& value) {
  return value.is_string() ? std::string{trim(value.get_ref<const std::string&>())} : value.dump();
}

void read_config(const Json& config, PrintedRun& run) {
  constexpr std::array<std::pair<const char*, const char*>, 9> names{
      {{"nthreads", "threads"},
       {"ngpus", "gpus_per_thread"},
       {"minimum_bytes", "min_bytes"},
       {"maximum_bytes", "max_bytes"},
       {"warmup_iters", "warmup_iterations"},
       {"iterations", "iterations"},
       {"aggregated_iterations", "aggregated_iterations"},
       {"validation", "check"},
       {"graph", "graph_launches"}}};
  for (const auto& [theirs, ours] : names) {
    if (config.contains(theirs)) run.settings[ours] = text_of(config[theirs]);
  }
  if (text_of(config.value("blocking_collectives", Json{})) == "true") {
    run.settings["blocking"] = "true";
  }
  run.ranks_per_device = whole_number<std::int8_t>(config, "nthreads", 1) *
                         whole_number<std::int8_t>(config, "ngpus", 1);
  for (const Json& device : config.value("devices", Json::array())) {
    const int rank = whole_number<int>(device.at("rank"));
    if (!is_rank(rank)) continue;
    run.devices[rank] = {whole_number(device, "group", 0), device.value("hostname", ""),
                         device.value("device_info", "")};
  }
}

PrintedRow read_row(const Json& entry) {
  PrintedRow row{whole_number<std::uint64_t>(entry.at("size")),
                 whole_number<std::uint64_t>(entry.at("count")), entry.at("type"),
                 entry.value("redop", "")};
  if (row.redop == "none") row.redop.clear();
  if (const auto root = parse_whole(text_of(entry.value("root", Json{}))); root >= 0) {
    row.root = static_cast<int>(*root);
  }
  for (const bool in_place : {false, true}) {
    const Json half = entry.value(in_place ? "in_place" : "out_of_place", Json{});
    if (half.is_null() || !half.at("bus_bw").is_number()) continue;
    const auto printed = [&](const char* key) { return Printed{half.at(key), 5e-7}; };
    PrintedResult result{in_place, std::nullopt, printed("alg_bw"), printed("bus_bw")};
    if (half.contains("time")) result.time_us = printed("time");
    if (const Json wrong = half.value("nwrong", Json{}); wrong.is_number()) {
      result.check = wrong.get<double>();
    }
    row.results.push_back(result);
  }
  return row;
}

PrintedRun read_run(const Json& document, bool is_whole) {
  PrintedRun run;
  if (const Json arguments = document.value("args", Json{}); !arguments.empty()) {
    run.program = arguments.at(0);
  }
  if (document.contains("nccl_version")) {
    run.library_version = version_text(whole_number<int>(document["nccl_version"]));
  }
  for (const Json& entry : document.value("env", Json::array())) {
    const std::string variable = entry;
    const std::size_t equals = variable.find('=');
    if (is_network_variable(variable)) {
      run.settings[variable.substr(0, equals)] = variable.substr(equals + 1);
    }
  }
  read_config(document.value("config", Json::object()), run);
  for (const Json& entry : document.value("results", Json::array())) {
    if (PrintedRow row = read_row(entry); !row.results.empty()) run.rows.push_back(std::move(row));
  }
  // The first version misspells it.
  for (const std::string word : {"bandwidth", "bandwidith"}) {
    const Json mean = document.value("average_bus_" + word, Json::object()).value(word, Json{});
    if (!mean.is_number()) continue;
    run.average_busbw = mean.get<double>();
    run.is_too_slow = document["average_bus_" + word].value("okay", Json{}) == "false";
  }
  if (document.contains("out_of_bounds")) {
    run.out_of_bounds = whole_number<std::int64_t>(document["out_of_bounds"].at("count"));
  } else if (is_whole) {
    run.failure = "it closed its file before its results were complete";
  }
  return run;
}

}  // namespace

std::vector<PrintedRun> read_json_log(std::string_view text) try {
  std::vector<PrintedRun> runs;
  if (text.find("\"args\"") == text.npos && text.find("\"results\"") == text.npos) return runs;
  for (text = trim(text); text.starts_with('{');) {
    const Document document = take_document(text);
    runs.push_back(read_run(Json::parse(document.text), document.is_whole));
  }
  return runs;
} catch (const Json::exception& error) {
  throw InputError{
      fmt::format("it is not JSON as nccl-tests writes it: {:.200}. Give the file of -J unchanged, "
                  "or the program's output.",
                  json_reason(error.what()))};
}

}  // namespace fabscope::logs
