// The host backend's reductions against the memory's bandwidth: a loop with the same two reads and
// one write, and next to no arithmetic. The buffers are far larger than the caches.
#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <cstring>

#include "emulator/host/kernels.h"
#include "emulator/host/memory.h"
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

/// Twice, since the peer's second pass undoes its first.
void add(const std::string& name, const std::function<void()>& pass) {
  benchmark::RegisterBenchmark(name.c_str(), [pass](benchmark::State& state) {
    while (state.KeepRunning()) pass();
  })->Iterations(2);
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
    add("memory", peer);
    for (const Reduction op : {Reduction::sum, Reduction::prod, Reduction::max, Reduction::min})
      add(std::string{name_of(op)}, [&, op] { host::reduce(total, other.data(), datatype, op); });
    auto times_ns = run_microbenchmarks(rounds);
    const Samples limit = times_ns.extract("memory").mapped();
    const auto& [op, slowest] = *std::ranges::min_element(
        times_ns, {}, [&](const auto& entry) { return median(ratios(limit, entry.second)); });
    constexpr double moved = 3.0 * reduced_size.count;
    results.add(fmt::format("{}, at worst ({}): {:.1f} / memory's {:.1f} GB/s", name_of(datatype),
                            op, moved / median(slowest), moved / median(limit)),
                ratios(limit, slowest), 2, 0.8);
  }
}

}  // namespace fabscope::bench
