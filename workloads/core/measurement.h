// The frame round a repeated step: connect, warm up, measure between two barriers, and check.
#pragma once

#include "workloads/core/common_options.h"
#include "workloads/core/rank.h"
#include "workloads/input/options.h"

namespace fabscope {

struct Repeats {
  /// `iters` is the workload's own form of that option.
  explicit Repeats(const Options& options, const Option<std::int64_t>& iters = option::iters);
  static OptionSpecs specs(const Option<std::int64_t>& iters = option::iters) {
    return {iters, option::warmup_iters, option::check};
  }

  std::int64_t iterations;
  std::int64_t warmups;
  std::int64_t checks;
  Seconds compute{0};  ///< Per iteration. The step spends it.
  std::int64_t graph_launches = 0;
};

/// `size` is the workload's own form of that option. The result is not empty.
std::vector<Bytes> read_size_sweep(const Options& options, const Option<Bytes>& size);
inline OptionSpecs size_sweep_options(const Option<Bytes>& size) {
  return {size, option::minbytes, option::maxbytes, option::stepfactor, option::stepbytes};
}

/// What the frame goes round.
class Trial {
 public:
  virtual ~Trial() = default;

  Task run(Rank& rank, const Repeats& repeats);

 private:
  /// Enqueues what makes the connections, and fills the inputs if there will be checks.
  virtual void set_up(bool checks) = 0;
  virtual Task iterate(PhaseKind kind, std::int64_t count) = 0;
  /// So that what the warm-up left cannot pass for a result.
  virtual void spoil_outputs() {}
  virtual Task check(std::uint64_t round) = 0;
};

/// A buffer, and what it holds.
struct Content {
  Buffer buffer;
  Pattern pattern;
};

void fill(Rank& rank, Stream stream, const std::vector<Content>& contents);
/// Makes them wrong everywhere.
void spoil(Rank& rank, Stream stream, std::vector<Content> contents);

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
