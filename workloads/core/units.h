// Sizes, rates and times, as people write and read them. The parsers throw InputError.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace fabscope {

inline constexpr int max_ranks = 1 << 19;

struct Bytes {
  std::uint64_t count;
};

constexpr std::int64_t count_of(Bytes size) { return static_cast<std::int64_t>(size.count); }

struct BitRate {
  double bits_per_s;
};

using Seconds = std::chrono::duration<double>;

constexpr Seconds operator/(Bytes size, BitRate rate) {
  return Seconds{8.0 * static_cast<double>(size.count) / rate.bits_per_s};
}

template <typename T>
constexpr T divide_up(T count, std::type_identity_t<T> parts) {
  return (count + parts - 1) / parts;
}

inline std::int64_t to_ns(Seconds time) {
  return std::chrono::round<std::chrono::nanoseconds>(time).count();
}

constexpr Seconds from_ns(std::int64_t ns) { return std::chrono::nanoseconds{ns}; }

/// K, M, G and T are binary, as in nccl-tests; so are KiB and MiB. KB and MB are decimal.
Bytes parse_size(std::string_view text);
/// Decimal, in bits: "400G", "400Gbit/s" and "400Gbps" are the same.
BitRate parse_rate(std::string_view text);
/// With a unit from ns to h. A bare number other than 0 is refused unless `bare_seconds`.
Seconds parse_time(std::string_view text, bool bare_seconds = false);
/// A decimal number, a percentage such as 5%, or a fraction such as 1/64.
double parse_real(std::string_view text, double low, double high);
/// Like "2" or "2:1".
double parse_oversubscription(std::string_view text);
/// Operations per second, such as 400T or 400TFLOP/s.
double parse_flops(std::string_view text);
std::int64_t parse_integer(std::string_view text, std::int64_t low, std::int64_t high);

std::string to_text(Bytes size);
std::string to_text(BitRate rate);
std::string to_text(Seconds time);

}  // namespace fabscope
