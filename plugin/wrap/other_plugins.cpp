#include "plugin/wrap/wrap.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "plugin/driver_api.h"
#include "plugin/environment.h"
#include "plugin/process.h"

namespace fabscope::plugin {
namespace {

bool is_none(const std::string& name) { return ::strcasecmp(name.c_str(), "none") == 0; }

/// `name` is a file, or what follows `prefix` and a dash in one.
OtherPlugin load(const char* variable, const std::string& name, const char* prefix) {
  void* library = ::dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  const std::string cause = library ? "" : ::dlerror();
  if (!library && name.find('/') == std::string::npos) {
    library = ::dlopen(fmt::format("{}-{}.so", prefix, name).c_str(), RTLD_NOW | RTLD_LOCAL);
  }
  if (!library) {
    return {nullptr, fmt::format("{}={} cannot be loaded: {}. Add its folder to LD_LIBRARY_PATH.",
                                 variable, name, cause)};
  }
  const auto* driver = static_cast<const DriverApi*>(::dlsym(library, driver_api_symbol));
  if (!driver) return {library};
  if (std::string_view{driver->version} != FABSCOPE_VERSION || driver->be_wrapped == be_wrapped) {
    return {nullptr, fmt::format("{}={} is fabscope's own plugin. Name another.", variable, name)};
  }
  driver->be_wrapped();
  return {library};
}

OtherPlugin load_profiler() {
  Environment env;
  const std::string name = env.text("FABSCOPE_WRAP_PROFILER");
  if (is_none(name)) return {};
  if (!name.empty()) return load("FABSCOPE_WRAP_PROFILER", name, "libnccl-profiler");
  if (void* usual = ::dlopen("libnccl-profiler.so", RTLD_NOW | RTLD_LOCAL)) return {usual};
  // A net plugin may bring one along. It has been loaded by now, if it is in use.
  const bool wraps = env.text("FABSCOPE_TRANSPORT") == "wrap";
  const std::string net = env.text("NCCL_NET_PLUGIN", "libnccl-net.so");
  OtherPlugin found{wraps ? wrapped_net().library : nullptr};
  for (const std::string& file : {net, fmt::format("libnccl-net-{}.so", net)}) {
    if (!found.library && !wraps) found.library = ::dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD);
  }
  return found.find(driver_api_symbol) ? OtherPlugin{} : found;
}

/// `fabscope trace` leaves the job's profiler named, so that the job keeps it where we do not load.
/// Here we have, and NCCL has yet to look for a profiler. Replacing a value is safe among threads.
[[gnu::constructor]] void take_the_profilers_place() try {
  const char* named = std::getenv("NCCL_PROFILER_PLUGIN");
  const char* to_wrap = std::getenv("FABSCOPE_WRAP_PROFILER");
  if (!named || !to_wrap || std::strcmp(named, to_wrap) != 0 || !*named || is_none(named)) return;
  const auto has = [](int version) {
    return wrapped_profiler().find(fmt::format("ncclProfiler_v{}", version)) != nullptr;
  };
  if (std::ranges::none_of(std::array{4, 5, 6}, has) &&
      std::ranges::any_of(std::array{1, 2, 3, 7, 8, 9}, has)) {
    std::fprintf(
        stderr,
        "fabscope: no collective is recorded: NCCL loads one profiler, and we cannot pass events "
        "on to %s, which lacks ABI v4 to v6. To trace this job, unset NCCL_PROFILER_PLUGIN.\n",
        named);
    return;
  }
  ::setenv("NCCL_PROFILER_PLUGIN", plugin_file, 1);
} catch (const std::exception& error) {
  std::fprintf(stderr, "fabscope: no collective is recorded: %s\n", error.what());
}

}  // namespace

void* OtherPlugin::find(const std::string& symbol) const {
  return library ? ::dlsym(library, symbol.c_str()) : nullptr;
}

const OtherPlugin& wrapped_net() {
  static const auto* const plugin = new OtherPlugin{
      load("FABSCOPE_WRAP", Environment{}.text("FABSCOPE_WRAP", "libnccl-net.so"), "libnccl-net")};
  return *plugin;
}

const OtherPlugin& wrapped_profiler() {
  static const auto* const plugin = new OtherPlugin{load_profiler()};
  return *plugin;
}

}  // namespace fabscope::plugin
