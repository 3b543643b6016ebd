#include "emulator/host/kernels.h"

#include <bit>
#include <cmath>
#include <random>

#include "emulator/element.h"
#include "tests/support/expect.h"

namespace fabscope::testing {
namespace {

using host::Instructions;

TEST(Half, HasIeeeValuesAndRoundsToEven) {
  EXPECT_EQ(widen(Half{0x3c00}), 1);
  EXPECT_EQ(widen(Half{0xfbff}), -65504);
  EXPECT_EQ(widen(Half{0x0001}), 0x1p-24F);
  EXPECT_EQ(narrow<Half>(2049).bits, narrow<Half>(2048).bits);
  EXPECT_EQ(narrow<Half>(2051).bits, narrow<Half>(2052).bits);
  EXPECT_EQ(narrow<Half>(65520).bits, 0x7c00);
  for (std::uint16_t bits = 0; bits <= 0x7c00; ++bits) {
    ASSERT_EQ(narrow<Half>(widen(Half{bits})).bits, bits);
  }
}

TEST(Bfloat16, RoundsToEven) {
  EXPECT_EQ(widen(narrow<Bfloat16>(257)), 256);
  EXPECT_EQ(widen(narrow<Bfloat16>(259)), 260);
  EXPECT_TRUE(std::isnan(widen(narrow<Bfloat16>(std::bit_cast<float>(0x7fff'ffffU)))));
}

template <typename T>
std::vector<T> reduced(std::vector<T> total, const std::vector<T>& other, Datatype type,
                       Reduction op, Instructions instructions = Instructions::best) {
  host::reduce(std::as_writable_bytes(std::span{total}),
               reinterpret_cast<const std::byte*>(other.data()), type, op, instructions);
  return total;
}

TEST(Reduce, IsPlainArithmetic) {
  const std::vector<int> a{-3, 7, 2'000'000'000}, b{5, -2, 2'000'000'000};
  EXPECT_THAT(reduced(a, b, Datatype::int32, Reduction::sum), ElementsAre(2, 5, -294'967'296));
  EXPECT_THAT(reduced(a, b, Datatype::int32, Reduction::min), ElementsAre(-3, -2, 2'000'000'000));
  EXPECT_THAT(reduced<float>({1.5, -2}, {4, 8}, Datatype::float32, Reduction::prod),
              ElementsAre(6, -16));
}

TEST(Reduce, OfHalvesIsTheSameInSoftwareAndInTheCpusOwnConversions) {
  std::mt19937 random{1};
  std::vector<std::uint16_t> a(10'003), b(a.size());
  const auto finite = [&] {
    return static_cast<std::uint16_t>(random() % 0x7c00 | random() % 2 << 15);
  };
  std::ranges::generate(a, finite);
  std::ranges::generate(b, finite);
  for (const Reduction op : {Reduction::sum, Reduction::prod, Reduction::max}) {
    EXPECT_EQ(reduced(a, b, Datatype::half, op),
              reduced(a, b, Datatype::half, op, Instructions::baseline));
  }
}

TEST(Reduce, GivesTheSameBitsWithEitherInstructionSet) {
  for (int type = 0; type <= static_cast<int>(Datatype::bfloat16); ++type) {
    const auto datatype = static_cast<Datatype>(type);
    std::vector<std::byte> a(5003 * size_of(datatype)), b(a.size());
    host::fill(a, Pattern::message(datatype, 1, 0, 1));
    host::fill(b, Pattern::message(datatype, 2, 0, 1));
    for (const Reduction op : {Reduction::sum, Reduction::prod, Reduction::max, Reduction::min}) {
      const auto best = reduced(a, b, datatype, op);
      const auto baseline = reduced(a, b, datatype, op, Instructions::baseline);
      with_element(datatype, [&]<typename T>(T) {
        for (std::size_t at = 0; at < a.size(); at += sizeof(T)) {
          const auto is_nan = [&](const auto& bytes) {
            return std::isnan(widen(*reinterpret_cast<const T*>(&bytes[at])));
          };
          if (is_nan(best) && is_nan(baseline)) continue;  // Their payloads may differ.
          ASSERT_EQ(std::memcmp(&best[at], &baseline[at], sizeof(T)), 0) << name_of(datatype);
        }
      });
    }
  }
}

constexpr std::size_t elements = 500;

/// Reduces the ranks' contributions one by one, leaving out `absent`.
std::int64_t wrong_after_reducing(Pattern pattern, std::optional<std::uint32_t> absent = {}) {
  std::vector<std::byte> total(elements * size_of(pattern.datatype)), next(total.size());
  pattern.kind = Pattern::Kind::contribution;
  host::fill(total, pattern);
  for (pattern.rank = 1; pattern.rank < pattern.ranks; ++pattern.rank) {
    host::fill(next, pattern);
    if (pattern.rank != absent)
      host::reduce(total, next.data(), pattern.datatype, pattern.reduction);
  }
  if (pattern.reduction == Reduction::avg) {
    host::divide(total, pattern.datatype, static_cast<int>(pattern.ranks));
  }
  pattern.kind = Pattern::Kind::result;
  return host::count_wrong(total, pattern);
}

TEST(Patterns, ReduceExactlyInEveryTypeAndShowAMissingRank) {
  for (int type = 0; type <= static_cast<int>(Datatype::bfloat16); ++type) {
    for (int op = 0; op <= static_cast<int>(Reduction::avg); ++op) {
      Pattern pattern{.datatype = static_cast<Datatype>(type),
                      .reduction = static_cast<Reduction>(op)};
      SCOPED_TRACE(std::string{name_of(pattern.datatype)} +
                   std::string{name_of(pattern.reduction)});
      for (const std::uint32_t ranks : {300, 1, 2, 5, 8}) {
        pattern.ranks = ranks;
        EXPECT_EQ(wrong_after_reducing(pattern), 0) << ranks;
      }
      EXPECT_GT(wrong_after_reducing(pattern, 3), 0);
    }
  }
}

TEST(Patterns, CountEachWrongElement) {
  std::vector<std::byte> buffer(elements * 4);
  Pattern pattern = Pattern::message(Datatype::float32, 0, 1, 2);
  host::fill(buffer, pattern);
  EXPECT_EQ(host::count_wrong(buffer, Pattern::message(Datatype::float32, 0, 2, 1)), elements);
  buffer[41] ^= std::byte{1};
  EXPECT_EQ(host::count_wrong(buffer, pattern), 1);
  pattern.inverted = true;
  EXPECT_EQ(host::count_wrong(buffer, pattern), elements);
}

}  // namespace
}  // namespace fabscope::testing
