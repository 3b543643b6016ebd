// The load of `serving`: drawn from a seed, or read from a public trace.
#pragma once

#include <filesystem>

#include "workloads/input/options.h"
#include "workloads/input/timestamps.h"

namespace fabscope::serving {

inline constexpr std::int64_t max_requests = 1'000'000;
inline constexpr std::int64_t max_output_tokens = 1 << 20;

struct Request {
  Seconds arrival;  ///< After the first.
  std::int64_t input_tokens, output_tokens;
  /// The prompt's start, in blocks. Equal numbers stand for equal tokens up to there.
  std::vector<std::int64_t> blocks{};

  auto operator<=>(const Request&) const = default;
};

struct Requests {
  std::vector<Request> list;  ///< By arrival.
  std::int64_t block_tokens = 1;
  std::string source{};     ///< poisson, bursty, or the trace's format.
  std::int64_t failed = 0;  ///< Rows without tokens, which are left out.
};

OptionSpecs request_options();
/// These throw InputError.
Requests read_requests(const Options& options);
/// `time_unit` is that of times which are plain numbers.
Requests read_request_trace(const std::filesystem::path& path,
                            std::optional<Seconds> time_unit = {},
                            DateOrder order = DateOrder::unknown);

}  // namespace fabscope::serving

namespace fabscope::option {

constexpr Option<int> prefixes{
    "prefixes",
    "How many prefixes the requests share",
    {.min = 1, .max = serving::max_requests, .needs = "no --request-trace"}};

}  // namespace fabscope::option
