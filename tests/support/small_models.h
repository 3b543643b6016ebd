#pragma once

#include <array>

namespace fabscope::testing {

/// A layer has 12,288 attention weights, 24,576 in its MLP and 128 in its norms. With the embedding
/// (16,384) and the head (16,448), that makes 328,768. A token's cache is 128 bytes in each layer.
inline constexpr const char* small_dense = R"({"model_type": "llama", "num_hidden_layers": 8,
    "hidden_size": 64, "num_attention_heads": 8, "num_key_value_heads": 4,
    "intermediate_size": 128, "vocab_size": 256})";

/// The same, with 8 such MLPs and a router of 512 weights in each layer.
inline constexpr const char* small_moe = R"({"model_type": "mixtral", "num_hidden_layers": 8,
    "hidden_size": 64, "num_attention_heads": 8, "num_key_value_heads": 4,
    "intermediate_size": 128, "vocab_size": 256, "num_local_experts": 8,
    "num_experts_per_tok": 2})";

/// Each framework on 4 ranks of that model.
inline constexpr std::array framework_layouts{
    "--framework megatron --tp 2 --sequence-parallel --ep 2 --zero 1 --routing zipf "
    "--dispatch-dtype fp8 --overlap",
    "--framework torchtitan --cp 2 --ep 2", "--framework fsdp2 --dp-replicate 2", "--framework ddp",
    "--framework deepspeed --zero 3"};

}  // namespace fabscope::testing
