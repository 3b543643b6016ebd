#include "workloads/input/toml_file.h"

#include <fmt/format.h>

#include "workloads/input/input_error.h"
#include "workloads/input/text_file.h"

namespace fabscope {
namespace {

/// The library limits the nesting of values, but not that of dotted keys, and recurses through it.
void limit_key_parts(std::string_view text, const std::filesystem::path& path) {
  constexpr int maximum = 64;
  int dots = 0;
  char closer = 0;  // Of the string or the comment that we are in.
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\n' || (!closer && letter == ',')) dots = 0;
    if (closer) {
      at += closer == '"' && letter == '\\';
      if (letter == closer || letter == '\n') closer = 0;
    } else if (letter == '"' || letter == '\'' || letter == '#') {
      closer = letter == '#' ? '\n' : letter;
    } else if (letter == '.' && ++dots == maximum) {
      throw InputError{fmt::format("{}, line {}: a key has over {} parts. Is it the right file?",
                                   path.string(), line_at(text, at), maximum)};
    }
  }
}

}  // namespace

toml::table read_toml(const std::filesystem::path& path) {
  const std::string text = read_text_file(path);
  limit_key_parts(text, path);
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const std::size_t line = error.source().begin.line;
    std::string_view rest = text;
    for (std::size_t i = 1; i < line; ++i) rest.remove_prefix(rest.find('\n') + 1);
    rest = rest.substr(0, rest.find('\n'));
    const bool is_bare = rest.find('=') != rest.npos && rest.find_first_of("\"'") == rest.npos;
    throw InputError{fmt::format("{}, line {}: `{:.80}` is not valid TOML: {}.{}", path.string(),
                                 line, rest, error.description(),
                                 is_bare ? " Sizes, times and names need quotes." : "")};
  }
}

std::optional<std::string> plain_text(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return fmt::to_string(integer->get());
  if (const auto* real = node.as_floating_point()) return fmt::to_string(real->get());
  return std::nullopt;
}

std::string origin_of(const std::filesystem::path& path, const toml::node& node,
                      std::string_view key) {
  return fmt::format("{}, line {}: {}", path.string(), std::max(1U, node.source().begin.line), key);
}

}  // namespace fabscope
