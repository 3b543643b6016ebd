#include "workloads/serving/requests.h"

#include <fmt/format.h>

#include <random>

#include "workloads/core/random.h"
#include "workloads/model/model_options.h"

namespace fabscope::option {
// clang-format off
constexpr Option<std::string> request_trace{"request-trace",
    "Requests in the Azure, Mooncake, Bailian or BurstGPT format", {.placeholder = "FILE"}};
constexpr Option<Seconds> time_unit{"time-unit", "What 1 means in its times, such as 1ms or 24h",
    {.otherwise = "the format's", .min = 1e-9, .needs = "a --request-trace"}};
constexpr Option<std::int64_t> requests{"requests", "How many requests", {.fallback = "100",
    .otherwise = "all of a trace", .min = 1, .max = serving::max_requests}};
constexpr Option<double> rate{"rate", "Requests a second", {.fallback = "10",
    .otherwise = "a trace's own", .min = 1e-3, .max = 1e9}};
constexpr Option<std::string> arrivals{"arrivals", "The gaps between requests",
    {.fallback = "poisson", .choices = "poisson, bursty", .needs = prefixes.needs}};
constexpr Option<double> burstiness{"burstiness", "The gaps' coefficient of variation",
    {.fallback = "4", .min = 0.01, .max = 100, .needs = "--arrivals bursty"}};
constexpr Option<std::int64_t> output_tokens{"output-tokens", "Tokens in an answer",
    {.fallback = "128", .min = 1, .max = serving::max_output_tokens, .needs = prefixes.needs}};
constexpr Option<double> prefix_share{"prefix-share", "How much of a prompt its prefix is",
    {.fallback = "0.5", .min = 1e-6, .max = 1, .needs = "--prefixes"}};
// clang-format on
}  // namespace fabscope::option

namespace fabscope::serving {
namespace {

/// The gaps follow a gamma distribution, which is Poisson's at a coefficient of variation of 1.
Requests draw_requests(const Options& options) {
  Requests requests{.source = options[option::arrivals]};
  const double variation = requests.source == "bursty" ? options[option::burstiness] : 1;
  std::gamma_distribution gap{1 / (variation * variation),
                              variation * variation / options[option::rate]};
  Request next{Seconds{0}, options[option::context], options[option::output_tokens]};
  const auto prefixes = options.given(option::prefixes);
  if (prefixes) {
    const double share = options[option::prefix_share];
    requests.block_tokens =
        std::max<std::int64_t>(1, std::llround(share * static_cast<double>(next.input_tokens)));
  }
  Random for_gaps{options[option::seed], 0};
  Random for_prefixes{options[option::seed], 1};
  for (auto left = options[option::requests]; left > 0; --left) {
    if (prefixes) next.blocks = {static_cast<std::int64_t>(for_prefixes.below(*prefixes))};
    requests.list.push_back(next);
    next.arrival += Seconds{gap(for_gaps)};
  }
  return requests;
}

}  // namespace

OptionSpecs request_options() {
  using namespace option;
  return {request_trace, date_order.needing(time_unit.needs),
          time_unit,     requests,
          rate,          arrivals,
          burstiness,    context.needing(prefixes.needs),
          output_tokens, prefixes,
          prefix_share};
}

Requests read_requests(const Options& options) {
  if (!options.has(option::request_trace)) return draw_requests(options);
  const auto unit = options.given(option::time_unit);
  const DateOrder order = options.given(option::date_order).value_or(DateOrder::unknown);
  auto requests = options.get(option::request_trace.name, [&](const std::string& path) {
    return read_request_trace(path, unit, order);
  });
  std::vector<Request>& list = requests->list;
  const auto count = options.given(option::requests).value_or(std::ssize(list));
  if (count > std::min(max_requests, std::ssize(list))) {
    options.reject(
        option::requests,
        fmt::format("the trace has {} requests, and a run takes up to {}. Choose how many.",
                    list.size(), max_requests));
  }
  list.resize(count);
  if (const auto rate = options.given(option::rate); rate && list.back().arrival > Seconds{0}) {
    const double stretch = static_cast<double>(count - 1) / *rate / list.back().arrival.count();
    for (Request& request : list) request.arrival *= stretch;
  }
  return std::move(*requests);
}

}  // namespace fabscope::serving
