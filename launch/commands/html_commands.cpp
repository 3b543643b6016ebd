// The commands that write a run out for others: report and export.
#include <fmt/format.h>

#include "analysis/importers/logs/log.h"
#include "analysis/importers/switches/telemetry.h"
#include "analysis/render/export/export.h"
#include "analysis/render/html/sections.h"
#include "analysis/render/whole_file.h"
#include "analysis/trace/spool_folder.h"
#include "launch/commands/commands.h"
#include "launch/process/scratch_folder.h"
#include "workloads/input/text_file.h"

namespace fabscope {
namespace {

/// Empty unless one of them has spools.
std::filesystem::path scratch_for(const std::vector<std::filesystem::path>& runs,
                                  std::optional<ScratchFolder>& scratch) {
  const auto is_sealed = [](const auto& run) { return trace::find_spools(run).empty(); };
  return std::ranges::all_of(runs, is_sealed) ? "" : scratch.emplace().path();
}

int write_page(const Arguments& arguments) {
  const Options& own = arguments.own;
  std::optional<WholeFile> file;
  if (const auto out = own.text("out")) file.emplace(*out, html::page_signature);
  if (!file && !arguments.json)
    throw InputError{"give --out FILE.html, or --json for the plots' data."};
  const auto description =
      own.get("describe", [](const std::string& path) { return read_text_file(path, 1); });
  const auto switches = switch_telemetry(arguments);

  std::vector<std::filesystem::path> paths(arguments.subjects.size());
  std::ranges::transform(arguments.subjects, paths.begin(),
                         [&](const std::string& each) { return chosen_attempt(each, own); });
  std::optional<ScratchFolder> scratch;
  html::Subjects subjects =
      html::read_subjects(paths, {own.get("line-rate", parse_rate),
                                  own.get("collective", parse_logged_collective).value_or(""),
                                  own.text("topology"), own, switches ? &*switches : nullptr,
                                  chosen_stretch(own), scratch_for(paths, scratch)});
  subjects.description = description.value_or("");
  const html::Document document = html::compose(subjects);
  if (file) {
    file->write(to_page(document));
    file->finish();
  }
  fmt::print(
      "{}",
      arguments.json
          ? to_json(document)
          : printable(fmt::format("{}: {}.", *own.text("out"), document.verdict.headline)) + "\n");
  return 0;
}

int write_export(const Arguments& arguments) {
  const Options& own = arguments.own;
  const std::filesystem::path subject = chosen_attempt(arguments.subjects[0], own);
  const std::filesystem::path out = own.text("out").value();
  const bool is_csv = own.choice("format", {"perfetto", "csv"}) == "csv";
  const bool is_log = exists(subject) && !is_directory(subject);
  if (is_log && (!is_csv || own.has("ranks"))) {
    throw InputError{
        "a log has no times of single ranks. Give a run's folder, or --format csv alone."};
  }
  for (const Flag& flag : is_csv ? std::vector<Flag>{} : analysis_flags()) {
    if (own.has(flag.name) || !arguments.list(flag.name).empty())
      own.reject(flag.name, "Perfetto's file holds no analysis. Leave this out.");
  }
  exports::Traces traces;
  std::optional<ScratchFolder> scratch;
  if (!is_log)
    traces = {subject, own.text("ranks").value_or(""), chosen_stretch(own),
              scratch_for({subject}, scratch)};
  if (is_csv) {
    write_csv(
        traces, [&] { return analyze_subject(arguments); }, out);
  } else {
    write_perfetto(traces, out);
  }
  for (const std::string& problem : traces.problems)
    fmt::print(stderr, "fabscope: left out: {}\n", printable(problem));
  return traces.problems.empty() ? 0 : 1;
}

}  // namespace

std::vector<CommandSpec> html_commands() {
  return {
      {"report",
       "Write one HTML file about runs, suites and nccl-tests logs",
       write_page,
       {{"DIR_OR_LOG", "A run's or a suite's folder, a folder of runs, or a log",
         Given::repeatedly}},
       {{{"out", "FILE", "The page. It replaces an earlier report, and no other file"},
         {"describe", "FILE", "Text on the switches and cables, in lines like 'Switch model: X'"},
         attempt_flag},
        analysis_flags(),
        stretch_flags()}},
      {.name = "export",
       .help = "Write a run for Perfetto, or as CSV",
       .body = write_export,
       .subjects = {{"DIR_OR_LOG", "The run's folder; for CSV, also an nccl-tests log"}},
       .flags = {{{"format", "NAME", "perfetto or csv", Given::always},
                  {"out", "PATH", "A file for Perfetto, or a new folder for CSV", Given::always},
                  {"ranks", "LIST", "Only the traces of these, such as 0,4-7", "all"},
                  attempt_flag},
                 analysis_flags(),
                 stretch_flags()},
       .prints_json = false}};
}

}  // namespace fabscope
