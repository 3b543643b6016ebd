// The host backend's kernels. They are also the references for the CUDA ones.
#pragma once

#include <cstddef>
#include <span>

#include "workloads/core/pattern.h"
#include "workloads/core/tokens.h"

namespace fabscope::host {

void fill(std::span<std::byte> buffer, const Pattern& pattern);
/// How many elements differ.
std::int64_t count_wrong(std::span<const std::byte> buffer, const Pattern& pattern);

void move_tokens(TokenKernel kernel, const TokenShape& shape, const TokenBuffers<void*>& buffers);

enum class Instructions { baseline, best };

/// Combines `other` into `total`, element by element. An average is summed. `best` takes AVX2 and
/// F16C where the CPU has them.
void reduce(std::span<std::byte> total, const std::byte* other, Datatype datatype,
            Reduction reduction, Instructions instructions = Instructions::best);

/// Turns a sum over `ranks` into the average.
void divide(std::span<std::byte> total, Datatype datatype, int ranks);

}  // namespace fabscope::host
