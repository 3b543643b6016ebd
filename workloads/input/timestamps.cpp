#include "workloads/input/timestamps.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <string>

#include "workloads/input/decimal.h"
#include "workloads/input/input_error.h"
#include "workloads/input/text.h"

namespace fabscope {
namespace {

std::optional<Timestamp> parse_unix_time(std::string_view text) {
  long double time = read_number(text, decimal_mark_of(text).value_or('.')).value_or(0);
  for (int unit = 0; unit < 4; ++unit, time *= 1000) {
    if (time >= 1e18L && time < 9e18L) return Timestamp{std::llround(time)};
  }
  return std::nullopt;
}

std::optional<Timestamp> parse_date_and_time(const char* text, bool is_day_first) {
  std::tm time{};
  const auto take = [&](std::initializer_list<const char*> formats) {
    return std::ranges::any_of(formats, [&](const char* format) {
      std::tm read = time;
      const char* const rest = ::strptime(text, format, &read);
      const bool fits = rest && read.tm_year >= 70 && read.tm_year <= 350;
      if (fits) std::tie(text, time) = std::pair{rest, read};
      return fits;
    });
  };
  if (!take({"%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y",
             "%b %d, %Y", "%b %d %Y", is_day_first ? "%d/%m/%Y" : "%m/%d/%Y",
             is_day_first ? "%d/%m/%y" : "%m/%d/%y"}) ||
      !take({"t", "_", ", ", " "}) || !take({"%T", "%R", "%H%M%S"})) {
    return std::nullopt;
  }
  std::int64_t fraction_ns = 0;
  if (take({".", ","})) {
    for (std::int64_t unit = 1'000'000'000; *text >= '0' && *text <= '9'; ++text)
      fraction_ns += (*text - '0') * (unit /= 10);
  }
  if (take({" am"})) time.tm_hour %= 12;
  if (take({" pm"})) time.tm_hour = time.tm_hour % 12 + 12;
  const bool is_utc = take({" z", " utc", " gmt"});
  const bool has_offset = take({"%z"});
  // A zone's name alone is ambiguous: CST stands for three.
  if (!has_offset && *text != 0) return std::nullopt;
  const int day = time.tm_mday;
  const std::int64_t ahead_s = time.tm_gmtoff;
  const std::int64_t seconds = ::timegm(&time);
  if (time.tm_mday != day) return std::nullopt;
  return Timestamp{(seconds - ahead_s) * 1'000'000'000 + fraction_ns, !is_utc && !has_offset};
}

}  // namespace

std::optional<Timestamp> parse_timestamp(std::string_view text, DateOrder order) {
  if (const auto time = parse_unix_time(text)) return time;
  const std::string word = folded(text);
  const auto time = parse_date_and_time(word.c_str(), order == DateOrder::day_first);
  if (order != DateOrder::unknown || word.find('/') == word.npos) return time;
  const auto other = parse_date_and_time(word.c_str(), true);
  if (time && other && time->unix_ns != other->unix_ns) return std::nullopt;
  return time ? time : other;
}

DateOrder parse_date_order(std::string_view text) {
  const std::string word = folded(text);
  if (word == "day-first") return DateOrder::day_first;
  if (word == "month-first") return DateOrder::month_first;
  throw InputError{"write day-first or month-first."};
}

}  // namespace fabscope
