// Our kernels on the GPU itself: their bytes against the host's, and their speed against a copy's.
// This is a program of its own, so that the one that starts the jobs holds no GPU.
#include "emulator/nccl/kernels.h"

#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <fmt/format.h>

#include "emulator/fp8.h"
#include "emulator/nccl/cuda_handles.h"
#include "emulator/nccl/nccl_rank.h"
#include "tests/support/token_cases.h"

namespace fabscope::gpu_test {
namespace {

using gpu::DeviceMemory;
using gpu::require;
using testing::Block;

const bool on_double = std::getenv("FABSCOPE_TEST_ON_DOUBLE") != nullptr;

class OwnKernels : public ::testing::Test {
 protected:
  void copy(void* to, const void* from, std::size_t bytes) {
    require(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()), "copy");
  }
  void wait() { require(cudaStreamSynchronize(stream_.get()), "run a kernel"); }

  DeviceMemory to_device(const Block& block) {
    DeviceMemory memory = gpu::allocate_on_device(block.size());
    copy(memory.get(), block.data(), block.size());
    wait();
    return memory;
  }

  /// The shortest of several runs.
  double seconds(const std::function<void()>& enqueue) {
    std::array<gpu::EventHandle, 2> events;
    for (gpu::EventHandle& handle : events) {
      cudaEvent_t event = nullptr;
      require(cudaEventCreateWithFlags(&event, cudaEventDefault), "create an event");
      handle.reset(event);
    }
    float min_ms = INFINITY;
    for (int run = 0; run < (on_double ? 1 : 20); ++run) {
      require(cudaEventRecord(events[0].get(), stream_.get()), "record an event");
      enqueue();
      require(cudaEventRecord(events[1].get(), stream_.get()), "record an event");
      wait();
      float ms = 0;
      require(cudaEventElapsedTime(&ms, events[0].get(), events[1].get()), "time a kernel");
      min_ms = std::min(min_ms, ms);
    }
    return min_ms / 1e3;
  }

  /// `bytes` are those read and written together. A copy of half as many moves the same.
  double share_of_copy(const char* name, std::size_t bytes,
                       const std::function<cudaError_t()>& launch) {
    const DeviceMemory from = gpu::allocate_on_device(bytes / 2),
                       to = gpu::allocate_on_device(bytes / 2);
    const double time = seconds([&] { require(launch(), name); });
    const double share = seconds([&] { copy(to.get(), from.get(), bytes / 2); }) / time;
    if (on_double) return INFINITY;
    fmt::print("{:<12}{:>9.1f} us{:>9.0f} GB/s{:>7.2f} of a copy\n", name, time * 1e6,
               static_cast<double>(bytes) / time / 1e9, share);
    return share;
  }

  gpu::StreamHandle stream_ = gpu::create_stream();
};

TEST_F(OwnKernels, MoveTokensAsTheHostDoes) {
  testing::expect_token_kernels_like_host([&](TokenKernel kernel, const TokenShape& shape,
                                              const TokenBuffers<Block*>& blocks) {
    const std::array memory{to_device(*blocks.input), to_device(*blocks.slots),
                            to_device(*blocks.output), to_device(*blocks.residual)};
    require(gpu::launch_tokens(kernel, shape,
                               {memory[0].get(), memory[1].get(), memory[2].get(), memory[3].get()},
                               stream_.get()),
            "launch");
    copy(blocks.slots->data(), memory[1].get(), blocks.slots->size());
    copy(blocks.output->data(), memory[2].get(), blocks.output->size());
    wait();
  });
}

TEST_F(OwnKernels, FillAndCheckAsTheHostDoes) {
  for (int type = 0; type <= static_cast<int>(Datatype::bfloat16); ++type) {
    const Pattern pattern{
        Pattern::Kind::result, static_cast<Datatype>(type), Reduction::sum, false, 1, 3, 7, 5};
    Block expected(8 * 1001), found(expected.size());
    host::fill(expected, pattern);
    const DeviceMemory memory = to_device(found);
    require(gpu::launch_fill(memory.get(), found.size(), pattern, stream_.get()), "fill");
    copy(found.data(), memory.get(), found.size());
    wait();
    EXPECT_TRUE(found == expected) << name_of(pattern.datatype);

    expected.front() = ~expected.front();
    expected.back() = ~expected.back();
    const DeviceMemory spoilt = to_device(expected), count = to_device(Block(8));
    unsigned long long wrong = 0;
    require(gpu::launch_check(spoilt.get(), found.size(), pattern,
                              static_cast<unsigned long long*>(count.get()), stream_.get()),
            "check");
    copy(&wrong, count.get(), sizeof wrong);
    wait();
    EXPECT_EQ(wrong, 2);
  }
}

TEST(GpuMemory, ReducesAndDividesAsTheHostDoes) {
  const auto space = make_gpu_space();
  constexpr std::size_t bytes = 8 * 1001;
  const auto total = space->allocate(bytes), other = space->allocate(bytes);
  const std::span ours{total.get(), bytes};
  const auto on_host = [&] {
    Block found(bytes, std::byte{1});
    space->copy(found, total.get());
    return found;
  };
  EXPECT_TRUE(on_host() == Block(bytes));
  for (int type = 0; type <= static_cast<int>(Datatype::bfloat16); ++type) {
    for (int op = 0; op <= static_cast<int>(Reduction::avg); ++op) {
      Pattern pattern{Pattern::Kind::contribution,
                      static_cast<Datatype>(type),
                      static_cast<Reduction>(op),
                      false,
                      0,
                      2};
      SCOPED_TRACE(fmt::format("{} {}", name_of(pattern.datatype), name_of(pattern.reduction)));
      Block expected(bytes), second(bytes);
      space->fill(ours, pattern);
      host::fill(expected, pattern);
      pattern.rank = 1;
      host::fill(second, pattern);
      space->copy({other.get(), bytes}, second.data());

      space->reduce(ours, other.get(), pattern.datatype, pattern.reduction);
      host::reduce(expected, second.data(), pattern.datatype, pattern.reduction);
      if (pattern.reduction == Reduction::avg) {
        space->divide(ours, pattern.datatype, 2);
        host::divide(expected, pattern.datatype, 2);
      }
      EXPECT_TRUE(on_host() == expected);
      pattern.kind = Pattern::Kind::result;
      EXPECT_EQ(space->count_wrong(ours, pattern), 0);
      pattern.inverted = true;
      EXPECT_EQ(space->count_wrong(ours, pattern), bytes / size_of(pattern.datatype));
    }
  }
}

TEST(GpuMemory, IsWrittenByAnotherProcess) {
  constexpr const char* variable = "FABSCOPE_TEST_HANDLE";
  constexpr std::size_t bytes = 5000;
  const Pattern pattern{.datatype = Datatype::uint8, .key = 7};
  const auto space = make_gpu_space();
  // The other process runs this test again from its start.
  const auto shared = space->allocate_shared(bytes);
  std::string letters;
  for (const unsigned char byte : shared.handle)
    letters += {char('a' + byte / 16), char('a' + byte % 16)};
  ::setenv(variable, letters.c_str(), 0);
  const auto write = [&] {
    std::string handle;
    for (const char* next = std::getenv(variable); next && *next; next += 2) {
      handle += static_cast<char>((next[0] - 'a') * 16 + next[1] - 'a');
    }
    space->fill({space->open_shared(handle, bytes).get(), bytes}, pattern);
    std::_Exit(0);
  };
  EXPECT_GT(space->count_wrong({shared.block.get(), bytes}, pattern), 0);
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(write(), ::testing::ExitedWithCode(0), "");
  EXPECT_EQ(space->count_wrong({shared.block.get(), bytes}, pattern), 0);
}

// On a host, CUDA's conversions are NVIDIA's own model of the instructions.
TEST(Conversions, OfTheHostGiveTheBitsOfTheGpusInstructions) {
  for (std::uint32_t upper = 0; upper <= 0xffff; ++upper) {
    for (const std::uint32_t lower : {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff}) {
      const auto value = same_bits<float>(upper << 16 | lower);
      ASSERT_EQ(to_fp8(value), __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3)) << value;
      ASSERT_EQ(narrow<Bfloat16>(value).bits, same_bits<std::uint16_t>(__float2bfloat16_rn(value)))
          << value;
    }
  }
  for (int bits = 0; bits <= 0xff; ++bits) {
    const float expected = __half2float(__nv_cvt_fp8_to_halfraw(bits, __NV_E4M3));
    EXPECT_EQ(narrow<Bfloat16>(from_fp8(bits)).bits, narrow<Bfloat16>(expected).bits) << bits;
  }
}

