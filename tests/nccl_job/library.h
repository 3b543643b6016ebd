// NCCL, loaded at run time, and what becomes of its errors and CUDA's.
#pragma once

#include <nccl.h>

#include <string>

namespace nccl_job {

struct Library {
  decltype(&ncclGetErrorString) error_string;
  decltype(&ncclGetLastError) last_error;
  decltype(&ncclGetUniqueId) get_unique_id;
  decltype(&ncclCommInitRankConfig) init_rank;
  decltype(&ncclCommSplit) split;
  decltype(&ncclCommDestroy) destroy;
  decltype(&ncclGroupStart) group_start;
  decltype(&ncclGroupEnd) group_end;
  decltype(&ncclAllReduce) all_reduce;
  decltype(&ncclAllGather) all_gather;
  decltype(&ncclReduceScatter) reduce_scatter;
  decltype(&ncclBroadcast) broadcast;
  decltype(&ncclSend) send;
  decltype(&ncclRecv) receive;
};

/// FABSCOPE_TEST_NCCL, or else libnccl.so.2 from the library path, or else the build's.
const Library& nccl();

/// Ends the process with status 3. It does not unwind, since a destructor might wait for ever on a
/// kernel whose peers have gone.
[[noreturn]] void fail(const std::string& why);

void require(ncclResult_t result, const char* what);
void require(cudaError_t result, const char* what);

}  // namespace nccl_job
