// One run of an nccl-tests program as it printed itself, in either form.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analysis/importers/logs/logged_run.h"

namespace fabscope::logs {

struct Printed {
  double value = 0;
  double rounding = 0;  ///< Half of its last digit.
};

/// Half of a row.
struct PrintedResult {
  bool in_place = false;
  std::optional<Printed> time_us;  ///< Empty where it printed the CPU's time instead.
  Printed algbw, busbw;
  std::optional<double> check;  ///< Wrong elements; in old releases, the largest error.
};

struct PrintedRow {
  std::uint64_t size = 0;
  std::uint64_t count = 0;
  std::string type;
  std::string redop;  ///< Empty for none.
  std::optional<int> root;
  std::vector<PrintedResult> results;
  std::size_t halves = 0;  ///< That were read: those, and any that has only N/A.
};

/// Any other number is damage.
constexpr bool is_rank(std::int64_t number) { return number >= 0 && number < 1 << 22; }

struct PrintedDevice {
  int group = 0;
  std::string host, gpu;
};

struct PrintedRun {
  std::string program;  ///< As it names itself.
  std::string command;  ///< An nccl-tests program that the lines before it mention.
  std::string library = "NCCL";
  std::string library_version;
  std::map<std::string, std::string> settings;
  std::map<int, PrintedDevice> devices;  ///< By rank.
  int ranks_per_device = 1;              ///< The JSON form lists only a process's first.

  bool has_redop_column = true;
  bool has_root_column = true;
  bool counts_wrong = true;
  std::vector<PrintedRow> rows;
  std::int64_t garbled_rows = 0;

  std::optional<std::int64_t> out_of_bounds;  ///< Empty without a footer.
  std::optional<double> average_busbw;
  bool is_too_slow = false;  ///< For NCCL_TESTS_MIN_BW.
  int other_jobs = 0;        ///< Whose lines are mixed with its own.
  std::string failure;
};

std::vector<PrintedRun> read_text_log(std::string_view text);
/// Empty if the text is not the JSON form. Throws InputError if it is, but is damaged.
std::vector<PrintedRun> read_json_log(std::string_view text);

/// NCCL_VERSION_CODE as in 2.28.7.
inline std::string version_text(int code) {
  const int major = code < 10'000 ? 1000 : 10'000;
  return std::to_string(code / major) + "." + std::to_string(code % major / 100) + "." +
         std::to_string(code % 100);
}

/// Whether an environment variable tunes the network. Others are nobody's business.
inline bool is_network_variable(std::string_view name) {
  for (const char* start : {"NCCL_", "RCCL_", "UCX_", "FI_", "OFI_NCCL_"}) {
    if (name.starts_with(start)) return true;
  }
  return false;
}

/// The collective that a program, a file or a word is named after; empty if none.
std::string collective_in(std::string_view name);

/// Fills `collective`, `named_by`, `ranks`, `groups` and `algo_factor`. The user's `flag` and the
/// log's `file_name` only choose among the collectives that the columns allow.
void identify(const PrintedRun& printed, std::string_view flag, std::string_view file_name,
              LoggedRun& run);

}  // namespace fabscope::logs
