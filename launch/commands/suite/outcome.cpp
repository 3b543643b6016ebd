#include "launch/commands/suite/outcome.h"

#include <fmt/format.h>

#include <fstream>

#include "analysis/render/whole_file.h"
#include "workloads/input/json_text.h"
#include "workloads/job/memory_limit.h"

namespace fabscope::suite {
namespace {

namespace fs = std::filesystem;

/// The first rank to fail knows best; the others only lose their peer.
std::string reason_in(const fs::path& log, int status) {
  constexpr std::string_view ours = "fabscope: ";
  std::string last = fmt::format("the run ended with status {}.", status);
  std::ifstream file{log};
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(ours)) continue;
    line.erase(0, ours.size());
    if (line.starts_with("rank ") || line.starts_with("WRONG")) return line;
    if (line.ends_with('.')) last = line;  // Lines of progress are no sentences.
  }
  return last;
}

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

Outcome Outcome::keep(const fs::path& folder, const fs::path& log, const Command& command,
                      const Ending& ending, Seconds time) {
  if (!ending.output.empty()) write_whole(folder / "analysis.json", ending.output);
  write_whole(
      folder / "outcome.json",
      json_document(Json{{"command", command},
                         {"exit_status", ending.status},
                         {"reason", ending.status == 0 ? "" : reason_in(log, ending.status)},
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
