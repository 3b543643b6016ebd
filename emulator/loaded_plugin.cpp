#include "emulator/loaded_plugin.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>
#include <stdexcept>

namespace fabscope {

LoadedPlugin::LoadedPlugin() {
  namespace fs = std::filesystem;
  const fs::path beside = fs::canonical("/proc/self/exe").parent_path() / "../lib" / plugin_file;
  const std::string path = fs::exists(beside) ? beside.lexically_normal().string() : plugin_file;
  void* library = library_ = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    throw std::runtime_error{fmt::format(
        "cannot load the plugin: {}. Keep it in ../lib beside this program.", ::dlerror())};
  }
  driver_ = static_cast<const DriverApi*>(::dlsym(library, driver_api_symbol));
  profiler_ = static_cast<const abi::ProfilerV5*>(::dlsym(library, "ncclProfiler_v6"));
  if (!driver_ || !profiler_ || std::string_view{driver_->version} != FABSCOPE_VERSION) {
    throw std::runtime_error{
        fmt::format("{} is not from fabscope {}. Install the programs and the plugin together.",
                    path, FABSCOPE_VERSION)};
  }
}

abi::AnyNet LoadedPlugin::net() const {
  if (auto found = abi::AnyNet::find_in([&](const char* name) { return ::dlsym(library_, name); }))
    return *found;
  throw std::runtime_error{
      "the plugin to wrap has none of NCCL's net ABIs v9 to v12. Use a newer one, or --backend "
      "nccl."};
}

spool::Name LoadedPlugin::name(std::string_view text) {
  auto known = names_.find(text);
  if (known == names_.end()) {
    known = names_.emplace(text, 0).first;
    known->second = driver_->name(known->first.c_str());
  }
  return known->second;
}

}  // namespace fabscope
