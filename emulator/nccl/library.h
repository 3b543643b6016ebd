// NCCL, loaded at run time: the emulator starts without it, and LD_LIBRARY_PATH picks the release.
#pragma once

#include <nccl.h>

#include <string>

namespace fabscope::gpu {

struct NcclLibrary {
  int version;
  decltype(&ncclGetErrorString) error_string;
  decltype(&ncclGetLastError) last_error;
  decltype(&ncclGetUniqueId) get_unique_id;
  decltype(&ncclCommInitRank) init_rank;
  decltype(&ncclCommGetAsyncError) async_error;
  decltype(&ncclCommDestroy) destroy;
  decltype(&ncclGroupStart) group_start;
  decltype(&ncclGroupEnd) group_end;
  decltype(&ncclAllReduce) all_reduce;
  decltype(&ncclAllGather) all_gather;
  decltype(&ncclReduceScatter) reduce_scatter;
  decltype(&ncclBroadcast) broadcast;
  decltype(&ncclSend) send;
  decltype(&ncclRecv) receive;

  [[nodiscard]] std::string version_text() const;
};

/// Throws if there is no NCCL, or only one too old to attribute transfers.
const NcclLibrary& nccl();

void require(ncclResult_t result, const char* what);

}  // namespace fabscope::gpu
