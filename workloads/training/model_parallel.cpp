#include "workloads/training/model_parallel.h"

#include <algorithm>

#include "workloads/moe/schema.h"

namespace fabscope::training {

double BlockWriter::activations() const {
  return settings_.tokens() * static_cast<double>(settings_.model.hidden);
}

/// Under sequence parallelism a rank routes its own tokens, so experts need neither of these two.
void BlockWriter::enter_tp(const Block& block) {
  if (settings_.sequence_parallel && block.kind != Block::Kind::experts)
    step_.blocking(group::tp, Collective::allgather, settings_.datatype, activations());
}

void BlockWriter::leave_tp(const Block& block) {
  const bool is_split = settings_.sequence_parallel;
  if (block.kind == Block::Kind::experts && (is_split || settings_.layout.etp == 1)) return;
  step_.blocking(group::tp, is_split ? Collective::reducescatter : Collective::allreduce,
                 settings_.datatype, activations());
}

void BlockWriter::share_keys(const Block& block, Collective kind) {
  const Layout& layout = settings_.layout;
  const auto heads = static_cast<double>(std::max<std::int64_t>(block.key_heads / layout.tp, 1));
  for (const double width : {block.key_width, block.value_width})
    step_.blocking(group::cp, kind, settings_.datatype,
                   settings_.tokens() * layout.cp * heads * width);
}

void BlockWriter::send(const char* group, Collective kind, Datatype type, double values) {
  if (!settings_.overlaps) return step_.blocking(group, kind, type, values);
  if (const auto action = step_.overlapped(group::ep, group, kind, type, values))
    in_flight_ = action;
}

/// The backward pass dispatches gradients just as the forward pass does tokens.
void BlockWriter::move_tokens(const moe::Load* load, bool dispatches) {
  const TokenShape& shape = settings_.token_shape;
  const bool is_fp8 = dispatches && shape.fp8;
  const Datatype type = is_fp8 ? Datatype::f8e4m3 : settings_.datatype;
  const auto each =
      static_cast<double>(is_fp8 ? shape.record_bytes() : settings_.model.routed_width);
  if (!load) {
    return send(group::ep, Collective::alltoall, type,
                settings_.own_tokens() * static_cast<double>(*settings_.model.top_k) * each);
  }
  const int own = settings_.layout.groups(group::ep).index(step_.position);
  const auto hop = [&](const char* label, auto copies) {
    Action::Messages messages{label, type};
    const auto add = [&](std::vector<Action::Part>& parts, int peer, bool is_outward) {
      const double count = is_outward ? (load->*copies)(own, peer) : (load->*copies)(peer, own);
      if (count > 0)
        parts.push_back({peer, settings_.scale.of(count * each * static_cast<double>(size_of(type)),
                                                  size_of(type))});
    };
    for (int distance = 1; distance < shape.ranks; ++distance) {
      add(messages.sends, (own + distance) % shape.ranks, dispatches);
      add(messages.receives, (own + shape.ranks - distance) % shape.ranks, !dispatches);
    }
    if (!settings_.overlaps) return step_.blocking(group::ep, std::move(messages));
    in_flight_ = step_.overlapped(group::ep, step_.number_of(group::ep), std::move(messages));
  };
  if (load->forwards() && !dispatches) hop(moe::node_combine, &moe::Load::forwarded);
  hop(dispatches ? moe::dispatch : moe::combine, &moe::Load::copies);
  if (load->forwards() && dispatches) hop(moe::node_dispatch, &moe::Load::forwarded);
}

/// The block's compute, and for experts the tokens' way there and back. With overlap, compute goes
/// on for another micro-batch until the next experts.
void BlockWriter::run(const Block& block, std::size_t layer, Seconds time) {
  if (block.kind != Block::Kind::experts) return step_.compute(time);
  const std::vector<moe::Load>& loads = settings_.loads;
  const moe::Load* load = loads.empty() ? nullptr : &loads[layer % loads.size()];
  const double even = settings_.own_tokens() * static_cast<double>(*settings_.model.top_k);
  const double held =
      load ? static_cast<double>(
                 load->work[settings_.layout.groups(group::ep).index(step_.position)])
           : even;
  const double gathered =
      settings_.sequence_parallel
          ? held * static_cast<double>(settings_.model.routed_width) * settings_.layout.etp
          : 0;
  if (in_flight_) {
    settle();
    step_.compute(Seconds{0});
  }
  move_tokens(load, true);
  send(group::etp, Collective::allgather, settings_.datatype, gathered);
  if (!settings_.overlaps) step_.compute(time * held / even);
  send(group::etp, Collective::reducescatter, settings_.datatype, gathered);
  move_tokens(load, false);
  if (settings_.overlaps) step_.compute(time * held / even);
}

void BlockWriter::forward(const Block& block, std::size_t layer, Seconds time) {
  if (block.kind != Block::Kind::embedding) enter_tp(block);
  share_keys(block, Collective::allgather);
  run(block, layer, time);
  if (block.kind != Block::Kind::head) return leave_tp(block);
  // The loss over a split vocabulary: the largest logit, the target's, and the sum.
  for (int i = 0; i < 3; ++i)
    step_.blocking(group::tp, Collective::allreduce, Datatype::float32, settings_.tokens());
}

void BlockWriter::recompute(const Block& block, std::size_t layer, Seconds time) {
  if (settings_.recompute == "full") return forward(block, layer, time);
  if (settings_.recompute != "selective") return;
  if (settings_.framework.recomputes_tp) enter_tp(block);
  share_keys(block, Collective::allgather);
  if (settings_.framework.recomputes_tp) leave_tp(block);
}

void BlockWriter::backward(const Block& block, std::size_t layer, Seconds time) {
  const Framework& framework = settings_.framework;
  const bool is_embedding = block.kind == Block::Kind::embedding;
  if (block.kind != Block::Kind::head) enter_tp(block);
  if (framework.regathers && !is_embedding) enter_tp(block);
  if (framework.regathers) share_keys(block, Collective::allgather);
  run(block, layer, 2 * time);
  share_keys(block, Collective::reducescatter);
  if (!is_embedding) leave_tp(block);
  if (!settings_.sequence_parallel || framework.joins_norms) return;
  for (const Tensor& tensor : block.tensors) {
    if (tensor.kind == Tensor::Kind::replicated)
      step_.blocking(group::tp, Collective::allreduce, settings_.datatype, tensor.values);
  }
}

}  // namespace fabscope::training
