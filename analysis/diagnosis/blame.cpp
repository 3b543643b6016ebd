#include "analysis/diagnosis/blame.h"

#include "analysis/diagnosis/network_causes.h"

namespace fabscope::causes {
namespace {

/// Whether a cause that lost so many `times` as much accounts for it.
bool is_aftermath(const Fit& fit, const Blame& worse, double times, const Inference& inference) {
  const int link = fit.links[0];
  // Data queued on a cable also delays the acknowledgements of what crosses it the other way.
  const bool shares_cable =
      !worse.fit.has_cable(link / 2) &&
      mostly(fit.samples, [&](const Sample& each) { return worse.fit.is_crossed_by(each); });
  // When the pauses of a NIC or a whole host end, the flows that they held leave a queue wherever
  // they burst.
  const bool was_paused = (worse.cause == Cause::slow_receiver || worse.fit.is_of_host()) &&
                          mostly(fit.samples, &Sample::is_held) && !inference.slow_drain(link);
  // Congestion control leaves a port a little idle when it also serves flows that are held up.
  const bool keeps_most =
      inference.context.places.is_tcp()
          ? fit.capacity >= thresholds.min_congested
          : !fit.has_queue && mostly(fit.samples, &Sample::is_throttled) &&
                std::max(fit.capacity, rate_fraction(fit.samples)) >= thresholds.min_congested;
  const bool is_mild =
      keeps_most && link < 2 * std::ssize(inference.ports) && times > thresholds.link_outlier &&
      std::ranges::any_of(worse.fit.samples,
                          [&](const Sample* each) { return fit.is_crossed_by(*each); });
  const bool is_dwarfed = !fit.has_queue && fit.span.first > 0 && times > thresholds.dwarfed;
  return shares_cable || was_paused || is_mild || is_dwarfed;
}

/// With no queue to show for it, its flows lost only what any may: a little, or now and then a
/// timeout of TCP's.
bool is_noise(const Fit& fit, const Context& context) {
  const auto flows = static_cast<double>(flows_of(fit.samples).size());
  return !fit.has_queue &&
         (rate_fraction(fit.samples) > thresholds.full_port ||
          (context.places.is_tcp() &&
           static_cast<double>(fit.samples.size()) < thresholds.min_delays * flows &&
           fit.lost_ns() < 1e9 * thresholds.tcp_timeout_s * flows));
}

void drop_if(std::vector<Blame>& blames, const std::function<bool(const Blame&)>& is_unproven) {
  for (auto each = blames.begin(); each != blames.end();) {
    if (!each->data.empty() || !is_unproven(*each)) {
      ++each;
      continue;
    }
    for (Sample* sample : each->fit.samples) sample->is_explained = false;
    each = blames.erase(each);
  }
}

}  // namespace

bool is_costly(const Blame& blame, const Context& context) {
  return blame.fit.lost_ns() >= context.minimum.count() * 1e9 * context.share_examined;
}

bool has_hidden_links(const Fit& fit, const Context& context) {
  return mostly(fit.samples, [&](const Sample& each) {
    return context.graph.hides_links(each.matched->tx, each.matched->rx);
  });
}

bool is_weak(const Fit& fit, const Inference& inference) {
  const auto peer = fit.only_peer();
  return peer && (!fit.has_queue || !fit.rivals.empty()) &&
         inference.context.graph.hides_links(fit.links[0] / 2, *peer);
}

/// One cause between the switches is fewer than several ports, and congestion is no link's fault.
void drop_unproven(std::vector<Blame>& blames, const Inference& inference) {
  const Context& context = inference.context;
  const auto leaf_of = [&](const Blame& each) {
    const Link& link = context.graph.links()[each.fit.links[0] & ~1];
    return link.port != none && !each.fit.has_queue && has_hidden_links(each.fit, context) ? link.to
                                                                                           : "";
  };
  std::map<std::string, int> on_leaf;
  for (const Blame& each : blames)
    on_leaf[leaf_of(each)] += each.data.empty() && is_costly(each, context);
  const auto is_weak_one = [&](const Blame& each) {
    return each.data.empty() && is_costly(each, context) &&
           (is_weak(each.fit, inference) || (!leaf_of(each).empty() && on_leaf[leaf_of(each)] > 1));
  };
  const bool has_several = std::ranges::count_if(blames, is_weak_one) > 1;
  drop_if(blames, [&](const Blame& each) {
    return std::ranges::any_of(blames, [&, own_ns = each.fit.lost_ns()](const Blame& worse) {
      const double times = worse.fit.lost_ns() / own_ns;
      return times > 1 && is_aftermath(each.fit, worse, times, inference);
    });
  });
  drop_if(blames, [&](const Blame& each) {
    return (has_several && is_weak_one(each)) || !is_costly(each, context) ||
           is_noise(each.fit, context) || is_congestion(each.fit, inference);
  });
}

}  // namespace fabscope::causes
