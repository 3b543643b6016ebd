#pragma once

#include "analysis/analyzers/common/network.h"

namespace fabscope {

/// Gathers what a run was made of, and how it fell back, from each rank in turn.
class SetupSums {
 public:
  void add_rank(int rank, const trace::RankTrace& trace);
  /// `first` gives what is the same on all ranks.
  [[nodiscard]] Setup finish(const trace::RankTrace& first, const Network& network) const;

  /// The first value that any rank has for an attribute that names a fallback; empty if none.
  [[nodiscard]] std::string reason(const std::string& attribute) const;

 private:
  Setup setup_;
  trace::StampSources stamps_;
  std::map<std::string, std::string> reasons_;
};

}  // namespace fabscope
