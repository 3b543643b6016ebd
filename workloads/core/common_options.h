// Options that several kinds of workload have.
#pragma once

#include "workloads/core/hardware.h"
#include "workloads/input/option.h"

namespace fabscope::option {
// clang-format off
constexpr Option<Bytes> size{"size", "One size", {.fallback = "32M"}};
constexpr Option<Bytes> minbytes{"minbytes", "The first size of a sweep",
    {.otherwise = "as --size, or -e if that is less", .short_flag = 'b'}};
constexpr Option<Bytes> maxbytes{"maxbytes", "The last size of a sweep",
    {.otherwise = "as --size, or -b if that is more", .short_flag = 'e'}};
constexpr Option<int> stepfactor{"stepfactor", "Multiply the size by this at each step",
    {.fallback = "1", .min = 1, .max = 4096, .short_flag = 'f'}};
constexpr Option<Bytes> stepbytes{"stepbytes", "With a factor of 1, add this at each step",
    {.fallback = "1M", .short_flag = 'i'}};

constexpr Option<std::int64_t> iters{"iters", "Measured iterations", {.fallback = "20", .min = 1,
    .max = 1e9, .short_flag = 'n', .aliases = "iterations"}};
constexpr Option<std::int64_t> warmup_iters{"warmup_iters", "Warm-up iterations", {.fallback = "1",
    .max = 1e9, .short_flag = 'w', .aliases = "warmup-iters, warmup"}};
constexpr Option<int> check{"check",
    "Checks of the data, outside the timing. Each after the first runs an iteration with new data",
    {.fallback = "1", .max = 10'000, .short_flag = 'c'}};
constexpr auto check_once = check.meaning_here("Whether to check the data").within(0, 1);

constexpr Option<Datatype> datatype{"datatype", "The element type", {.fallback = "bfloat16",
    .short_flag = 'd', .aliases = "dtype"}};
constexpr Option<int> root{"root", "The root of a broadcast", {.fallback = "0",
    .placeholder = "RANK", .short_flag = 'r'}};
constexpr Option<Seconds> compute{"compute", "Compute time in an iteration", {.fallback = "0"}};
constexpr Option<int> cudagraph{"cudagraph",
    "Capture the iterations in a CUDA graph, and launch it this often", {.fallback = "0",
    .max = 1e6, .short_flag = 'G'}};
constexpr Option<std::int64_t> seed{"seed", "Of the random choices", {.fallback = "1",
    .max = 0x1p53}};

// These hold for a whole job.
constexpr Option<BitRate> line_rate{"line-rate", "Bits per second for each rank, such as 400G",
    {.otherwise = "the port's"}};
constexpr Option<int> ranks_per_host{"ranks-per-host",
    "In a plan or a simulation, the GPUs that NVLink joins",
    {.otherwise = "the topology's; 8 with tensor parallelism; or else 1", .min = 1,
    .max = max_ranks}};
constexpr Option<GpuModel> gpu{"gpu",
    "Its NVLink, memory and FLOP/s: v100, a100, h100, h200, h800, gh200, b200 or gb200",
    {.otherwise = "a run's or a log's own; in a plan, an h100's NVLink and memory"}, parse_gpu};
constexpr Option<BitRate> nvlink_rate{"nvlink-rate",
    "Bits per second out of one GPU, such as 3600G", {.otherwise = "as --gpu"}};
constexpr Option<std::string> uet_service{"uet-service",
    "Record that the transport is Ultra Ethernet, with this service",
    {.choices = "rod, rud, rudi, uud"}};
// clang-format on
}  // namespace fabscope::option
