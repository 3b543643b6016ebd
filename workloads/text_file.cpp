#include "workloads/text_file.h"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <optional>

#include "workloads/input_error.h"

namespace fabscope {
namespace {

constexpr std::size_t max_bytes = 16 << 20;

std::optional<std::string> to_utf8(std::string bytes, const char* encoding) {
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return std::nullopt;
  std::string text(3 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  ::iconv(converter, &in, &in_left, &out, &out_left);
  ::iconv_close(converter);
  if (in_left > 0) return std::nullopt;
  text.resize(text.size() - out_left);
  return text;
}

std::optional<std::string> decode(const std::string& bytes) {
  // Without a mark, UTF-16 shows in the zero half of its first ASCII character.
  const bool has_two = bytes.size() >= 2;
  if (bytes.starts_with("\xFF\xFE") || (has_two && bytes[1] == 0))
    return to_utf8(bytes, "UTF-16LE");
  if (bytes.starts_with("\xFE\xFF") || (has_two && bytes[0] == 0))
    return to_utf8(bytes, "UTF-16BE");
  if (auto text = to_utf8(bytes, "UTF-8")) return text;
  return to_utf8(bytes, "WINDOWS-1252");
}

std::string read_bytes(const std::filesystem::path& path) {
  std::ifstream file{path, std::ios::binary};
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (file && bytes.size() <= max_bytes) {
    file.read(block.data(), block.size());
    bytes.append(block.data(), static_cast<std::size_t>(file.gcount()));
  }
  if (bytes.size() > max_bytes) {
    throw InputError{fmt::format("{} is over 16 MiB. Is it the right file?", path.string())};
  }
  if (!file.eof()) {
    const std::string reason = std::generic_category().message(errno);
    throw InputError{fmt::format("cannot read {}: {}. Check the path.", path.string(), reason)};
  }
  return bytes;
}

}  // namespace

std::string read_text_file(const std::filesystem::path& path) {
  const std::optional<std::string> decoded = decode(read_bytes(path));
  if (!decoded || decoded->find('\0') != std::string::npos) {
    throw InputError{fmt::format("{} is not text. Save it as UTF-8.", path.string())};
  }
  std::string_view rest = *decoded;
  while (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  std::string text;
  for (std::size_t i = 0; i < rest.size(); ++i) {
    if (rest.substr(i, 2) != "\r\n") text += rest[i] == '\r' ? '\n' : rest[i];
  }
  return text;
}

std::size_t line_at(std::string_view text, std::size_t offset) {
  return 1 + static_cast<std::size_t>(std::ranges::count(text.substr(0, offset), '\n'));
}

}  // namespace fabscope
