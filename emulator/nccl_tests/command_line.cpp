#include "emulator/nccl_tests/command_line.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <span>

#include "workloads/input/text.h"
#include "workloads/job/registry.h"

namespace fabscope::nccl_tests {
namespace {

struct Program {
  std::string_view name, workload;
};

constexpr std::array<Program, 6> programs{{{"all_reduce_perf", "allreduce"},
                                           {"all_gather_perf", "allgather"},
                                           {"reduce_scatter_perf", "reducescatter"},
                                           {"alltoall_perf", "alltoall"},
                                           {"broadcast_perf", "broadcast"},
                                           {"sendrecv_perf", "sendrecv"}}};

/// A flag of nccl-tests that is no option of a job, and the values that ask for what we do anyway.
struct ForeignFlag {
  char letter;
  std::string_view name;
  std::int64_t low, high;
  std::string_view lacked;
};

constexpr std::array<ForeignFlag, 17> foreign_flags{
    {{'a', "average", 0, 3, "other averages"},
     {'m', "agg_iters", 1, 1, "aggregated operations"},
     {'N', "run_cycles", 1, 1, "repeated cycles"},
     {'p', "parallel_init", 0, 1, "other ways to start"},  // With one thread both are the same.
     {'z', "blocking", 0, 0, "blocking collectives"},
     {'y', "stream_null", 0, 0, "collectives on the null stream"},
     {'C', "report_cputime", 0, 0, "column of CPU time"},
     {'S', "report_timestamps", 0, 0, "column of timestamps"},
     {'J', "output_file", 1, 0, "JSON in nccl-tests' form, but `fabscope analyze --json`"},
     {'R', "local_register", 0, 0, "buffers registered with NCCL"},
     {'x', "cta_policy", -1, 0, "choice of CTA policy"},
     {'D', "device_implementation", 0, 0, "collectives on NCCL's device API"},
     {'V', "device_cta_count", 16, 16, "collectives on NCCL's device API"},
     {'M', "memory", 0, 0, "report of GPU memory"},
     {'u', "unalign", 0, 0, "misaligned buffers"},
     {'I', "per_iter_timing", 0, 0, "columns per iteration, but percentiles in `fabscope analyze`"},
     {'K', "per_iter_skip", 0, 0, "skipping of iterations, but warm-up by -w"}}};

/// Builds with MPI are often given the suffix _mpi.
std::string program_named(std::string_view path) {
  std::string_view name = path.substr(path.rfind('/') + 1);
  if (name.ends_with("_mpi")) name.remove_suffix(4);
  return std::string{name.ends_with("_perf") ? name : ""};
}

std::string_view workload_of(const std::string& program) {
  std::string known;
  for (const auto& [name, workload] : programs) {
    if (name == program) return workload;
    known.append(known.empty() ? "" : ", ").append(name);
  }
  throw InputError{fmt::format("fabscope has no {}. Use one of: {}.", program, known)};
}

/// Takes the flag off the front with its value, however getopt lets the two be written.
std::optional<std::string> take_value(std::span<const std::string>& words, char letter,
                                      std::string_view name) {
  const std::string& word = words.front();
  const std::string short_form{'-', letter};
  const std::string long_form = fmt::format("--{}", name);
  if (word == short_form || word == long_form) {
    if (words.size() < 2) throw InputError{word + " needs a value. See --help."};
    std::string value = words[1];
    words = words.subspan(2);
    return value;
  }
  if (!word.starts_with(short_form) && !word.starts_with(long_form + "=")) return std::nullopt;
  words = words.subspan(1);
  return word.substr(word.starts_with(short_form) ? 2 : long_form.size() + 1);
}

std::int64_t accepted_value(const ForeignFlag& flag, const std::string& text) {
  for (std::int64_t value = flag.low; value <= flag.high; ++value) {
    if (trim(text) == fmt::to_string(value)) return value;
  }
  throw InputError{fmt::format("-{}/--{} {}: fabscope has no {}. Leave this flag out.", flag.letter,
                               flag.name, text, flag.lacked)};
}

/// nccl-tests reads only a unit's first letter, so its 1GB is our 1G.
std::string as_binary(const std::string& size) {
  const std::size_t unit = size.find_first_of("kKmMgG");
  return unit == size.npos ? size : size.substr(0, unit + 1);
}

bool take_size(std::span<const std::string>& words, std::vector<std::string>& arguments) {
  for (const char* key : {"minbytes", "maxbytes", "stepbytes"}) {
    if (const auto size = take_value(words, find_option(key)->short_flag, key)) {
      arguments.push_back(fmt::format("--{}={}", key, as_binary(*size)));
      return true;
    }
  }
  return false;
}

bool take_foreign(std::span<const std::string>& words, Average& average) {
  return std::ranges::any_of(foreign_flags, [&](const ForeignFlag& flag) {
    std::span<const std::string> rest = words;
    const auto text = take_value(rest, flag.letter, flag.name);
    // Its --memory takes a number, and ours a word.
    if (!text || (flag.name == "memory" && text->find_first_of("0123456789") == text->npos))
      return false;
    words = rest;
    const std::int64_t value = accepted_value(flag, *text);
    if (flag.name == "average") average = static_cast<Average>(value);
    return true;
  });
}

}  // namespace

CommandLine::CommandLine(const std::vector<std::string>& words)
    : program{program_named(words.at(0))}, arguments{words[0]} {
  std::span<const std::string> rest = std::span{words}.subspan(1);
  if (program.empty() && !rest.empty() && !rest[0].starts_with('-')) {
    program = program_named(rest[0]);
    if (!program.empty()) rest = rest.subspan(1);
  }
  if (!program.empty()) arguments.emplace_back(workload_of(program));
  while (!rest.empty()) {
    if (take_foreign(rest, average) || (!program.empty() && take_size(rest, arguments))) continue;
    arguments.push_back(rest.front());
    rest = rest.subspan(1);
  }
}

Options variables() {
  Options set;
  for (const char* name : {"NCCL_TESTS_DEVICE", "NCCL_TESTS_MIN_BW"}) {
    if (const char* text = std::getenv(name); text && *text) set.set(name, text, name);
  }
  return set;
}

std::string program_of(const std::string& workload) {
  const auto* found = std::ranges::find(programs, workload, &Program::workload);
  return std::string{found == programs.end() ? "" : found->name};
}

}  // namespace fabscope::nccl_tests
