#pragma once

#include "analysis/hosts/links/survey.h"
#include "analysis/render/json_values.h"

namespace fabscope::links {

/// A finding of `fabscope accept`, with every key and no place.
Json finding_json(const std::string& cause, const std::string& summary, const std::string& evidence,
                  const std::string& action);
/// Gives it the place of a NIC, whose cable leads to `peer`.
void place_at(Json& finding, const Nic& nic, const End& peer);

/// What links.json holds. `nics` are the fabric's after the survey, with what they counted in it.
Json json_report(const Survey& survey, const std::vector<Nic>& nics);

}  // namespace fabscope::links
