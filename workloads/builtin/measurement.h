// The frame round a repeated step: connect, warm up, measure between two barriers, and check.
#pragma once

#include "workloads/job/options.h"
#include "workloads/rank.h"

namespace fabscope {

struct Repeats {
  /// Reads iters, warmup_iters, check and compute.
  explicit Repeats(const Options& options);

  std::int64_t iterations;
  std::int64_t warmups;
  std::int64_t checks;
  Seconds compute;  ///< Per iteration. The step spends it.
  std::int64_t graph_launches = 0;
};

/// A buffer, and what it holds.
struct Content {
  Buffer buffer;
  Pattern pattern;
};

/// One rank's part in an iteration.
class Step {
 public:
  virtual ~Step() = default;

  /// Enqueues operations that make the step's connections and move nothing.
  virtual void connect() = 0;
  /// Enqueues one iteration, and returns the communication that ends it.
  virtual Ticket enqueue() = 0;
  /// What the step reads, and what it must then have written. Each `round` has other data.
  [[nodiscard]] virtual std::vector<Content> inputs(std::uint64_t round) const = 0;
  [[nodiscard]] virtual std::vector<Content> outputs(std::uint64_t round) const = 0;
};

/// The first check looks at what the measured iterations left; each further one runs the step
/// again with new data. `stream` takes the kernels and the graph. `label` is for progress.
Task measure(Rank& rank, Stream stream, Step& step, const Repeats& repeats,
             const std::string& phase, const std::string& label);

}  // namespace fabscope
