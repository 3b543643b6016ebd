// NCCL's words for what a call is, as the trace has them.
#pragma once

#include "plugin/record/recorder.h"

namespace fabscope::plugin {

struct Function {
  spool::Name name;
  bool is_send;
  /// NCCL turns its data into int8 before its task, which is all that a graph's replay has.
  bool is_untyped;
  bool counts_one_share;  ///< And not those of all members.
};

struct Datatype {
  spool::Name name;
  std::int64_t bytes;  ///< 0 if it is not known.
};

/// Each takes null too, and is quick for a text that the thread has met lately.
Function function_called(Recorder& recorder, const char* nccl_name);
Datatype datatype_called(Recorder& recorder, const char* nccl_name);
spool::Name name_of(Recorder& recorder, const char* text);

}  // namespace fabscope::plugin
