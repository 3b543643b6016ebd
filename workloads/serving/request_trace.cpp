#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "workloads/input/csv.h"
#include "workloads/input/decimal.h"
#include "workloads/input/json_text.h"
#include "workloads/input/text.h"
#include "workloads/input/text_file.h"
#include "workloads/input/timestamps.h"
#include "workloads/model/model.h"
#include "workloads/serving/requests.h"

namespace fabscope::serving {
namespace {

constexpr std::size_t max_mib = 2048;
constexpr const char* unknown_unit =
    "this time is not written as its format has it, so its unit is not known. Give --time-unit, "
    "such "
    "as 1s, 1ms, or 24h for a spreadsheet's days.";

/// Keeps times whole until the first is known, since a double has too few digits for a date.
class Collector {
 public:
  /// Returns what is wrong with the row, if anything.
  std::optional<std::string> add(std::int64_t time_ns, double input, double output,
                                 std::vector<std::int64_t> blocks = {}) {
    if (input < 0 || input > max_context || output < 0 || output > max_output_tokens) {
      return fmt::format("a request may have up to {} input and {} output tokens. Remove the row.",
                         max_context, max_output_tokens);
    }
    if (input < 1 || output < 1) {
      ++failed_;
    } else {
      rows_.emplace_back(time_ns,
                         Request{{}, std::llround(input), std::llround(output), std::move(blocks)});
    }
    return std::nullopt;
  }

  /// Requests of one instant are put in an order of their own, so that that of the rows never
  /// matters.
  Requests finish(const std::filesystem::path& path, const char* format) {
    if (rows_.empty())
      throw InputError{
          fmt::format("{} holds no request with tokens. Is it the right file?", path.string())};
    std::sort(rows_.begin(), rows_.end());
    Requests requests{{}, block_tokens(path), format, failed_};
    requests.list.reserve(rows_.size());
    for (auto& [time_ns, request] : rows_) {
      request.arrival = from_ns(time_ns - rows_.front().first);
      requests.list.push_back(std::move(request));
    }
    return requests;
  }

 private:
  /// Mooncake's blocks have 512 tokens and Bailian's 16. The prompts show which size they have.
  [[nodiscard]] std::int64_t block_tokens(const std::filesystem::path& path) const {
    const auto fits = [&](std::int64_t size) {
      return std::ranges::all_of(rows_, [&](const auto& row) {
        return (std::ssize(row.second.blocks) - 1) * size <= row.second.input_tokens;
      });
    };
    for (std::int64_t size = 512; size > 0; size /= 2) {
      if (fits(size)) return size;
    }
    throw InputError{
        fmt::format("{} has a request with more hash_ids than tokens. Remove it.", path.string())};
  }

