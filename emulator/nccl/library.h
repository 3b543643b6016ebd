// NCCL, loaded at run time: the emulator starts without it, and LD_LIBRARY_PATH picks the release.
#pragma once

#include <nccl.h>

#include <string>

#include "plugin/os/symbol.h"

namespace fabscope::gpu {

struct NcclLibrary {
  static Symbol need(const char* name);
  static int usable_version();

  int version = usable_version();
  decltype(&ncclGetErrorString) error_string = need("ncclGetErrorString");
  decltype(&ncclGetLastError) last_error = need("ncclGetLastError");
  decltype(&ncclGetUniqueId) get_unique_id = need("ncclGetUniqueId");
  decltype(&ncclCommInitRank) init_rank = need("ncclCommInitRank");
  decltype(&ncclCommGetAsyncError) async_error = need("ncclCommGetAsyncError");
  decltype(&ncclCommDestroy) destroy = need("ncclCommDestroy");
  decltype(&ncclGroupStart) group_start = need("ncclGroupStart");
  decltype(&ncclGroupEnd) group_end = need("ncclGroupEnd");
  decltype(&ncclAllReduce) all_reduce = need("ncclAllReduce");
  decltype(&ncclAllGather) all_gather = need("ncclAllGather");
  decltype(&ncclReduceScatter) reduce_scatter = need("ncclReduceScatter");
  decltype(&ncclBroadcast) broadcast = need("ncclBroadcast");
  decltype(&ncclSend) send = need("ncclSend");
  decltype(&ncclRecv) receive = need("ncclRecv");

  [[nodiscard]] std::string version_text() const;
};

/// Throws if there is no NCCL, or only one too old to attribute transfers.
const NcclLibrary& nccl();

void require(ncclResult_t result, const char* what);

}  // namespace fabscope::gpu
