#include "plugin/environment.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>

#include "plugin/error.h"

namespace fabscope::plugin {
namespace {

std::string trimmed(std::string_view text) {
  constexpr std::string_view blank = " \t\r";
  const std::size_t first = text.find_first_not_of(blank);
  if (first == std::string_view::npos) return "";
  return std::string{text.substr(first, text.find_last_not_of(blank) + 1 - first)};
}

/// The first value of a name stays.
void add(Variables& values, std::string_view assignment) {
  const std::size_t equals = assignment.find('=');
  if (equals == std::string_view::npos) return;
  values.try_emplace(trimmed(assignment.substr(0, equals)), trimmed(assignment.substr(equals + 1)));
}

}  // namespace

Variables process_variables() {
  Variables variables;
  for (char** entry = environ; entry && *entry; ++entry) add(variables, *entry);
  return variables;
}

Variables with_nccl_files(Variables variables, const std::filesystem::path& root) {
  const std::string own = variables["NCCL_CONF_FILE"].empty() ? variables["HOME"] + "/.nccl.conf"
                                                              : variables["NCCL_CONF_FILE"];
  for (const std::string& path : {own, std::string{"/etc/nccl.conf"}}) {
    std::error_code ignored;
    std::ifstream file{root / std::filesystem::absolute(path, ignored).relative_path()};
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
      add(variables, line);  // A comment becomes a name that nothing asks for.
    }
  }
  return variables;
}

std::string Environment::text(const char* name, const std::string& fallback) {
  read_.insert(name);
  const auto found = values_.find(name);
  return found == values_.end() || found->second.empty() ? fallback : found->second;
}

long long Environment::whole(const char* name, long long fallback, long long low, long long high) {
  const std::string value = text(name);
  if (value.empty()) return fallback;
  char* end = nullptr;
  errno = 0;
  const long long parsed = std::strtoll(value.c_str(), &end, 0);
  // NCCL reads up to the number's end, so its files may have a comment there.
  const std::string rest = trimmed(end);
  if (errno == 0 && end != value.c_str() && (rest.empty() || rest.starts_with('#')) &&
      parsed >= low && parsed <= high) {
    return parsed;
  }
  throw Error{abi::Result::invalid_usage,
              fmt::format("{}={} is not a whole number from {} to {}. Correct or unset it.", name,
                          value, low, high)};
}

std::vector<std::string> Environment::unread(const std::string& prefix) const {
  std::vector<std::string> names;
  for (const auto& [name, value] : values_) {
    if (name.starts_with(prefix) && !value.empty() && !read_.contains(name)) names.push_back(name);
  }
  return names;
}

}  // namespace fabscope::plugin
