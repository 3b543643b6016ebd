#include "tests/nccl_job/log.h"

#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>

namespace nccl_job {

Log::Log(const Options& options, int world_rank) {
  if (!options.log_folder.empty()) {
    std::error_code shown_by_fopen;
    std::filesystem::create_directories(options.log_folder, shown_by_fopen);
    const std::string path = options.log_folder + "/rank-" + std::to_string(world_rank) + ".jsonl";
    file_.reset(std::fopen(path.c_str(), "w"));
    if (!file_) fail("cannot write " + path);
  }
  if (!options.phases) return;
  void* begin = ::dlsym(RTLD_DEFAULT, "fabscope_phase_begin");
  void* end = ::dlsym(RTLD_DEFAULT, "fabscope_phase_end");
  if (!begin || !end) return;
  begin_phase_ = reinterpret_cast<decltype(begin_phase_)>(begin);
  end_phase_ = reinterpret_cast<decltype(end_phase_)>(end);
}

void Log::begin(const Run& run, int iteration) const {
  if (begin_phase_) begin_phase_(run.scenario.c_str(), iteration);
}

void Log::end(const Run& run, int iteration, const std::vector<Group>& groups) {
  if (end_phase_) end_phase_();
  std::FILE* out = file_ ? file_.get() : stdout;
  for (const Group& group : groups) {
    for (const Operation& operation : group) {
      const Communicator& on = operation.communicator();
      const int peer = operation.peer();
      std::fprintf(out,
                   R"({"rank":%d,"pid":%d,"scenario":"%s","iteration":%d,"replay":%s,"marked":%s,)"
                   R"("communicator":"%s","ranks":%d,"communicator_rank":%d,)"
                   R"("kind":"%s","bytes":%zu,"peer":%d,"world_peer":%d})"
                   "\n",
                   on.world_rank(on.rank()), ::getpid(), run.scenario.c_str(), iteration,
                   run.as_graph ? "true" : "false", begin_phase_ ? "true" : "false",
                   on.name().c_str(), on.ranks(), on.rank(), name_of(operation.kind()),
                   operation.bytes(), peer, peer < 0 ? -1 : on.world_rank(peer));
      std::fflush(out);
    }
  }
}

}  // namespace nccl_job
