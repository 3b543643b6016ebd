#include "tests/crash/witness.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <csignal>
#include <cstdlib>
#include <sstream>

#include "plugin/abi/net.h"
#include "plugin/abi/profiler.h"
#include "plugin/os/clock.h"
#include "plugin/os/descriptor.h"

namespace fabscope::testing {
namespace {

Testimony* seen = nullptr;
abi::NetV12 net{};
abi::ProfilerV5 profiler{};
int fatal_stage = -1;
std::int64_t fatal_delay_ns = 0;

void begin(Stage stage) {
  if (seen->began_ns[stage] != 0) return;
  seen->began_ns[stage] = monotonic_ns();
  if (stage != fatal_stage) return;
  sigevent death{};
  death.sigev_notify = SIGEV_SIGNAL;
  death.sigev_signo = SIGKILL;
  timer_t timer{};
  const itimerspec when{{}, {fatal_delay_ns / 1'000'000'000, fatal_delay_ns % 1'000'000'000 | 1}};
  if (::timer_create(CLOCK_MONOTONIC, &death, &timer) || ::timer_settime(timer, 0, &when, nullptr))
    std::abort();
}

void watch(abi::NetV12& table) {
  net = table;
  table.post.isend = [](void* comm, void* data, std::size_t size, int tag, void* memory, void* step,
                        void** request) {
    const abi::Result result = net.post.isend(comm, data, size, tag, memory, step, request);
    seen->posted += *request != nullptr;
    return result;
  };
  table.post.irecv = [](void* comm, int count, void** data, std::size_t* sizes, int* tags,
                        void** memories, void** steps, void** request) {
    const abi::Result result =
        net.post.irecv(comm, count, data, sizes, tags, memories, steps, request);
    seen->posted += *request ? count : 0;
    return result;
  };
  table.finish.test = [](void* request, int* done, int* sizes) {
    std::array<int, 9> own{};
    own.fill(-1);
    const abi::Result result = net.finish.test(request, done, own.data());
    for (int i = 0; *done && own[i] >= 0; ++i) {
      ++seen->completed;
      seen->completed_bytes += sizes[i] = own[i];
    }
    return result;
  };
}

void watch(abi::ProfilerV5& table) {
  profiler = table;
  table.events.start = [](void* context, void** handle, abi::EventV5* event) {
    begin(running);
    const abi::Result result = profiler.events.start(context, handle, event);
    seen->collectives += event->type == abi::event::collective;
    return result;
  };
  table.events.finalize = [](void* context) {
    begin(sealing);
    return profiler.events.finalize(context);
  };
}

[[gnu::constructor]] void take_the_stand() {
  const char* const rank = std::getenv("OMPI_COMM_WORLD_RANK");
  const char* const folder = std::getenv("WITNESS_FOLDER");
  if (!rank || !folder) return;
  const Descriptor file{::open((std::string{folder} + "/" + rank).c_str(), O_RDWR | O_CREAT, 0644)};
  if (::ftruncate(file.get(), sizeof *seen) != 0) std::abort();
  seen = static_cast<Testimony*>(
      ::mmap(nullptr, sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0));

  const char* const kill = std::getenv("WITNESS_KILL");
  std::istringstream words{kill ? kill : ""};
  if (std::string victim; words >> victim && victim == rank) words >> fatal_stage >> fatal_delay_ns;

  void* const plugin = ::dlopen(FABSCOPE_PLUGIN_PATH, RTLD_NOW | RTLD_LOCAL);
  watch(*static_cast<abi::NetV12*>(::dlsym(plugin, "ncclNetPlugin_v12")));
  watch(*static_cast<abi::ProfilerV5*>(::dlsym(plugin, "ncclProfiler_v6")));
}

}  // namespace

/// All ranks have sealed their traces by now.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int MPI_Finalize() {
  begin(ended);
  if (fatal_stage >= 0) std::raise(SIGKILL);  // It was quicker than its timer.
  return reinterpret_cast<int (*)()>(::dlsym(RTLD_NEXT, "MPI_Finalize"))();
}

}  // namespace fabscope::testing
