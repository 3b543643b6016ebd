// Gets NCCL to load our plugin in a traced job, in such a way that the job keeps its own plugins
// wherever ours does not load: in a container that lacks the folder, say, or has an older glibc.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "plugin/environment.h"

namespace fabscope {

class PluginLoading {
 public:
  /// `folder` holds our plugin.
  explicit PluginLoading(std::filesystem::path folder);
  PluginLoading(const PluginLoading&) = delete;
  PluginLoading& operator=(const PluginLoading&) = delete;
  ~PluginLoading();

  /// Why it does not even load on this host; empty if it does.
  [[nodiscard]] std::optional<std::string> problem() const;
  /// What it takes to load elsewhere, as a clause.
  [[nodiscard]] std::string needs() const;

  /// The variables to set, given those that the job has. `transport` is empty if the job uses our
  /// net plugin already. A link may be kept in `out`, for as long as this lives.
  plugin::Variables variables(plugin::Variables job, const std::string& transport,
                              const std::filesystem::path& out);
  /// A library path with our folders first. NCCL 2.27 loads a plugin only by its bare name.
  [[nodiscard]] std::string library_path(const std::string& paths) const;

 private:
  std::string as_one_file(std::string list, const std::filesystem::path& target,
                          const std::filesystem::path& out);

  std::filesystem::path folder_;
  std::filesystem::path links_;
};

}  // namespace fabscope
