// What a report holds, beside its rows, when it comes from nccl-tests' output.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

namespace fabscope {

struct CollectiveRow;
struct Report;

enum class Outcome { ok, wrong_values, failed, cut_short };

/// One start of an nccl-tests program.
struct LoggedRun {
  std::string collective;  ///< Empty if the log does not tell.
  std::string named_by;    ///< log, flag, columns, command or file name.
  Outcome outcome = Outcome::ok;
  std::string failure;       ///< The first line that tells of one.
  std::optional<int> ranks;  ///< In one communicator.
  std::optional<double> algo_factor;
  int groups = 1;
  int hosts = 0;
  std::int64_t sizes = 0;
  std::optional<double> average_busbw_gbytes_per_s;  ///< The footer's.
  std::map<std::string, std::string> settings;
};

/// Adds nothing to a report of traces.
void add_log_json(nlohmann::ordered_json& document, const Report& report);

}  // namespace fabscope
