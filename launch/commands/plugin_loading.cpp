#include "launch/commands/plugin_loading.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>
#include <fstream>

#include "launch/process/mpirun.h"
#include "plugin/plugin_names.h"
#include "workloads/input/text.h"

namespace fabscope {
namespace {

namespace fs = std::filesystem;

/// Where this host's loader finds a library. None of its code is run.
std::optional<fs::path> find_library(const std::string& name) {
  if (name.find('/') != name.npos) return fs::absolute(name);
  const std::string found = capture({"env", "LD_TRACE_LOADED_OBJECTS=1", "LD_PRELOAD=" + name,
                                     sibling_program("fabscope")})
                                .text;
  const std::string label = "\t" + name + " => ";
  const std::size_t line = found.find(label);
  if (line == found.npos) return std::nullopt;
  const std::size_t start = line + label.size();
  return fs::absolute(found.substr(start, found.find(" (0x", start) - start));
}

}  // namespace

PluginLoading::PluginLoading(fs::path folder) : folder_{std::move(folder)} {}

PluginLoading::~PluginLoading() {
  if (std::error_code ignored; !links_.empty()) fs::remove_all(links_, ignored);
}

std::optional<std::string> PluginLoading::problem() const {
  if (::dlopen((folder_ / plugin_file).c_str(), RTLD_NOW | RTLD_LOCAL)) return std::nullopt;
  return ::dlerror();
}

std::string PluginLoading::needs() const {
  constexpr std::string_view label = "GLIBC_2.";
  std::ifstream file{folder_ / plugin_file, std::ios::binary};
  long newest = 0;
  for (std::string text; std::getline(file, text, '\0');) {
    if (!text.starts_with(label)) continue;
    newest = std::max(newest, std::strtol(text.c_str() + label.size(), nullptr, 10));
  }
  return fmt::format("{} mounted and on LD_LIBRARY_PATH, and glibc 2.{} or later{}",
                     folder_.string(), newest,
                     newest > 28 ? " (launch/build-portable-plugin builds for 2.28)" : "");
}

std::string PluginLoading::library_path(const std::string& paths) const {
  return folder_.string() + (links_.empty() ? "" : ":" + links_.string()) +
         (paths.empty() ? "" : ":" + paths);
}

/// NCCL before 2.27 takes a whole list for the name of one file, so this makes that file. A list
/// with a slash is a path there, and gets a first entry that leads into our folder.
std::string PluginLoading::as_one_file(std::string list, const fs::path& target,
                                       const fs::path& out) {
  std::string name = fs::absolute(out) / ".links-XXXXXX";
  if (name.find_first_of(",:;") != name.npos || list.find("/..") != list.npos ||
      !::mkdtemp(name.data())) {
    return list;
  }
  links_ = name;
  if (list.find('/') != list.npos) list = name + "/," + list;
  std::error_code ignored;  // A file system may have no links.
  fs::create_directories((links_ / list).parent_path(), ignored);
  fs::create_symlink(target, links_ / list, ignored);
  return list;
}

plugin::Variables PluginLoading::variables(plugin::Variables job, const std::string& transport,
                                           const fs::path& out) {
  plugin::Variables set;
  std::string profiler = job["NCCL_PROFILER_PLUGIN"];
  if (profiler.empty() && find_library(default_profiler_plugin)) profiler = default_profiler_plugin;
  // NCCL takes no list of profilers. So the job's stays named, and ours takes its place once NCCL
  // has loaded it as a net plugin, which comes first.
  const bool has_profiler = names_another_plugin(profiler);
  set["NCCL_PROFILER_PLUGIN"] = has_profiler ? profiler : plugin_file;
  if (has_profiler) set["FABSCOPE_WRAP_PROFILER"] = profiler;
  if (folded(profiler) == "none") set["FABSCOPE_WRAP_PROFILER"] = "none";

  if (!transport.empty() && (transport != "native" || has_profiler)) {
    // NCCL takes the first of a list that loads and has a net plugin. On `native`, ours has none.
    const std::string nets =
        job["NCCL_NET_PLUGIN"].empty() ? default_net_plugin : job["NCCL_NET_PLUGIN"];
    const std::string net = nets.substr(0, nets.find(','));
    std::optional<fs::path> only_one;
    if (transport == "native") only_one = find_library(net);
    if (transport == "native" && !only_one) only_one = find_library("libnccl-net-" + net + ".so");
    set["NCCL_NET_PLUGIN"] = names_another_plugin(net)
                                 ? as_one_file(fmt::format("{},{}", plugin_file, nets),
                                               only_one.value_or(folder_ / plugin_file), out)
                                 : plugin_file + nets.substr(net.size());
  }
  set["LD_LIBRARY_PATH"] = library_path(job["LD_LIBRARY_PATH"]);
  return set;
}

}  // namespace fabscope
