#include "tests/jobs/cuda_on_cpu.h"
// After the CUDA that it needs.
#include "emulator/nccl/token_kernels.h"
#include "tests/support/expect.h"
#include "tests/support/token_cases.h"

namespace fabscope::testing {
namespace {

/// By E4M3's definition: a bias of 7, and three bits of fraction.
double fp8_value(int bits) {
  const int exponent = bits >> 3 & 15;
  return std::ldexp((exponent > 0) + (bits & 7) / 8.0, std::max(exponent, 1) - 7) *
         (bits & 0x80 ? -1 : 1);
}

TEST(Fp8, RoundsToTheNearestAndTiesToEven) {
  for (int bits = 0; bits < 0x7e; ++bits) {
    const auto low = static_cast<float>(fp8_value(bits));
    const auto middle = static_cast<float>((low + fp8_value(bits + 1)) / 2);
    EXPECT_EQ(from_fp8(bits), low);
    EXPECT_EQ(from_fp8(bits | 0x80), -low);
    EXPECT_EQ(to_fp8(-low), bits | 0x80);
    EXPECT_EQ(to_fp8(std::nextafter(middle, 0.0F)), bits);
    EXPECT_EQ(to_fp8(middle), bits + bits % 2);
    EXPECT_EQ(to_fp8(std::nextafter(middle, 1e9F)), bits + 1);
  }
  EXPECT_EQ(from_fp8(to_fp8(1e9F)), 448);
  EXPECT_EQ(fp8_scale(448), 1);
  EXPECT_EQ(fp8_scale(449), 2);
  EXPECT_EQ(fp8_scale(14), 1.0F / 32);
}

TEST(TokenKernels, RouteGivesSlotsByReceiverAndThenToken) {
  std::vector<std::int32_t> choices{2, 0, 2, 2, no_choice, 1}, slots(6), counts(3);
  const auto route = [&](Dedup dedup, int slots_per_rank) {
    host::move_tokens(TokenKernel::route, {3, 2, 16, 3, 0, 1, slots_per_rank, dedup},
                      {choices.data(), slots.data(), counts.data()});
    return slots;
  };
  EXPECT_THAT(route(Dedup::none, 0), ElementsAre(2, 0, 3, 4, no_choice, 1));
  EXPECT_THAT(counts, ElementsAre(1, 1, 3));
  EXPECT_THAT(route(Dedup::rank, 10), ElementsAre(20, 0, 21, no_choice, no_choice, 10));
}

TEST(TokenKernels, CombineShowsACopyThatDidNotComeBack) {
  std::vector<Bfloat16> returned(32, narrow<Bfloat16>(6)), residual(32, narrow<Bfloat16>(5)),
      result(32);
  std::fill(returned.begin() + 16, returned.end(), Bfloat16{});
  std::vector<std::int32_t> slots{0, 1, no_choice, no_choice};
  host::move_tokens(TokenKernel::combine, {2, 2, 16},
                    {returned.data(), slots.data(), result.data(), residual.data()});
  EXPECT_EQ(widen(result.front()), 3);
  EXPECT_EQ(widen(result.back()), 5);
}

TEST(TokenKernels, TheCudaSourceRunOnACpuGivesTheHostsBytes) {
  expect_token_kernels_like_host(
      [](TokenKernel kernel, const TokenShape& shape, const TokenBuffers<Block*>& blocks) {
        const gpu::TokenLaunch launch = gpu::token_launch(kernel, shape);
        gpu::launch_on_cpu(launch.blocks, gpu::token_threads,
                           [&] { launch.kernel(shape, data_of(blocks)); });
      });
}

}  // namespace
}  // namespace fabscope::testing
