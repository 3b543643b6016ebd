// Reads variables as NCCL does: from the environment, or else from its configuration files.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace fabscope::plugin {

using Variables = std::map<std::string, std::string>;

Variables process_variables();
/// Adds what the user's and the system's files under `root` set and `variables` does not.
Variables with_nccl_files(Variables variables, const std::filesystem::path& root = "/");
/// Where NCCL reads those files otherwise than their author meant, and than we do.
std::vector<std::string> nccl_file_flaws(Variables variables, const std::filesystem::path& root);

class Environment {
 public:
  Environment() = default;
  explicit Environment(Variables values) : values_{std::move(values)} {}

  /// An empty value counts as none.
  std::string text(const char* name, const std::string& fallback = {});

  /// Throws, naming the variable, unless its value is a whole number in the range.
  template <typename Integer>
  Integer number(const char* name, Integer fallback, long long low, long long high) {
    return static_cast<Integer>(whole(name, static_cast<long long>(fallback), low, high));
  }

  /// The variables with this prefix that are set, and that no call has asked for.
  [[nodiscard]] std::vector<std::string> unread(const std::string& prefix) const;

 private:
  long long whole(const char* name, long long fallback, long long low, long long high);

  Variables values_ = with_nccl_files(process_variables());
  std::set<std::string> read_;
};

}  // namespace fabscope::plugin
