#include "workloads/training/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace fabscope::training {
namespace {

/// What is wrong with a layout, whatever the number of ranks.
std::optional<std::string> misfit(const Layout& layout, const Shape& shape) {
  const Model& model = shape.model;
  if (const auto why = model.why_not_split(layout.tp))
    return fmt::format("--tp {} {}", layout.tp, *why);
  // Interleaved, the embedding and the head may each fill a chunk.
  const int ends = shape.virtual_stages > 1 ? 2 : 0;
  if (std::int64_t{layout.pp} * shape.virtual_stages > std::ssize(model.layers) + ends) {
    return fmt::format("--pp {}{} needs more than the model's {} layers", layout.pp,
                       shape.virtual_stages > 1
                           ? fmt::format(" with {} virtual stages", shape.virtual_stages)
                           : "",
                       model.layers.size());
  }
  if (layout.pp == 1 && shape.virtual_stages > 1)
    return "the interleaved schedule needs --pp 2 or more";
  if (const auto rest = shape.micro_batches.value_or(0) % layout.pp;
      shape.virtual_stages > 1 && rest != 0) {
    return fmt::format(
        "the interleaved schedule needs a multiple of the {} stages for --micro-batches, such as "
        "{}",
        layout.pp, *shape.micro_batches - rest + layout.pp);
  }
  const std::int64_t parts = std::int64_t{layout.cp} * (shape.sequence_parallel ? layout.tp : 1);
  if (shape.context % parts != 0) {
    return fmt::format("a sequence of {} tokens does not divide into {} parts", shape.context,
                       parts);
  }
  if (model.experts.value_or(1) % layout.ep != 0) {
    return model.experts
               ? fmt::format("--ep {} does not divide the {} experts", layout.ep, *model.experts)
               : "--ep needs a model with experts";
  }
  const std::int64_t stage = std::int64_t{layout.dp} * layout.cp * layout.tp;
  if (stage % (std::int64_t{layout.ep} * layout.etp) == 0) return std::nullopt;
  return fmt::format("--ep {} x --etp {} does not divide dp x cp x tp = {}", layout.ep, layout.etp,
                     stage);
}

int default_etp(int tp, int ep, const Shape& shape) {
  return ep == 1 || shape.splits_parallel_experts ? tp : 1;
}

/// By the sizes' ratios. Changing a size that was left open costs nothing.
std::optional<Layout> nearest(const Layout& wanted, bool has_dp, int ranks, const Shape& shape) {
  const auto apart = [](int a, int b) { return std::abs(std::log(static_cast<double>(a) / b)); };
  std::optional<Layout> best;
  double minimum = INFINITY;
  for (const int tp : divisors(ranks)) {
    for (const int pp : divisors(ranks / tp)) {
      for (const int cp : divisors(ranks / tp / pp)) {
        for (const int ep : divisors(
                 std::gcd(ranks / tp / pp, static_cast<int>(shape.model.experts.value_or(1))))) {
          const Layout layout{ranks / tp / pp / cp, tp, pp, cp, ep, default_etp(tp, ep, shape)};
          // Rather change dp than bring in a dimension that the user has not asked for.
          const double distance = (has_dp ? 0.5 * apart(layout.dp, wanted.dp) : 0) +
                                  apart(tp, wanted.tp) + apart(pp, wanted.pp) +
                                  apart(cp, wanted.cp) + apart(ep, wanted.ep);
          if (distance < minimum && !misfit(layout, shape))
            std::tie(best, minimum) = std::pair{layout, distance};
        }
      }
    }
  }
  return best;
}

}  // namespace

Stride Layout::groups(std::string_view name) const {
  if (name == group::tp) return {1, tp};
  if (name == group::cp) return {tp, cp};
  if (name == group::dp) return {tp, shard_ranks() / tp};
  if (name == group::etp) return {1, etp};
  if (name == group::ep) return {etp, ep};
  if (name == group::edp) return {etp * ep, shard_ranks() / etp / ep};
  if (name == group::replicate) return {shard_ranks(), replicas};
  return {tp * cp * dp, pp};
}

