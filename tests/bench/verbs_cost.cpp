// The instructions that a transfer takes at both ends, on our verbs transport and on NCCL's own.
// Callgrind counts them, over the same verbs double, with nothing being recorded.
#include <fmt/format.h>

#include <fstream>

#include "tests/bench/bench.h"
#include "tests/bench/nccl_net.h"

namespace fabscope::bench {
namespace {

constexpr int counted = 2048;

struct Case {
  const char* link;
  int bytes;
  int open_at_once;
};

/// For one transfer.
struct Instructions {
  double in_all = 0;
  double in_double = 0;  ///< With what that calls, and so with the copy of the data.
};

/// The line after `calls=` has the callee's cost, with all that it calls; `cob=` names its library
/// if that is not the caller's.
Instructions read_callgrind(const std::filesystem::path& file) {
  Instructions sum;
  std::ifstream lines{file};
  bool enters_double = false;
  for (std::string line; std::getline(lines, line);) {
    const auto cost = [&] { return std::stod(line.substr(line.find(' ') + 1)) / counted; };
    if (line.starts_with("totals:")) sum.in_all = cost();
    if (line.starts_with("cob="))
      enters_double =
          line.ends_with(std::filesystem::path{FABSCOPE_VERBS_DOUBLE}.filename().string());
    if (line.starts_with("calls=") && std::getline(lines, line) &&
        std::exchange(enters_double, false) && line.find(' ') != std::string::npos) {
      sum.in_double += cost();
    }
  }
  if (sum.in_double == 0) throw std::runtime_error{"callgrind saw no call of the verbs double"};
  return sum;
}

Instructions count(const std::string& carrier, const Case& each) {
  const ScratchFolder folder;
  const std::filesystem::path file = folder.path() / "callgrind";
  output_of({"valgrind", "--tool=callgrind", "--toggle-collect=counted_transfers",
             "--compress-strings=no", "--callgrind-out-file=" + file.string(),
             testing::program("fabscope-bench-transfers"), carrier, each.link,
             fmt::to_string(each.bytes), fmt::to_string(each.open_at_once),
             fmt::to_string(counted)});
  return read_callgrind(file);
}

}  // namespace

void bench_verbs_cost(int /*rounds*/, Results& results) {
  if (!has_nccl_net())
    return fmt::print(stderr, "verbs-cost is left out: this build has no NCCL\n");
  // NCCL keeps eight steps open. Above 8 KiB, InfiniBand's adaptive routing takes two writes.
  for (const Case& each : {Case{"roce", 128, 8}, Case{"roce", 128, 1}, Case{"infiniband", 16384, 8},
                           Case{"infiniband", 16384, 1}}) {
    const Instructions ours = count(FABSCOPE_PLUGIN_PATH, each), theirs = count("nccl", each);
    const auto add = [&](const char* what, double our_count, double their_count) {
      results.add(fmt::format("instructions {}, {}, {} bytes, {} open; at most NCCL's", what,
                              each.link, each.bytes, each.open_at_once),
                  {our_count}, 0, std::nullopt, their_count);
    };
    add("outside the double", ours.in_all - ours.in_double, theirs.in_all - theirs.in_double);
    add("with the double", ours.in_all, theirs.in_all);
  }
}

}  // namespace fabscope::bench
