#include "plugin/environment.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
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

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

std::array<std::string, 2> nccl_files(Variables& variables) {
  const std::string& chosen = variables["NCCL_CONF_FILE"];
  return {chosen.empty() ? variables["HOME"] + "/.nccl.conf" : chosen, "/etc/nccl.conf"};
}

std::ifstream open_under(const std::filesystem::path& root, const std::string& path) {
  std::error_code ignored;
  return std::ifstream{root / std::filesystem::absolute(path, ignored).relative_path()};
}

/// NCCL takes a name and a value byte for byte, but reads a number only up to its end.
const char* flaw_of(std::string_view line) {
  if (line.find('\0') != std::string_view::npos) return "is UTF-16, which NCCL does not read";
  const bool has_mark = line.starts_with(byte_order_mark);
  if (has_mark) line.remove_prefix(byte_order_mark.size());
  const std::size_t equals = line.find('=');
  if (equals == std::string_view::npos || trimmed(line).starts_with('#')) return nullptr;
  if (has_mark) return "starts with a byte order mark, so NCCL skips it";
  const std::string_view name = line.substr(0, equals), value = line.substr(equals + 1);
  if (trimmed(name) != name) return "has a space beside its name, so NCCL skips it";
  const std::string bare = trimmed(value);
  if (bare == value || bare.find_first_of("-0123456789") == 0) return nullptr;
  return "has a space or a carriage return that NCCL can take as part of its value";
}

}  // namespace

Variables process_variables() {
  Variables variables;
  for (char** entry = environ; entry && *entry; ++entry) add(variables, *entry);
  return variables;
}

Variables with_nccl_files(Variables variables, const std::filesystem::path& root) {
  for (const std::string& path : nccl_files(variables)) {
    std::ifstream file = open_under(root, path);
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
      add(variables, line);  // A comment becomes a name that nothing asks for.
    }
  }
  return variables;
}

std::vector<std::string> nccl_file_flaws(Variables variables, const std::filesystem::path& root) {
  std::vector<std::string> flaws;
  for (const std::string& path : nccl_files(variables)) {
    std::ifstream file = open_under(root, path);
    if (!file && path == variables["NCCL_CONF_FILE"]) {
      flaws.push_back(fmt::format("NCCL_CONF_FILE={} cannot be read", path));
    }
    std::string line;
    for (int number = 1; std::getline(file, line); ++number) {
      if (const char* flaw = flaw_of(line)) {
        flaws.push_back(fmt::format("line {} of {} {}", number, path, flaw));
        break;
      }
    }
  }
  return flaws;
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
