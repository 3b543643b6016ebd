#include "analysis/suite/conditions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "workloads/input/input_error.h"
#include "workloads/input/text.h"
#include "workloads/input/text_file.h"

namespace fabscope::suite {
namespace {

/// A metric's key ends with its unit.
double parse_limit(const std::string& metric, const std::string& text) {
  if (text == "yes" || text == "no") return text == "yes";
  if (text == "0") return 0;
  if (text.starts_with('-') && !text.starts_with("--")) return -parse_limit(metric, text.substr(1));
  if (metric.ends_with("_bits_per_s")) return parse_rate(text).bits_per_s;
  if (metric.ends_with("_s") && !metric.ends_with("_per_s")) return parse_time(text, true).count();
  if (metric.ends_with("_bytes") || metric.ends_with("_bytes_per_h"))
    return static_cast<double>(parse_size(text).count);
  const std::string_view unit = metric.ends_with("_gbytes_per_s") ? "GB/s" : "tokens/s";
  return parse_real(
      text.ends_with(unit) ? std::string{trim(text.substr(0, text.size() - unit.size()))} : text, 0,
      1e18);
}

void require_a_row(const Condition& mark, const Suite& suite) {
  std::set<std::string> tests, metrics;
  for (const Test& test : suite.tests) {
    if (std::ranges::any_of(test.rows, [&](const Row& row) { return mark.covers(test, row); })) {
      // A fabric test tells its figures' units only once it has run.
      const bool is_share =
          std::ranges::find(test.metrics, mark.metric, &Metric::key)->unit == "%" ||
          mark.metric.ends_with("_fraction") || mark.metric == "drift";
      if (is_share && std::abs(mark.limit) > 1.5 && !mark.text.ends_with('%'))
        throw InputError{fmt::format("this is a share. Write {0}%, or a fraction.", mark.limit)};
      return;
    }
    tests.insert(test.id);
    if (!mark.test.empty() && mark.test != test.id) continue;
    for (const Metric& metric : test.metrics) metrics.insert(metric.key);
  }
  if (metrics.empty())
    throw InputError{
        fmt::format("there is no test '{}'. Use one of: {}.", mark.test, fmt::join(tests, ", "))};
  if (metrics.contains(mark.metric))
    throw InputError{"no row has those values. --list shows the rows."};
  throw InputError{fmt::format("there is no metric '{}'. Use one of: {}.", mark.metric,
                               fmt::join(metrics, ", "))};
}

}  // namespace

Condition Condition::parse(const std::string& text, const Values& options) {
  const std::size_t sign = text.find_first_of("<>");
  if (sign == text.npos)
    throw InputError{
        "it is no file, and no mark. Write one like 'jct.fabric_bound_ratio<=1.1', in quotes, with "
        "<, <=, "
        "> or >=."};
  Condition condition{
      .text = text, .is_ceiling = text[sign] == '<', .is_strict = text[sign + 1] != '='};
  std::string subject = text.substr(0, sign);
  if (const std::size_t open = subject.find('['), close = subject.find(']', open);
      close != subject.npos) {
    for (const std::string& item : split(subject.substr(open + 1, close - open - 1))) {
      condition.filter[folded(item.substr(0, item.find('=')))] =
          folded(item.substr(item.find('=') + 1));
    }
    subject.erase(open, close - open + 1);
  }
  const std::size_t dot = subject.find('.');
  condition.test = dot == subject.npos ? "" : folded(subject.substr(0, dot));
  condition.metric = folded(subject.substr(dot + 1));
  const std::string limit{trim(text.substr(sign + (condition.is_strict ? 1 : 2)))};
  condition.limit =
      parse_limit(condition.metric, options.contains(limit) ? options.at(limit) : limit);
  return condition;
}

bool Condition::covers(const Test& candidate, const Row& row) const {
  const auto is_in_row = [&](const auto& wanted) {
    return std::ranges::any_of(row.parameters, [&](const auto& own) {
      return own.first == wanted.first && folded(own.second) == wanted.second;
    });
  };
  return (test.empty() || test == candidate.id) &&
         std::ranges::count(candidate.metrics, metric, &Metric::key) > 0 &&
         std::ranges::all_of(filter, is_in_row);
}

std::vector<Condition> read_marks(const std::vector<std::string>& marks, const Suite& suite) {
  std::vector<Condition> all;
  for (const std::string& mark : marks) {
    std::error_code ignored;
    const bool is_file = std::filesystem::is_regular_file(mark, ignored);
    const std::size_t before = all.size();
    for (const std::string& line :
         is_file ? split(read_text_file(mark), '\n') : std::vector{mark}) {
      const std::string text{trim(line.substr(0, line.find('#')))};
      try {
        if (!text.empty()) require_a_row(all.emplace_back(Condition::parse(text)), suite);
      } catch (const InputError& error) {
        throw InputError{
            fmt::format("--expect {}'{:.80}': {}", is_file ? mark + ", " : "", text, error.what())};
      }
    }
    if (all.size() == before)
      throw InputError{
          fmt::format("--expect '{}' holds no pass mark. Give one, or leave it out.", mark)};
  }
  return all;
}

}  // namespace fabscope::suite
