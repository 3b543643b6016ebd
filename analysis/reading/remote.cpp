#include "analysis/reading/remote.h"

#include <fmt/format.h>
#include <sys/time.h>

#include <csignal>

#include "analysis/reading/packing.h"
#include "analysis/trace/rank_trace.h"

namespace fabscope::reading {
namespace {

/// A file takes some 20 ms of CPU time for each MiB. Waiting for a disk does not count.
void limit_cpu_time(const std::string& path) {
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  const itimerval limit{.it_value = {static_cast<time_t>(5 + (error ? 0 : 10 * bytes >> 20)), 0}};
  std::signal(SIGVTALRM, SIG_DFL);
  ::setitimer(ITIMER_VIRTUAL, &limit, nullptr);
}

Reading reading_of(std::optional<std::string> answer, const std::filesystem::path& path) {
  Reading reading;
  if (!answer) {
    reading.damage = fmt::format(
        "cannot read {}: the process that read it died, so it is damaged, or memory ran out.",
        path.string());
    return reading;
  }
  unpack(std::move(*answer), reading);
  return reading;
}

}  // namespace

std::string read_as_asked(std::string_view question) {
  std::string path;
  Request request;
  unpack(std::string{question}, path, request);
  limit_cpu_time(path);
  const Reading reading = read(request, [&] {
    trace::RankTrace trace =
        trace::read_cut(path, request.with_operations, request.cut, unused_columns);
    if (request.with_overview || !request.windows.is_empty()) trace::read_windows(path, trace);
    return trace;
  });
  return pack(reading);
}

ReadRanks read_with(Workers& workers, const std::map<int, std::filesystem::path>& files,
                    std::optional<BitRate> line_rate) {
  return [&workers, &files, line_rate](const std::vector<int>& ranks, const auto& ask,
                                       const auto& take) {
    const auto question = [&](std::size_t i) {
      return pack(files.at(ranks[i]).string(), ask(ranks[i]));
    };
    workers.spread(ranks.size(), question, [&](std::size_t i, std::optional<std::string> answer) {
      Reading reading = reading_of(std::move(answer), files.at(ranks[i]));
      if (line_rate) {
        reading.trace.attributes["line_rate_bits_per_s"] = line_rate->bits_per_s;
        reading.trace.attributes["line_rate_source"] = "flag";
      }
      take(ranks[i], reading);
    });
  };
}

}  // namespace fabscope::reading
