#include "workloads/serving/requests.h"

#include <fmt/format.h>

#include <random>

#include "workloads/core/random.h"
#include "workloads/model/model_options.h"

namespace fabscope::serving {
namespace {

std::optional<double> read_rate(const Options& options) { return options.real("rate", 1e-3, 1e9); }

/// The gaps follow a gamma distribution, which is Poisson's at a coefficient of variation of 1.
Requests draw_requests(const Options& options) {
  Requests requests{.source =
                        options.choice("arrivals", {"poisson", "bursty"}).value_or("poisson")};
  const double variation =
      requests.source == "bursty" ? options.real("burstiness", 0.01, 100).value_or(4) : 1;
  std::gamma_distribution gap{1 / (variation * variation),
                              variation * variation / read_rate(options).value_or(10)};
  Request next{Seconds{0}, options.integer("context", 1, max_context).value_or(default_context),
               options.integer("output-tokens", 1, max_output_tokens).value_or(128)};
  const auto prefixes = options.integer("prefixes", 1, max_requests);
  if (prefixes) {
    const double share = options.real("prefix-share", 1e-6, 1).value_or(0.5);
    requests.block_tokens =
        std::max<std::int64_t>(1, std::llround(share * static_cast<double>(next.input_tokens)));
  }
  Random for_gaps{read_seed(options), 0};
  Random for_prefixes{read_seed(options), 1};
  for (auto left = options.integer("requests", 1, max_requests).value_or(100); left > 0; --left) {
    if (prefixes) next.blocks = {static_cast<std::int64_t>(for_prefixes.below(*prefixes))};
    requests.list.push_back(next);
    next.arrival += Seconds{gap(for_gaps)};
  }
  return requests;
}

}  // namespace

Requests read_requests(const Options& options) {
  auto requests = options.get("request-trace", read_request_trace);
  if (!requests) return draw_requests(options);
  std::vector<Request>& list = requests->list;
  const auto count = options.integer("requests", 1, max_requests).value_or(std::ssize(list));
  if (count > std::min(max_requests, std::ssize(list))) {
    options.reject(
        "requests",
        fmt::format("the trace has {} requests, and a run takes up to {}. Choose how many.",
                    list.size(), max_requests));
  }
  list.resize(count);
  if (const auto rate = read_rate(options); rate && list.back().arrival > Seconds{0}) {
    const double stretch = static_cast<double>(count - 1) / *rate / list.back().arrival.count();
    for (Request& request : list) request.arrival *= stretch;
  }
  return std::move(*requests);
}

}  // namespace fabscope::serving
