#include "workloads/input/text_file.h"

#include <fmt/format.h>
#include <iconv.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <optional>

#include "workloads/input/input_error.h"

namespace fabscope {
namespace {

/// Empty if the bytes are no UTF-16.
std::optional<std::string> from_utf16(std::string bytes) {
  const std::unique_ptr<void, decltype(&::iconv_close)> converter{::iconv_open("UTF-8", "UTF-16"),
                                                                  ::iconv_close};
  std::string text(bytes.size() / 2 * 3, '\0');
  char *in = bytes.data(), *out = text.data();
  std::size_t in_left = bytes.size(), out_left = text.size();
  if (::iconv(converter.get(), &in, &in_left, &out, &out_left) != 0) return std::nullopt;
  text.resize(text.size() - out_left);
  return text;
}

/// zlib passes a file that is not compressed through.
std::string read_bytes(const std::filesystem::path& path, std::size_t max_mib) {
  const std::unique_ptr<gzFile_s, decltype(&::gzclose)> file{::gzopen(path.c_str(), "rb"),
                                                             ::gzclose};
  std::string bytes;
  std::array<char, 1 << 16> block{};
  int status = Z_ERRNO;
  for (int count = 0; file && (count = ::gzread(file.get(), block.data(), block.size())) > 0;) {
    bytes.append(block.data(), static_cast<std::size_t>(count));
    if (bytes.size() <= max_mib << 20) continue;
    throw InputError{fmt::format("{} is over {} MiB. Is it the right file? If so, cut it down.",
                                 path.string(), max_mib)};
  }
  if (file) ::gzerror(file.get(), &status);
  if (status == Z_OK) return bytes;
  throw InputError{fmt::format("cannot read {}: {}", path.string(),
                               status == Z_ERRNO
                                   ? std::generic_category().message(errno) + ". Check the path."
                                   : "its gzip data is damaged or cut short. Copy it again.")};
}

}  // namespace

std::string read_text_file(const std::filesystem::path& path, std::size_t max_mib, Nuls nuls) {
  std::optional<std::string> text = read_bytes(path, max_mib);
  if (text->starts_with("\xFF\xFE") || text->starts_with("\xFE\xFF"))
    text = from_utf16(std::move(*text));
  if (text && nuls == Nuls::line_breaks) std::ranges::replace(*text, '\0', '\n');
  if (!text || text->find('\0') != std::string::npos) {
    throw InputError{fmt::format("{} is not text. Save it as UTF-8.", path.string())};
  }
  std::size_t start = 0;
  while (text->compare(start, 3, "\xEF\xBB\xBF") == 0) start += 3;
  std::size_t kept = 0;
  for (std::size_t i = start; i < text->size(); ++i) {
    const char letter = (*text)[i];
    if (letter != '\r' || (*text)[i + 1] != '\n') (*text)[kept++] = letter == '\r' ? '\n' : letter;
  }
  text->resize(kept);
  return std::move(*text);
}

void limit_json_nesting(std::string_view text, const std::filesystem::path& path) {
  constexpr int maximum = 64;
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (quoted) {
      at += letter == '\\';
      quoted = letter != '"' && letter != '\n';
    } else if (letter == '/' && text.substr(at).starts_with("/*")) {
      at = std::min(text.find("*/", at + 2), text.size()) + 1;
    } else if (letter == '/') {
      at = std::min(text.find('\n', at), text.size());
    } else {
      quoted = letter == '"';
      depth += (letter == '[' || letter == '{') - (depth > 0 && (letter == ']' || letter == '}'));
      if (depth <= maximum) continue;
      throw InputError{fmt::format("{} nests over {} levels deep. Is it the right file?",
                                   path.string(), maximum)};
    }
  }
}

std::size_t line_at(std::string_view text, std::size_t offset) {
  return 1 + static_cast<std::size_t>(std::ranges::count(text.substr(0, offset), '\n'));
}

}  // namespace fabscope
