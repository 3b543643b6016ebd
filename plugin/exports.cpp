// The symbols that NCCL looks for. They are GNU indirect functions: `dlsym` calls the resolver, and
// returns what that gives. So around another plugin we have just the versions that it has, and its
// CollNet, GIN, RMA and tuner tables reach NCCL untouched, whatever their layout.
#include <fmt/format.h>

#include <algorithm>

#include "plugin/environment.h"
#include "plugin/error.h"
#include "plugin/net_calls.h"
#include "plugin/process.h"
#include "plugin/profiler/profiler.h"
#include "plugin/wrap/wrap.h"

namespace fabscope::plugin {
namespace {

std::string chosen_transport() {
  return is_wrapped() ? "auto" : Environment{}.text("FABSCOPE_TRANSPORT");
}

void* passed_on(const char* family, int version) {
  return chosen_transport() == "wrap" ? wrapped_net().find(fmt::format("{}_v{}", family, version))
                                      : nullptr;
}

void* net(const char* family, int version) {
  const std::string transport = chosen_transport();
  if (transport == "native") return nullptr;
  // Our own `init` says why a plugin that was to be wrapped is not there.
  if (transport != "wrap" || !wrapped_net().library) return own_net_table(version);
  void* const inner = passed_on(family, version);
  // One that is older is left alone, and the profiler records its transfers.
  return inner && version >= 9 ? wrapping_net_table(version, inner) : inner;
}

void* profiler(const char* family, int version) {
  const OtherPlugin& other = wrapped_profiler();
  const auto theirs = [&](int its) { return other.find(fmt::format("{}_v{}", family, its)); };
  if (void* table = theirs(version)) {
    return version == 4 ? static_cast<void*>(&forwarding_to(*static_cast<abi::ProfilerV4*>(table)))
                        : &forwarding_to(*static_cast<abi::ProfilerV5*>(table));
  }
  // NCCL asks for the newest first.
  if (version > 4 && (theirs(version - 1) || theirs(4))) return nullptr;
  static std::once_flag warned;
  std::call_once(warned, [&] {
    if (!other.problem.empty()) warn("profiler", other.problem.c_str());
    if (std::ranges::any_of(std::array{1, 2, 3, 5, 6, 7, 8}, theirs)) {
      warn("profiler",
           "the job's own profiler gets no events: forwarding takes one of profiler ABI v4 to v6 "
           "that NCCL knows.");
    }
  });
  return version == 4 ? static_cast<void*>(&own_profiler_v4()) : &own_profiler_v5();
}

using Function = void (*)();

Function resolve(void* (*find)(const char*, int), const char* family, int version) noexcept {
  void* table = nullptr;
  guarded(family, [&] { table = find(family, version); });
  return reinterpret_cast<Function>(table);
}

}  // namespace

#define FABSCOPE_EXPORT(find, family, version)                                                    \
  extern "C" Function resolve_##family##_v##version() { return resolve(find, #family, version); } \
  extern "C" void family##_v##version() __attribute__((ifunc("resolve_" #family "_v" #version)));

// NOLINTBEGIN(readability-identifier-naming)
// clang-format off
FABSCOPE_EXPORT(net, ncclNetPlugin, 6) FABSCOPE_EXPORT(net, ncclNetPlugin, 7)
FABSCOPE_EXPORT(net, ncclNetPlugin, 8) FABSCOPE_EXPORT(net, ncclNetPlugin, 9)
FABSCOPE_EXPORT(net, ncclNetPlugin, 10) FABSCOPE_EXPORT(net, ncclNetPlugin, 11)
FABSCOPE_EXPORT(net, ncclNetPlugin, 12)
FABSCOPE_EXPORT(profiler, ncclProfiler, 4) FABSCOPE_EXPORT(profiler, ncclProfiler, 5)
FABSCOPE_EXPORT(profiler, ncclProfiler, 6)
// NCCL 2.32 knows CollNet v12, GIN v15, RMA v17 and tuner v7. The later ones are for its successors.
FABSCOPE_EXPORT(passed_on, ncclCollNetPlugin, 6) FABSCOPE_EXPORT(passed_on, ncclCollNetPlugin, 7)
FABSCOPE_EXPORT(passed_on, ncclCollNetPlugin, 8) FABSCOPE_EXPORT(passed_on, ncclCollNetPlugin, 9)
FABSCOPE_EXPORT(passed_on, ncclCollNetPlugin, 10) FABSCOPE_EXPORT(passed_on, ncclCollNetPlugin, 11)
FABSCOPE_EXPORT(passed_on, ncclCollNetPlugin, 12) FABSCOPE_EXPORT(passed_on, ncclCollNetPlugin, 13)
FABSCOPE_EXPORT(passed_on, ncclCollNetPlugin, 14)
FABSCOPE_EXPORT(passed_on, ncclGinPlugin, 11) FABSCOPE_EXPORT(passed_on, ncclGinPlugin, 12)
FABSCOPE_EXPORT(passed_on, ncclGinPlugin, 13) FABSCOPE_EXPORT(passed_on, ncclGinPlugin, 14)
FABSCOPE_EXPORT(passed_on, ncclGinPlugin, 15) FABSCOPE_EXPORT(passed_on, ncclGinPlugin, 16)
FABSCOPE_EXPORT(passed_on, ncclGinPlugin, 17) FABSCOPE_EXPORT(passed_on, ncclGinPlugin, 18)
FABSCOPE_EXPORT(passed_on, ncclRmaPlugin, 13) FABSCOPE_EXPORT(passed_on, ncclRmaPlugin, 14)
FABSCOPE_EXPORT(passed_on, ncclRmaPlugin, 15) FABSCOPE_EXPORT(passed_on, ncclRmaPlugin, 16)
FABSCOPE_EXPORT(passed_on, ncclRmaPlugin, 17) FABSCOPE_EXPORT(passed_on, ncclRmaPlugin, 18)
FABSCOPE_EXPORT(passed_on, ncclRmaPlugin, 19) FABSCOPE_EXPORT(passed_on, ncclRmaPlugin, 20)
FABSCOPE_EXPORT(passed_on, ncclTunerPlugin, 2) FABSCOPE_EXPORT(passed_on, ncclTunerPlugin, 3)
FABSCOPE_EXPORT(passed_on, ncclTunerPlugin, 4) FABSCOPE_EXPORT(passed_on, ncclTunerPlugin, 5)
FABSCOPE_EXPORT(passed_on, ncclTunerPlugin, 6) FABSCOPE_EXPORT(passed_on, ncclTunerPlugin, 7)
FABSCOPE_EXPORT(passed_on, ncclTunerPlugin, 8) FABSCOPE_EXPORT(passed_on, ncclTunerPlugin, 9)
FABSCOPE_EXPORT(passed_on, ncclTunerPlugin, 10)
// clang-format on
// NOLINTEND(readability-identifier-naming)

}  // namespace fabscope::plugin
