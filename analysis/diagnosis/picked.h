// What the diagnosis takes of one rank's single transfers. They are picked where the file is read.
#pragma once

#include "analysis/diagnosis/ends.h"

namespace fabscope::causes {

struct Wants {
  Scope scope;
  std::int64_t shift_ns = 0;    ///< Onto the common clock.
  bool last_transfers = false;  ///< The job did not end.
};

struct Picked {
  PickedEnds ends;
  std::vector<trace::TransferRow> last_transfers;

  void serialize(auto& archive) { archive(ends, last_transfers); }
};

}  // namespace fabscope::causes
