// Logs in the layout of nccl-tests 2.17, with times of a test's choosing.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

namespace fabscope::testing {

/// An AllReduce of floats. The sizes start at 1 MB and double.
struct MadeUpLog {
  std::vector<double> times_us;
  int ranks = 4;
  std::uint64_t first_size = 1'000'000;
  int version = 22807;

  [[nodiscard]] std::string heading() const {
    std::string text = fmt::format(
        "# nccl-tests version 2.17.6 nccl-headers={0} nccl-library={0}\n"
        "# Collective test starting: all_reduce_perf\n"
        "# nThread 1 nGpus 1 minBytes 8 maxBytes 9 step: 2(factor) warmup iters: 5 iters: 20 "
        "agg iters: 1 validation: 1 graph: 0\n#\n# Using devices\n",
        version);
    for (int rank = 0; rank < ranks; ++rank) {
      text += fmt::format("#  Rank {:2} Group  0 Pid 7 on 4gpu{} device  0 [0000:1b:00] Some GPU\n",
                          rank, rank / 2);
    }
    return text +
           "#\n#                              out-of-place              in-place\n"
           "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
           "# (B) (elements) (us) (GB/s) (GB/s) (us) (GB/s) (GB/s)\n";
  }

  [[nodiscard]] std::string rows() const {
    std::string text;
    std::uint64_t size = first_size;
    for (const double time : times_us) {
      const double algbw = static_cast<double>(size) / time / 1e3;
      const std::string half = fmt::format("  {:7.2f}  {:6.2f}  {:6.2f}       0", time, algbw,
                                           algbw * 2 * (ranks - 1) / ranks);
      text +=
          fmt::format("{:12}  {:12}     float     sum      -1{}{}\n", size, size / 4, half, half);
      size *= 2;
    }
    return text;
  }

  [[nodiscard]] std::string text() const {
    return heading() + rows() +
           "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 12.5 \n#\n";
  }
};

}  // namespace fabscope::testing
