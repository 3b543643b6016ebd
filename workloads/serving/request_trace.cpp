#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "workloads/input/csv.h"
#include "workloads/input/json_text.h"
#include "workloads/input/text.h"
#include "workloads/input/text_file.h"
#include "workloads/input/timestamps.h"
#include "workloads/model/model.h"
#include "workloads/serving/requests.h"

namespace fabscope::serving {
namespace {

constexpr std::size_t max_mib = 2048;
constexpr std::int64_t mooncake_block_tokens = 512;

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
    Requests requests{{}, mooncake_block_tokens, format, failed_};
    requests.list.reserve(rows_.size());
    for (auto& [time_ns, request] : rows_) {
      request.arrival = from_ns(time_ns - rows_.front().first);
      requests.list.push_back(std::move(request));
    }
    return requests;
  }

 private:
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

Requests read_json_lines(const std::filesystem::path& path, std::string_view text) {
  limit_json_nesting(text, path);
  Collector collector;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = trim(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
    if (line.empty()) continue;
    std::optional<std::string> problem;
    try {
      const auto row = nlohmann::json::parse(line);
      const auto time_ns = whole_ns(row.at("timestamp"), 1e6);
      problem = time_ns ? collector.add(*time_ns, row.at("input_length"), row.at("output_length"),
                                        blocks_of(row))
                        : "the timestamp is no time in milliseconds.";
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
  return collector.finish(path, "mooncake");
}

std::int64_t read_time(const CsvReader& row, std::size_t column, double unit_ns) {
  const std::string_view cell = row.cell(column);
  const auto stamp = parse_timestamp(cell);
  if (stamp) return stamp->unix_ns;
  const bool is_date = cell.find_first_of(":/") != cell.npos;
  if (const auto time_ns =
          is_date ? std::nullopt : whole_ns(row.number(column, "the time"), unit_ns))
    return *time_ns;
  row.reject(
      fmt::format("'{:.60}' is no time. Write it like 2023-11-16 18:15:46.68, or in seconds; a "
                  "spreadsheet may have changed it.",
                  cell));
}

Requests read_table(const std::filesystem::path& path, std::string text) {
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
  const std::vector<std::string> heading = row.cells();
  Collector collector;
  while (row.next()) {
    if (row.cells() == heading) continue;  // Files were joined.
    const auto problem = collector.add(read_time(row, *time, is_mooncake ? 1e6 : 1e9),
                                       row.number(*input, heading[*input], true),
                                       row.number(*output, heading[*output], true));
    if (problem) row.reject(*problem);
  }
  return collector.finish(path, format);
}

}  // namespace

Requests read_request_trace(const std::filesystem::path& path) {
  std::string text = read_text_file(path, max_mib);
  return trim(text).starts_with('{') ? read_json_lines(path, text)
                                     : read_table(path, std::move(text));
}

}  // namespace fabscope::serving
