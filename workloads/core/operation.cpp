#include "workloads/core/operation.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "workloads/core/collective.h"

namespace fabscope {
namespace {

Bytes to_others(const std::vector<Message>& messages, int own_index) {
  Bytes total{0};
  for (const Message& message : messages) {
    if (message.peer != own_index) total.count += message.buffer.bytes;
  }
  return total;
}

}  // namespace

Buffer Buffer::slice(std::uint64_t start, std::uint64_t length) const {
  if (start > bytes || length > bytes - start)
    throw std::logic_error{"a slice overruns its buffer"};
  return {allocation, offset + start, length};
}

Buffer Buffer::part(int index, int parts) const {
  const std::uint64_t length = bytes / static_cast<std::uint64_t>(parts);
  return slice(length * static_cast<std::uint64_t>(index), length);
}

OperationSummary summarize(const Operation& operation) {
  const auto of_compute = [](const Compute& compute) {
    return OperationSummary{.kind = "compute", .compute = compute.duration};
  };
  const auto of_collective = [](const CollectiveCall& call) {
    return OperationSummary{
        .kind = name_of(call.kind),
        .datatype = name_of(call.datatype),
        .reduction = reduces(call.kind) ? name_of(call.reduction) : "",
        .root = call.kind == Collective::broadcast ? std::optional{call.root} : std::nullopt,
        .size = size_of(call)};
  };
  const auto of_exchange = [&](const Exchange& exchange) {
    const Bytes sent = to_others(exchange.sends, operation.group->index);
    const Bytes received = to_others(exchange.receives, operation.group->index);
    return OperationSummary{.kind = exchange.label,
                            .datatype = name_of(exchange.datatype),
                            .size = {std::max(sent.count, received.count)},
                            .sent = sent,
                            .received = received};
  };
  const auto of_fill = [](const Fill&) { return OperationSummary{.kind = "fill"}; };
  const auto of_check = [](const Check&) { return OperationSummary{.kind = "check"}; };
  const auto of_upload = [](const Upload&) { return OperationSummary{.kind = "upload"}; };
  const auto of_tokens = [](const MoveTokens& move) {
    constexpr std::array<std::string_view, 4> names{"route", "pack", "unpack", "merge"};
    return OperationSummary{.kind = names[static_cast<int>(move.kernel)]};
  };
  return std::visit(
      Overloaded{of_compute, of_collective, of_exchange, of_fill, of_check, of_upload, of_tokens},
      operation.work);
}

}  // namespace fabscope
