// What a workload can ask of a rank. These are plain descriptions; a backend carries them out.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "workloads/core/pattern.h"
#include "workloads/core/tokens.h"
#include "workloads/core/units.h"

namespace fabscope {

/// Part of an allocation: GPU memory on NCCL, host memory on the host backend, nothing in a plan.
struct Buffer {
  int allocation = -1;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  /// Throws if the slice does not lie inside.
  [[nodiscard]] Buffer slice(std::uint64_t start, std::uint64_t length) const;
  /// The `index`th of `parts` equal parts.
  [[nodiscard]] Buffer part(int index, int parts) const;
};

/// Operations on one stream run in order; streams overlap.
struct Stream {
  int id = 0;
};

/// A communicator. Its operations run one at a time, in the order that they were enqueued, so
/// traffic that is to overlap needs a group of its own. Peers and roots are indices in it.
struct Group {
  int id = 0;
  int size = 1;
  int index = 0;  ///< Ours.
};

struct Ticket {
  int stream = 0;
  std::int64_t operation = -1;  ///< Its row in the trace.
};

/// Where an operation runs: on a stream, and optionally only after an operation of another.
struct On {
  On(Stream stream) : stream{stream} {}  // NOLINT(google-explicit-constructor)
  On(Stream stream, Ticket after) : stream{stream}, after{after} {}

  Stream stream;
  std::optional<Ticket> after;
};

/// Keeps the stream busy for a time.
struct Compute {
  Seconds duration;
};

enum class Collective : std::uint8_t { allreduce, allgather, reducescatter, alltoall, broadcast };

/// The buffers are distinct. Empty ones make the connections and move nothing.
struct CollectiveCall {
  Collective kind;
  Datatype datatype;
  Buffer input;
  Buffer output;
  Reduction reduction = Reduction::sum;
  int root = 0;
};

struct Message {
  int peer;
  Buffer buffer;
};

/// Sends and receives that run together. As in NCCL they have no tags: between two ranks they
/// match in order, and their sizes must agree. An empty message only makes the connection.
struct Exchange {
  std::string label;  ///< What reports call it, in place of a collective's name.
  Datatype datatype;
  std::vector<Message> sends;
  std::vector<Message> receives;
};

/// Kernels. A check counts the elements that differ, against the operation that it runs after.
struct Fill {
  Buffer buffer;
  Pattern pattern;
};
struct Check {
  Buffer buffer;
  Pattern pattern;
};

/// `data` must last until the operation has finished.
struct Upload {
  Buffer buffer;
  std::span<const std::byte> data;
};
/// Buffers that the kernel has no use for may be left out.
struct MoveTokens {
  TokenKernel kernel;
  TokenShape shape;
  TokenBuffers<Buffer> buffers;

  /// `address` is that of a buffer's start.
  template <typename Address>
  [[nodiscard]] TokenBuffers<void*> addresses(Address address) const {
    const auto at = [&](Buffer buffer) -> void* {
      return buffer.allocation < 0 ? nullptr : address(buffer);
    };
    return {at(buffers.input), at(buffers.slots), at(buffers.output), at(buffers.residual)};
  }
};

struct Operation {
  On on;
  std::optional<Group> group;  ///< For a collective or an exchange.
  std::variant<Compute, CollectiveCall, Exchange, Fill, Check, Upload, MoveTokens> work;
};

/// What a trace or a plan keeps of an operation.
struct OperationSummary {
  std::string_view kind;
  std::string_view datatype;
  std::string_view reduction;
  std::optional<int> root;
  Bytes size{0};  ///< S; for an exchange, the larger of `sent` and `received`.
  Seconds compute{0};
  Bytes sent{0};  ///< Of an exchange, without messages to oneself.
  Bytes received{0};
};

/// The result refers to `operation`.
OperationSummary summarize(const Operation& operation);

/// Lets std::visit take one lambda per alternative.
template <typename... Lambdas>
struct Overloaded : Lambdas... {
  using Lambdas::operator()...;
};
template <typename... Lambdas>
Overloaded(Lambdas...) -> Overloaded<Lambdas...>;

}  // namespace fabscope
