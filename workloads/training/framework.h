// What sets the training frameworks' traffic apart. Each rule is from the framework's source:
// Megatron Core 0.16, torchtitan 0.3, PyTorch 2.14 and DeepSpeed 0.20.
#pragma once

#include <array>
#include <string_view>

namespace fabscope::training {

struct Framework {
  /// With ZeRO 3, what is gathered at once.
  enum class Unit : std::uint8_t {
    layer,   ///< The embedding and the head are one more, which stays until the backward pass ends.
    module,  ///< A layer, the embedding or the head.
    tensor,  ///< Gradients then go in buckets, as at the other stages.
  };

  std::string_view name;
  int zero = 0, min_zero = 0, max_zero = 0;
  bool has_fp32_gradients = false;
  std::string_view recompute = "none";

  double bucket_bytes = 0, first_bucket_bytes = 0;
  /// Or in values, and at least so many for each data-parallel rank.
  double bucket_values = 0, bucket_values_per_rank = 0;
  /// A bucket closes before it would pass its size, and not once it has reached it.
  bool caps_buckets = false;
  /// Only a pipeline's first chunk has buckets. The others reduce while they wait for it.
  bool buckets_first_chunk_only = false;
  /// Q, K and V are one tensor, as are the gate and the up matrix, and each expert has its own.
  bool fuses = false;
  /// At ZeRO 1 and 2, gradients are scattered and the weights gathered by bucket. Otherwise the
  /// backward pass waits for each bucket's AllReduce, and all weights are gathered at once.
  bool scatters = true;

  Unit unit = Unit::layer;
  /// So many of the last weights stay for the backward pass.
  double kept_values = 0;

  /// The backward pass gathers a sequence's inputs and keys again, rather than keep them.
  bool regathers = false;
  /// Under sequence parallelism the norms' gradients are summed once a step, and not each time.
  bool joins_norms = false;
  /// Selective recomputation repeats tensor parallelism's exchanges too.
  bool recomputes_tp = false;
  /// In sharing out the layers, the embedding and the head count as one each.
  bool counts_ends = false;
  bool splits_parallel_experts = true;
};

// clang-format off
inline constexpr std::array frameworks{
    Framework{.name = "megatron", .max_zero = 1, .has_fp32_gradients = true,
              .bucket_values = 40e6, .bucket_values_per_rank = 1e6,
              .buckets_first_chunk_only = true, .fuses = true, .regathers = true,
              .joins_norms = true},
    Framework{.name = "torchtitan", .zero = 3, .min_zero = 3, .max_zero = 3,
              .has_fp32_gradients = true, .recompute = "selective",
              .unit = Framework::Unit::module, .recomputes_tp = true, .counts_ends = true,
              .splits_parallel_experts = false},
    Framework{.name = "fsdp2", .zero = 3, .min_zero = 3, .max_zero = 3, .has_fp32_gradients = true},
    Framework{.name = "ddp", .bucket_bytes = 25 << 20, .first_bucket_bytes = 1 << 20},
    Framework{.name = "deepspeed", .max_zero = 3, .bucket_values = 5e8, .caps_buckets = true,
              .scatters = false, .unit = Framework::Unit::tensor, .kept_values = 1e9}};
// clang-format on

}  // namespace fabscope::training
