#pragma once

#include <memory>

#include "tests/nccl_job/log.h"

namespace nccl_job {

/// One rank's communicators, and the running of scenarios on them.
class Job {
 public:
  explicit Job(const Options& options);

  void run(const Run& run, std::size_t bytes);
  [[nodiscard]] bool all_is_right() const { return all_is_right_; }

 private:
  using Groups = std::vector<Group>;

  [[nodiscard]] Groups make(const Run& run, std::size_t bytes, int iteration) const;
  void prepare(Groups& groups);
  void check(const Groups& groups);
  void call(const Run& run, std::size_t bytes, int iterations);
  void replay(const Run& run, std::size_t bytes, int iterations);

  const Options& options_;
  Communicator world_;
  std::unique_ptr<Communicator> split_;
  Log log_;
  std::uint32_t seed_ = 0;
  bool all_is_right_ = true;
};

}  // namespace nccl_job
