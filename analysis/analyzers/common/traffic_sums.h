#pragma once

#include <map>

#include "analysis/analyzers/common/survey.h"

namespace fabscope {

/// Gathers the rank-to-rank matrices, from one sender after the other in rising order.
class TrafficSums {
 public:
  /// A run's recorded sends.
  void add_rank(int rank, const trace::RankTrace& trace, const Survey& survey);

  /// The matrix of these names, which is good until the next call.
  TrafficMatrix& matrix(std::string_view phase, std::string_view collective,
                        std::string_view group);
  /// Whether `count` more flows fit. If not, the matrix gives up those that it has.
  bool make_room(TrafficMatrix& matrix, std::size_t count);

  std::vector<TrafficMatrix> finish(int ranks);

 private:
  std::vector<TrafficMatrix> matrices_;
  std::map<std::tuple<std::string, std::string, std::string>, std::size_t, std::less<>> places_;
  std::size_t flows_ = 0;
};

}  // namespace fabscope
