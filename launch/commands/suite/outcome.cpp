#include "launch/commands/suite/outcome.h"

#include <fmt/format.h>

#include <fstream>

#include "analysis/render/whole_file.h"
#include "workloads/input/json_text.h"
#include "workloads/job/job.h"

namespace fabscope::suite {
namespace {

namespace fs = std::filesystem;

Json parse_file(const fs::path& path) {
  std::ifstream file{path};
  const Json document = Json::parse(file, nullptr, false);
  return document.is_object() ? document : Json{};
}

std::optional<Outcome> read_outcome(const fs::path& folder) {
  const Json saved = parse_file(folder / "outcome.json");
  if (!saved.contains("exit_status")) return std::nullopt;
  using enum Outcome::Status;
  const int status = saved["exit_status"];
  Outcome outcome{status == 0 ? done : failed, saved.value("reason", ""),
                  Seconds{saved.value("time_s", 0.0)}, parse_file(folder / "analysis.json"),
                  status == 2};
  if (outcome.was_refused && outcome.reason.find(memory_refusal) != std::string::npos)
    outcome.status = skipped;
  if (outcome.status == done && outcome.analysis.is_null()) return std::nullopt;
  return outcome;
}

}  // namespace

Outcome Outcome::keep(const fs::path& folder, const Command& command, const Ending& ending,
                      Seconds time) {
  Json printed = Json::parse(ending.output, nullptr, false);
  if (!printed.is_object()) printed = Json::object();
  if (printed.contains("setup")) write_whole(folder / "analysis.json", ending.output);
  const std::string reason =
      printed.value("failure", fmt::format("the run ended with status {}.", ending.status));
  write_whole(folder / "outcome.json",
              json_document(Json{{"command", command},
                                 {"exit_status", ending.status},
                                 {"reason", ending.status == 0 ? "" : reason},
                                 {"time_s", time.count()}}));
  return read_outcome(folder).value_or(
      Outcome{Status::failed, "the run printed no analysis.", time});
}

std::optional<Outcome> Outcome::recall(const fs::path& folder) {
  auto outcome = read_outcome(folder);
  if (outcome && outcome->was_refused && outcome->status == Status::failed) return std::nullopt;
  return outcome;
}

}  // namespace fabscope::suite
