// `fabscope analyze` under mpirun. The first rank analyzes and prints, and all read files for it.
#pragma once

#include "analysis/trace/workers.h"

namespace fabscope {

/// Our rank, if an MPI launcher has started several.
std::optional<int> rank_among_several();

/// For every rank but the first: becomes fabscope-relay.
[[noreturn]] void become_relay();

/// For the first rank: a worker on each rank, reached through a fabscope-relay that is our child.
class RankWorkers final : public reading::Workers {
 public:
  /// Throws if MPI does not start.
  RankWorkers();

  [[nodiscard]] std::size_t count() const override { return count_; }
  void ask(std::size_t worker, std::string_view question) override;
  std::optional<std::string> answer(std::size_t worker) override;

 private:
  [[nodiscard]] std::string receive() const;

  reading::Fork relay_;
  std::size_t count_;
};

}  // namespace fabscope
