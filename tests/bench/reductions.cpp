// The host backend's reductions against the memory's bandwidth: a loop with the same two reads and
// one write, and next to no arithmetic. The buffers are far larger than the caches.
#include <fmt/format.h>

#include <cstring>

#include "emulator/host/kernels.h"
#include "emulator/host/memory.h"
#include "plugin/os/clock.h"
#include "tests/bench/bench.h"

namespace fabscope::bench {
namespace {

constexpr Bytes reduced_size{128 << 20};

#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
void exclusive_or(std::uint64_t* __restrict total, const std::uint64_t* __restrict other) {
  for (std::size_t i = 0; i < reduced_size.count / sizeof *total; ++i) total[i] ^= other[i];
}

/// Of reads and writes together.
template <typename Pass>
double gbytes_per_s(Pass&& pass) {
  const std::int64_t start_ns = monotonic_ns();
  pass();
  return 3.0 * reduced_size.count / static_cast<double>(monotonic_ns() - start_ns);
}

/// With small whole numbers.
void fill_quickly(std::span<std::byte> buffer, Datatype datatype, std::uint32_t rank) {
  constexpr std::size_t part = 64 << 10;
  host::fill(buffer.first(part),
             {.kind = Pattern::Kind::contribution, .datatype = datatype, .rank = rank, .ranks = 2});
  for (std::size_t at = part; at < buffer.size(); at += part) {
    std::memcpy(&buffer[at], buffer.data(), part);
  }
}

}  // namespace

void bench_reductions(int rounds, Results& results) {
  const auto space = host::make_host_space();
  host::Memory memory{*space};
  for (const int id : {0, 1}) memory.allocate(id, reduced_size);
  const std::span<std::byte> total = memory.whole(0), other = memory.whole(1);
  const auto peer = [&] {
    exclusive_or(reinterpret_cast<std::uint64_t*>(total.data()),
                 reinterpret_cast<const std::uint64_t*>(other.data()));
  };
  for (int type = 0; type <= static_cast<int>(Datatype::bfloat16); ++type) {
    const auto datatype = static_cast<Datatype>(type);
    fill_quickly(total, datatype, 0);
    fill_quickly(other, datatype, 1);
    std::map<Reduction, Samples> own;
    Samples limit;
    for (int round = 0; round < rounds; ++round) {
      // The peer's second pass undoes its first.
      limit.push_back((gbytes_per_s(peer) + gbytes_per_s(peer)) / 2);
      for (const Reduction op : {Reduction::sum, Reduction::prod, Reduction::max, Reduction::min}) {
        own[op].push_back(gbytes_per_s([&] { host::reduce(total, other.data(), datatype, op); }));
      }
    }
    const auto& [op, slowest] = *std::ranges::min_element(
        own, {}, [&](const auto& entry) { return median(ratios(entry.second, limit)); });
    results.add(fmt::format("{}, at worst ({}): {:.1f} / memory's {:.1f} GB/s", name_of(datatype),
                            name_of(op), median(slowest), median(limit)),
                ratios(slowest, limit), 2, 0.8);
  }
}

}  // namespace fabscope::bench