  std::vector<std::pair<std::int64_t, Request>> rows_;
  std::int64_t failed_ = 0;
};

std::optional<std::int64_t> whole_ns(double time, double unit_ns) {
  return time >= 0 && time * unit_ns < 9e18 ? std::optional{std::llround(time * unit_ns)}
                                            : std::nullopt;
}

std::vector<std::int64_t> blocks_of(const nlohmann::json& row) {
  std::vector<std::int64_t> blocks;
  if (!row.contains("hash_ids")) return blocks;
  const auto& ids = row["hash_ids"].get_ref<const nlohmann::json::array_t&>();
  blocks.reserve(ids.size());
  for (const nlohmann::json& id : ids) blocks.push_back(whole_number<std::int64_t>(id));
  return blocks;
}

Requests read_json_lines(const std::filesystem::path& path, std::string_view text, double unit_ns) {
  limit_json_nesting(text, path);
  Collector collector;
  bool is_bailian = false;
  std::optional<bool> is_unix;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = trim(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
    if (line.empty()) continue;
    std::optional<std::string> problem;
    try {
      const auto row = nlohmann::json::parse(line);
      is_bailian = row.contains("chat_id");
      const double time = row.at("timestamp");
      if (unit_ns == 0 && !is_bailian && time != std::floor(time)) throw InputError{unknown_unit};
      // A trace's own times begin near 0. Unix time shows its unit by its size.
      is_unix = is_unix.value_or(unit_ns == 0 && time >= 1e9);
      const auto stamp = *is_unix ? parse_timestamp(row["timestamp"].dump()) : std::nullopt;
      const auto time_ns = stamp ? stamp->unix_ns
                                 : whole_ns(time, unit_ns > 0  ? unit_ns
                                                  : is_bailian ? 1e9
                                                               : 1e6);
      problem = time_ns ? collector.add(*time_ns, row.at("input_length"), row.at("output_length"),
                                        blocks_of(row))
                        : "the timestamp is no time.";
    } catch (const InputError& error) {
      problem = error.what();
    } catch (const nlohmann::json::exception& error) {
      problem = fmt::format(
          "{:.160}. Each line must be one JSON object with timestamp, input_length and "
          "output_length.",
          json_reason(error.what()));
    }
    if (problem) throw InputError{fmt::format("{}, line {}: {}", path.string(), number, *problem)};
  }
  return collector.finish(path, is_bailian ? "bailian" : "mooncake");
}

/// `unit_ns` is the user's, and `usual_ns` that of the format's numbers. Each is 0 if there is
/// none.
std::int64_t read_time(const CsvReader& row, std::size_t column, double unit_ns, double usual_ns,
                       DateOrder order) {
  const std::string_view cell = row.cell(column);
  if (is_rounded(cell)) {
    row.reject(fmt::format(
        "a spreadsheet has rounded the time '{:.60}'. Give the trace as it was recorded.", cell));
  }
  const bool is_date = cell.find_first_of(":/") != cell.npos;
  if (const auto stamp = parse_timestamp(cell, order); stamp && (is_date || unit_ns == 0))
    return stamp->unix_ns;
  if (!is_date) {
    const double time = row.number(column, "the time");
    if (unit_ns == 0 && (usual_ns == 0 || (usual_ns < 1e9 && time != std::floor(time))))
      row.reject(unknown_unit);
    if (const auto time_ns = whole_ns(time, unit_ns > 0 ? unit_ns : usual_ns)) return *time_ns;
  }
  row.reject(
      fmt::format("'{:.60}' is no time. Write it like 2023-11-16 18:15:46.68. If its day and month "
                  "could be swapped, give --date-order.",
                  cell));
}

Requests read_table(const std::filesystem::path& path, std::string text, double unit_ns,
                    DateOrder order) {
  CsvReader row{path, std::move(text)};
  std::optional<std::size_t> time, input, output;
  while (!time || !input || !output) {
    if (!row.next()) {
      throw InputError{
          fmt::format("{} has no heading of a request trace. It needs TIMESTAMP, ContextTokens and "
                      "GeneratedTokens "
                      "(Azure), or Timestamp, Request tokens and Response tokens (BurstGPT).",
                      path.string())};
    }
    time = row.find({"timestamp"});
    input = row.find({"context tokens", "request tokens", "input length"});
    output = row.find({"generated tokens", "response tokens", "output length"});
  }
  const bool is_mooncake = row.find({"input length"}).has_value();
  const char* format = is_mooncake                    ? "mooncake"
                       : row.find({"context tokens"}) ? "azure"
                                                      : "burstgpt";
  double usual_ns = 0;
  if (!row.find({"context tokens"})) usual_ns = is_mooncake && !row.find({"chat id"}) ? 1e6 : 1e9;
  const std::vector<std::string> heading = row.cells();
  Collector collector;
  while (row.next()) {
    if (row.cells() == heading) continue;  // Files were joined.
    const auto problem = collector.add(read_time(row, *time, unit_ns, usual_ns, order),
                                       row.number(*input, heading[*input], true),
                                       row.number(*output, heading[*output], true));
    if (problem) row.reject(*problem);
  }
  return collector.finish(path, format);
}

}  // namespace

Requests read_request_trace(const std::filesystem::path& path, std::optional<Seconds> time_unit,
                            DateOrder order) {
  const double unit_ns = time_unit.value_or(Seconds{0}).count() * 1e9;
  std::string text = read_text_file(path, max_mib);
  if (trim(text).starts_with('[')) {
    throw InputError{fmt::format(
        "{} is a JSON list. Write one request a line, as `jq -c '.[]'` does.", path.string())};
  }
  return trim(text).starts_with('{') ? read_json_lines(path, text, unit_ns)
                                     : read_table(path, std::move(text), unit_ns, order);
}

}  // namespace fabscope::serving