// A prefill batch of DeepSeek-V3 on 64 ranks, which is far more than a GPU's cache holds.
TEST_F(OwnKernels, KeepUpWithACopy) {
  constexpr double goal = 0.8;
  for (const bool fp8 : {false, true}) {
    const TokenShape shape{
        .tokens = on_double ? 8U : 4096U, .width = 8, .hidden = 7168, .ranks = 64, .fp8 = fp8};
    TokenShape received = shape;
    const std::size_t copies = received.tokens = shape.tokens * shape.width;
    const std::size_t own = shape.tokens * shape.plain_bytes(),
                      wire = copies * shape.record_bytes(), back = copies * shape.plain_bytes();
    std::mt19937 random{1};
    const DeviceMemory choices =
        to_device(testing::block_of<std::int32_t>(copies, [&] { return random() % 64; }));
    const DeviceMemory slots = gpu::allocate_on_device(4 * copies),
                       counts = gpu::allocate_on_device(4 * 64),
                       tokens = gpu::allocate_on_device(own),
                       packed = gpu::allocate_on_device(wire),
                       returned = gpu::allocate_on_device(back),
                       result = gpu::allocate_on_device(own);
    const auto launch = [&](TokenKernel kernel, const DeviceMemory& input,
                            const DeviceMemory& output) {
      return [&, kernel,
              buffers = TokenBuffers<void*>{input.get(), slots.get(), output.get(), tokens.get()}] {
        return gpu::launch_tokens(kernel, kernel == TokenKernel::unpack ? received : shape, buffers,
                                  stream_.get());
      };
    };
    // These three are printed and not judged: two run outside the timing, and routing moves a
    // thousandth of what packing does, so its launch is what takes the time.
    const Pattern pattern{.kind = Pattern::Kind::contribution, .datatype = Datatype::bfloat16};
    share_of_copy("fill", back,
                  [&] { return gpu::launch_fill(returned.get(), back, pattern, stream_.get()); });
    share_of_copy("check", back, [&] {
      return gpu::launch_check(returned.get(), back, pattern,
                               static_cast<unsigned long long*>(counts.get()), stream_.get());
    });
    share_of_copy("route", 8 * copies, launch(TokenKernel::route, choices, counts));

    require(gpu::launch_fill(tokens.get(), own, pattern, stream_.get()), "fill");
    EXPECT_GE(share_of_copy(fp8 ? "pack FP8" : "pack BF16", own + wire,
                            launch(TokenKernel::pack, tokens, packed)),
              goal);
    if (!fp8) continue;
    EXPECT_GE(share_of_copy("unpack", wire + back, launch(TokenKernel::unpack, packed, returned)),
              goal);
    EXPECT_GE(share_of_copy("combine", back + own, launch(TokenKernel::combine, returned, result)),
              goal);
  }
}

}  // namespace
}  // namespace fabscope::gpu_test
