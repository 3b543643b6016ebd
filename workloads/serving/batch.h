#pragma once

#include <deque>

#include "workloads/serving/service.h"

namespace fabscope::serving {

/// A decode instance's continuous batching: requests join and leave between steps.
class Batch {
 public:
  struct Step {
    Seconds time;
    std::vector<std::int64_t> tokens;  ///< That each rank puts through the model, drafts included.
    std::vector<Mark> marks;           ///< For the step's last operation to time.
  };

  explicit Batch(const Service& service) : service_{service} {}

  /// Its cache has arrived.
  void add(int request) { waiting_.push_back({request}); }
  [[nodiscard]] bool is_empty() const { return running_.empty() && waiting_.empty(); }
  Step next_step();

 private:
  struct Member {
    int request;
    std::int64_t made = 0;  ///< Output tokens.
    bool has_cache = true;
  };

  [[nodiscard]] std::int64_t held(const Member& member) const;
  /// Returns the tokens whose cache must be computed again.
  std::int64_t fit_to_capacity(std::vector<Mark>& marks);

  const Service& service_;
  std::deque<Member> waiting_;
  std::vector<Member> running_;  ///< The newest last.
};

}  // namespace fabscope::serving
