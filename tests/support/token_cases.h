// Holds another build of the token kernels to the host's, byte for byte.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "emulator/element.h"
#include "emulator/host/kernels.h"

namespace fabscope::testing {

using Block = std::vector<std::byte>;
using TokenRunner =
    std::function<void(TokenKernel, const TokenShape&, const TokenBuffers<Block*>&)>;

inline TokenBuffers<void*> data_of(const TokenBuffers<Block*>& blocks) {
  return {blocks.input->data(), blocks.slots->data(), blocks.output->data(),
          blocks.residual->data()};
}

template <typename T>
Block block_of(std::size_t count, auto&& next) {
  Block block(count * sizeof(T));
  for (T& value : std::span{reinterpret_cast<T*>(block.data()), count}) value = next();
  return block;
}

inline void expect_like_host(const TokenShape& shape, const TokenRunner& runner) {
  std::mt19937 random{shape.tokens};
  const std::size_t records =
      shape.slots_per_rank > 0 ? shape.slots_per_rank * shape.ranks : shape.tokens * shape.width;
  const auto value = [&] {
    return narrow<Bfloat16>(
        std::ldexp(std::normal_distribution<float>{}(random), static_cast<int>(random() % 16) - 8));
  };
  Block choices = block_of<std::int32_t>(shape.tokens * shape.width, [&] {
    return random() % 3 == 0 ? no_choice : static_cast<int>(random() % shape.ranks);
  });
  Block tokens = block_of<Bfloat16>(shape.tokens * shape.hidden, value);
  Block returned = block_of<Bfloat16>(records * shape.hidden, value);
  Block slots(choices.size(), std::byte{0x55});
  const auto both = [&](TokenKernel kernel, const TokenShape& used, Block& input,
                        std::size_t bytes) {
    Block expected(bytes), found(bytes), found_slots = slots;
    host::move_tokens(kernel, used, data_of({&input, &slots, &expected, &tokens}));
    runner(kernel, used, {&input, &found_slots, &found, &tokens});
    EXPECT_TRUE(found == expected && found_slots == slots)
        << "kernel " << static_cast<int>(kernel) << " on " << shape.tokens << " tokens";
    return expected;
  };
  both(TokenKernel::route, shape, choices, shape.ranks * sizeof(std::int32_t));
  Block packed = both(TokenKernel::pack, shape, tokens, records * shape.record_bytes());
  TokenShape received = shape;
  received.tokens = static_cast<std::uint32_t>(records);
  if (shape.fp8) both(TokenKernel::unpack, received, packed, returned.size());
  both(TokenKernel::combine, shape, returned, tokens.size());
}

/// Sizes that end inside a block, a warp and a scale's values.
inline void expect_token_kernels_like_host(const TokenRunner& runner) {
  for (const TokenShape& shape :
       {TokenShape{1, 1, 16, 1}, TokenShape{300, 3, 16, 5, 2, 1, 0, Dedup::none, true},
        TokenShape{33, 9, 400, 6, 3, 2, 0, Dedup::node, true},
        TokenShape{261, 2, 144, 3, 0, 1, 261, Dedup::rank, false},
        TokenShape{7, 5, 2304, 2, 1, 1, 35, Dedup::none, true}}) {
    expect_like_host(shape, runner);
  }
}

}  // namespace fabscope::testing
