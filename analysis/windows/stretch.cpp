#include "analysis/windows/stretch.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <ctime>

#include "workloads/input/input_error.h"
#include "workloads/input/timestamps.h"

namespace fabscope {
namespace {

constexpr std::int64_t second_ns = 1'000'000'000, day_ns = 86'400 * second_ns;

/// Of a time that was read as if it were UTC.
std::int64_t from_local(std::int64_t ns) {
  const std::time_t seconds = ns / second_ns;
  std::tm parts{};
  ::gmtime_r(&seconds, &parts);
  parts.tm_isdst = -1;
  return std::mktime(&parts) * second_ns + ns % second_ns;
}

std::int64_t unix_ns_of(Stretch::Moment moment, TimeSpan run, const char* flag) {
  if (moment.kind == Stretch::Moment::date) return moment.ns;
  if (moment.kind == Stretch::Moment::since_start) return run.start_ns + moment.ns;
  const auto distance = [&](std::int64_t ns) {
    return std::max({run.start_ns - ns, ns - run.end_ns, std::int64_t{0}});
  };
  std::int64_t nearest = 0;
  for (std::int64_t day = run.start_ns / day_ns - 1; day <= run.end_ns / day_ns + 1; ++day) {
    const std::int64_t ns = from_local(day * day_ns + moment.ns);
    if (distance(ns) == 0 && distance(nearest) == 0)
      throw InputError{
          fmt::format("{}: the run has that time on several days. Give the date too.", flag)};
    if (distance(ns) < distance(nearest)) nearest = ns;
  }
  return nearest;
}

}  // namespace

Stretch::Moment parse_moment(std::string_view text) {
  if (const auto date = parse_timestamp(text))
    return {Stretch::Moment::date, date->lacks_zone ? from_local(date->unix_ns) : date->unix_ns};
  if (const auto time = parse_timestamp(fmt::format("2020-01-01 {}", text));
      time && time->lacks_zone && text.find(':') != text.npos)
    return {Stretch::Moment::time_of_day, time->unix_ns % day_ns};
  try {
    return {Stretch::Moment::since_start, std::llround(parse_time(text).count() * 1e9)};
  } catch (const InputError&) {
    throw InputError{fmt::format(
        "'{:.60}' is not a moment. Write it like 14:05, '2026-03-01 14:05:30', a Unix time, or 90s "
        "for so long after the start.",
        text)};
  }
}

TimeSpan Stretch::within(TimeSpan run) const {
  TimeSpan span{from ? unix_ns_of(*from, run, "--from") : 0,
                until ? unix_ns_of(*until, run, "--until") : open_end_ns};
  if (last) span.start_ns = std::min(span.end_ns, run.end_ns) - std::llround(last->count() * 1e9);
  if (from && until && span.is_empty())
    throw InputError{"--from is not before --until. Change one of them."};
  if ((span & run).is_empty()) {
    throw InputError{
        fmt::format("the run lasted from {}, so it has nothing in that stretch. Change {}.",
                    local_times(run), last ? "--last or --until" : "--from or --until")};
  }
  return {span.start_ns <= run.start_ns ? 0 : span.start_ns,
          span.end_ns >= run.end_ns ? open_end_ns : span.end_ns};
}

std::string local_time(std::int64_t unix_ns) {
  return fmt::format("{:%Y-%m-%d %H:%M:%S %Z}", fmt::localtime(unix_ns / second_ns));
}

std::string local_times(TimeSpan span) {
  const std::string start = local_time(span.start_ns),
                    end = local_time(span.end_ns + second_ns - 1);
  constexpr std::size_t date = 11, date_and_time = 19;
  const bool is_one_zone = start.substr(date_and_time) == end.substr(date_and_time);
  return fmt::format("{} to {}", is_one_zone ? start.substr(0, date_and_time) : start,
                     start.substr(0, date) == end.substr(0, date) ? end.substr(date) : end);
}

}  // namespace fabscope
