#include "workloads/input/timestamps.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <string>

#include "workloads/input/decimal.h"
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

std::optional<Timestamp> parse_date_and_time(const char* text) {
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
             "%b %d, %Y", "%b %d %Y"}) ||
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

std::optional<Timestamp> parse_timestamp(std::string_view text) {
  const auto time = parse_unix_time(text);
  return time ? time : parse_date_and_time(folded(text).c_str());
}

}  // namespace fabscope
