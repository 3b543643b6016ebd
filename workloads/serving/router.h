#pragma once

#include "workloads/serving/requests.h"
#include "workloads/serving/settings.h"

namespace fabscope::serving {

/// Where a request goes, and how many of its tokens are there already.
struct Route {
  int prefill, decode;  ///< Instances.
  int attention;        ///< With DP attention, the decode instance's rank that holds its cache.
  std::int64_t cached_in_prefill, cached_in_decode;
};

/// A route for each request. The router goes by the configured times and never by measured ones, so
/// the same requests make the same KV traffic on any fabric, and in a plan.
std::vector<Route> route(const Requests& requests, const Settings& settings);

}  // namespace fabscope::serving
