#include "workloads/input/timestamps.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <string>

#include "workloads/input/text.h"

namespace fabscope {
namespace {

constexpr std::int64_t ns_per_s = 1'000'000'000;

std::optional<Timestamp> parse_unix_time(std::string text) {
  // Thousands may be grouped, and the decimal mark a comma.
  std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\''; });
  for (const char mark : {',', '.'}) {
    if (std::ranges::count(text, mark) > 1) std::erase(text, mark);
  }
  std::ranges::replace(text, ',', '.');
  char* rest = nullptr;
  long double time = std::strtold(text.c_str(), &rest);  // A double cannot hold the nanoseconds.
  if (*rest != 0) return std::nullopt;
  for (int unit = 0; unit < 4; ++unit, time *= 1000) {
    if (time >= 1e18L && time < 9e18L) return Timestamp{std::llround(time)};
  }
  return std::nullopt;
}

class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_{text} {}

  /// Of up to `maximum` digits; -1 if there is none.
  int number(int maximum) {
    int value = -1;
    for (; maximum > 0 && !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9'; --maximum) {
      value = std::max(value, 0) * 10 + (rest_[0] - '0');
      rest_.remove_prefix(1);
    }
    return value;
  }

  /// The letter, if it is one of these; else 0.
  char take(std::string_view letters) {
    if (rest_.empty() || letters.find(rest_[0]) == letters.npos) return 0;
    const char letter = rest_[0];
    rest_.remove_prefix(1);
    return letter;
  }

  bool take_word(std::string_view word) {
    rest_ = trim(rest_);
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  [[nodiscard]] std::string_view rest() const { return trim(rest_); }

 private:
  std::string_view rest_;
};

/// Since midnight.
std::optional<std::int64_t> take_time_of_day_ns(Scanner& text) {
  int hour = text.number(2);
  text.take(":");
  const int minute = text.number(2);
  text.take(":");
  const int second = std::max(text.number(2), 0);
  std::int64_t fraction_ns = 0;
  if (text.take(".,")) {
    std::int64_t unit = ns_per_s;
    for (int digit = 0; (digit = text.number(1)) >= 0;) fraction_ns += digit * (unit /= 10);
  }
  if (hour < 0 || hour > 23 || minute < 0 || minute > 59 || second > 60) return std::nullopt;
  if (text.take_word("am")) hour %= 12;
  if (text.take_word("pm")) hour = hour % 12 + 12;
  return ((hour * 60 + minute) * 60 + second) * ns_per_s + fraction_ns;
}

std::optional<Timestamp> parse_date_and_time(Scanner text) {
  const int year = text.number(4);
  text.take("-/.");
  const auto month = static_cast<unsigned>(text.number(2));
  text.take("-/.");
  const auto day = static_cast<unsigned>(text.number(2));
  const auto date = std::chrono::year{year} / std::chrono::month{month} / std::chrono::day{day};
  if (year < 1970 || year > 2250 || !date.ok() || !text.take("t _")) return std::nullopt;
  const auto time_ns = take_time_of_day_ns(text);
  if (!time_ns) return std::nullopt;

  const std::chrono::nanoseconds midnight = std::chrono::sys_days{date}.time_since_epoch();
  Timestamp time{midnight.count() + *time_ns};
  const bool is_utc = text.take_word("z") || text.take_word("utc") || text.take_word("gmt");
  const char sign = text.take("+-");
  time.lacks_zone = !is_utc && !sign;
  // A zone's name alone is ambiguous: CST stands for three.
  if (!sign) return text.rest().empty() ? std::optional{time} : std::nullopt;
  const int hours = text.number(2);
  text.take(":");
  const int minutes = std::max(text.number(2), 0);
  if (hours < 0 || hours > 14 || minutes > 59) return std::nullopt;
  time.unix_ns -= (sign == '-' ? -60 : 60) * ns_per_s * (hours * 60 + minutes);
  return time;
}

}  // namespace

std::optional<Timestamp> parse_timestamp(std::string_view text) {
  const std::string lower = folded(text);
  if (const auto time = parse_date_and_time(Scanner{lower})) return time;
  return parse_unix_time(lower);
}

}  // namespace fabscope
