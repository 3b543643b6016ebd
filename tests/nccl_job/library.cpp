#include "tests/nccl_job/library.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

namespace nccl_job {
namespace {

void* open_library() {
  const char* chosen = std::getenv("FABSCOPE_TEST_NCCL");
  if (chosen && *chosen) return ::dlopen(chosen, RTLD_NOW);
  void* library = ::dlopen("libnccl.so.2", RTLD_NOW);
  return library ? library : ::dlopen(BUILT_WITH_NCCL, RTLD_NOW);
}

Library load() {
  void* library = open_library();
  if (!library) fail(std::string{"cannot load NCCL: "} + ::dlerror());
  const auto need = [&]<typename F>(F& function, const char* name) {
    function = reinterpret_cast<F>(::dlsym(library, name));
    if (!function) fail(std::string{"this NCCL lacks "} + name);
  };
  Library n{};
  need(n.error_string, "ncclGetErrorString");
  need(n.last_error, "ncclGetLastError");
  need(n.get_unique_id, "ncclGetUniqueId");
  need(n.init_rank, "ncclCommInitRankConfig");
  need(n.split, "ncclCommSplit");
  need(n.destroy, "ncclCommDestroy");
  need(n.group_start, "ncclGroupStart");
  need(n.group_end, "ncclGroupEnd");
  need(n.all_reduce, "ncclAllReduce");
  need(n.all_gather, "ncclAllGather");
  need(n.reduce_scatter, "ncclReduceScatter");
  need(n.broadcast, "ncclBroadcast");
  need(n.send, "ncclSend");
  need(n.receive, "ncclRecv");
  return n;
}

}  // namespace

const Library& nccl() {
  static const Library library = load();
  return library;
}

void fail(const std::string& why) {
  std::fprintf(stderr, "nccl job: %s\n", why.c_str());
  std::_Exit(3);
}

void require(ncclResult_t result, const char* what) {
  if (result == ncclSuccess) return;
  fail(std::string{"NCCL cannot "} + what + ": " + nccl().error_string(result) + ". " +
       nccl().last_error(nullptr));
}

void require(cudaError_t result, const char* what) {
  if (result == cudaSuccess) return;
  fail(std::string{"CUDA cannot "} + what + ": " + cudaGetErrorString(result));
}

}  // namespace nccl_job
