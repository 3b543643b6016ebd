#include "tests/fuzz/mutator.h"

#include <array>
#include <cstdint>

namespace fabscope::fuzz {
namespace {

constexpr std::size_t max_input_bytes = 1 << 18;

constexpr std::array numbers{"0",
                             "1",
                             "-1",
                             "2",
                             "3",
                             "0.5",
                             "255",
                             "4096",
                             "16777216",
                             "2147483647",
                             "-2147483648",
                             "4294967296",
                             "9223372036854775807",
                             "-9223372036854775808",
                             "18446744073709551615",
                             "1e18",
                             "1e308",
                             "-1e308",
                             "1e-320",
                             "0e99999999999",
                             "nan",
                             "inf",
                             "1,234",
                             "1.234.567",
                             "null",
                             "[]",
                             "{}",
                             "\"\"",
                             "true",
                             "N/A",
                             ""};
constexpr std::array marks{"\n",
                           "\r\n",
                           "\"",
                           "'",
                           ",",
                           ";",
                           "\t",
                           " ",
                           "#",
                           ":",
                           "=",
                           "/",
                           "\\",
                           "[",
                           "]",
                           "{",
                           "}",
                           "{\"a\":",
                           ".",
                           "-",
                           "e",
                           "%",
                           "\xEF\xBB\xBF",
                           "\xFF\xFE",
                           "\xC2\xA0",
                           "\x1b[0m",
                           "\x1f\x8b",
                           "sep=",
                           " NCCL INFO "};
constexpr std::array<std::int64_t, 11> words{0,       1,       -1,        -2,        7,        100,
                                             1 << 16, 1 << 23, INT32_MAX, INT64_MAX, INT64_MIN};

const auto& one_of(const auto& choices, Random& random) {
  return choices[random.below(choices.size())];
}

void change(std::string& text, const std::string& other, Random& random) {
  // A format's start decides the most.
  const std::size_t reach =
      random.below(4) == 0 ? std::min<std::size_t>(text.size(), 512) : text.size();
  const std::size_t at = random.below(reach + 1);
  const std::size_t length = 1 + random.below(random.below(2) == 0 ? 4 : 100);
  const bool is_binary = text.find('\0') != text.npos;
  const std::uint64_t kind = random.below(12);
  if (kind < 5 && is_binary) {
    const std::size_t width = kind < 2 ? 8 : 4;
    // The first byte may be a target's own, so fields start at either place.
    const std::size_t start = at / width * width + text.size() % 2;
    if (start + width > text.size()) return;
    text.replace(start, width, reinterpret_cast<const char*>(&one_of(words, random)), width);
  } else if (kind < 5) {
    const std::size_t digit = std::min(text.find_first_of("0123456789", at), text.size());
    const std::size_t start = digit == 0 ? 0 : text.find_last_not_of("0123456789.", digit - 1) + 1;
    text.replace(start, text.find_first_not_of("0123456789.", digit) - start,
                 one_of(numbers, random));
  } else if (kind == 5 && at < text.size()) {
    text[at] = static_cast<char>(text[at] ^ 1 << random.below(8));
  } else if (kind == 6) {
    text.erase(at, length);
  } else if (kind == 7) {
    text.insert(at, other.substr(random.below(other.size() + 1), length));
  } else if (kind == 8 && random.below(4) == 0) {
    text.resize(at);
  } else if (kind == 9 && random.below(40) == 0) {
    // Deep nesting, and whatever takes quadratic time.
    const std::string part = random.below(2) == 0 ? one_of(marks, random) : text.substr(at, length);
    std::string flood;
    while (!part.empty() && flood.size() < max_input_bytes / 2) flood += part;
    text.insert(at, flood);
  } else {
    text.insert(at, one_of(marks, random));
  }
}

}  // namespace

std::string mutate(const std::vector<std::string>& inputs, Random& random) {
  std::string text = one_of(inputs, random);
  do {
    change(text, one_of(inputs, random), random);
  } while (random.below(2) == 0);
  return text.substr(0, max_input_bytes);
}

}  // namespace fabscope::fuzz
