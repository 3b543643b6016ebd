// The witness is preloaded into a rank. It stands between the rank and the plugin, shares no code
// with the recorder, and counts each call after it has returned, in the mapped file
// $WITNESS_FOLDER/RANK. With WITNESS_KILL="RANK STAGE NANOSECONDS", the kernel kills that rank so
// long after that stage has begun.
#pragma once

#include <array>
#include <cstdint>

namespace fabscope::testing {

enum Stage : int { running, sealing, ended };

struct Testimony {
  std::int64_t collectives;  ///< Enqueued.
  std::int64_t posted;       ///< Sends, and buffers of receives.
  std::int64_t completed;
  std::int64_t completed_bytes;
  std::array<std::int64_t, 3> began_ns;  ///< By stage; 0 if it never did.
};

}  // namespace fabscope::testing