std::vector<int> Layout::members(std::string_view name, int position, int index) const {
  const Stride stride = groups(name);
  if (name == group::forward || name == group::backward) {
    const int way = name == group::forward ? 1 : -1;
    const int sender = stride.neighbour(position, -way * index);
    return {sender, stride.neighbour(sender, way)};
  }
  std::vector<int> all = stride.members(position);
  return name == group::tied ? std::vector{all.front(), all.back()} : all;
}

Layout read_layout(const Options& options, int ranks, const Shape& shape) {
  Layout layout{options.given(option::dp).value_or(1),
                options[option::tp],
                options[option::pp],
                options[option::cp],
                options[option::ep],
                1};
  layout.etp = (shape.model.experts ? options.given(option::etp) : std::nullopt)
                   .value_or(default_etp(layout.tp, layout.ep, shape));
  const double replica = 1.0 * layout.tp * layout.pp * layout.cp;
  if (!options.has(option::dp))
    layout.dp = std::max(1, static_cast<int>(std::lround(ranks / replica)));
  std::optional<std::string> problem = misfit(layout, shape);
  std::string other_ranks;
  if (replica * layout.dp != ranks) {
    if (!problem)
      other_ranks = fmt::format(", or keep the layout with --np {:.0f}", replica * layout.dp);
    problem =
        fmt::format("dp x tp x pp x cp = {} x {} x {} x {} is not the {} ranks{}", layout.dp,
                    layout.tp, layout.pp, layout.cp, ranks, problem ? ", and " + *problem : "");
  }
  if (!problem) return layout;
  const auto near = nearest(layout, options.has(option::dp), ranks, shape);
  if (!near)
    throw InputError{fmt::format("training: {}. Use --schedule 1f1b and --virtual-stages 1{}.",
                                 *problem, other_ranks)};
  throw InputError{fmt::format(
      "training: {}. The nearest layout that works is --dp {} --tp {} --pp {} --cp {} --ep {}{}{}.",
      *problem, near->dp, near->tp, near->pp, near->cp, near->ep,
      options.has(option::etp) ? fmt::format(" --etp {}", near->etp) : "", other_ranks)};
}

void read_replicas(const Options& options, Layout& layout) {
  layout.replicas = options[option::dp_replicate];
  if (layout.dp % layout.replicas != 0)
    options.reject(option::dp_replicate, fmt::format("use a divisor of dp = {}.", layout.dp));
  if (layout.shard_ranks() % (layout.ep * layout.etp) != 0) {
    options.reject(
        option::dp_replicate,
        fmt::format("a replica's {} ranks cannot hold ep x etp = {}. Use fewer replicas.",
                    layout.shard_ranks(), layout.ep * layout.etp));
  }
}

std::vector<int> place(const Layout& layout, std::span<const int> hosts, bool by_rail) {
  std::vector<int> ranks(hosts.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  if (!by_rail) return ranks;
  std::vector<int> by_host = ranks;
  std::ranges::stable_sort(by_host, {}, [&](int rank) { return hosts[rank]; });
  const auto per_host = static_cast<int>(std::ranges::count(hosts, hosts.front()));
  const int stages = per_host % layout.tp == 0 ? std::gcd(layout.pp, per_host / layout.tp) : 1;
  const Stride replicas{layout.tp, layout.cp * layout.dp};
  for (int position = 0; position < std::ssize(ranks); ++position) {
    const auto [block, within] = std::div(layout.groups(group::pp).index(position), stages);
    // Every other host holds its stages backwards, so that the hop to it stays in place.
    const int stage = block % 2 == 0 ? within : stages - 1 - within;
    ranks[position] =
        by_host[position % layout.tp +
                layout.tp * (stage + stages * (replicas.index(position) + replicas.size * block))];
  }
  return ranks;
}

}  // namespace fabscope::training
