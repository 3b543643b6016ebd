#include "workloads/planning/prediction.h"

#include <array>
#include <bit>

namespace fabscope {
namespace {

constexpr Seconds us{1e-6};

/// The latencies are those of NCCL's own tuning model.
struct Protocol {
  std::string_view name;
  double share;  ///< Of Simple's rate.
  Seconds launch, nvlink_step, network_step;
};
constexpr Protocol simple{"SIMPLE", 1, 8.4 * us, 3.4 * us, 14 * us};
constexpr Protocol ll128{"LL128", 0.92, 14 * us, 1.9 * us, 8.5 * us};
constexpr Protocol ll{"LL", 0.25, 6.6 * us, 0.6 * us, 5 * us};
constexpr Seconds nvls_step = 25 * us;

// What NCCL reaches of a link's rate.
constexpr double nvlink_share = 0.8;
constexpr double nvls_share = 0.85;     // Of that.
constexpr double tree_share = 0.92;     // Of a ring's.
constexpr double message_share = 0.93;  // Of a NIC's payload rate.
/// Two channels carry all that is for one peer on another host, and in a larger group only one.
constexpr BitRate channel_rate{160e9};
constexpr int max_hosts_with_two_channels = 8;
constexpr BitRate fastest_nic_of_two_channels{400e9};

Seconds on_nic(double bytes, const Hardware& hardware) {
  if (!hardware.line_rate) return Seconds{0};
  return bytes / hardware.payload_share * (Bytes{1} / *hardware.line_rate);
}

Seconds on_nvlink(double bytes, const Hardware& hardware) {
  if (!hardware.nvlink_rate) return Seconds{0};
  return bytes / nvlink_share * (Bytes{1} / *hardware.nvlink_rate);
}

Seconds sent_by_nccl(const MessageBytes& bytes, const Hardware& hardware) {
  if (!hardware.line_rate) return Seconds{0};
  const double faster =
      std::max(1.0, hardware.line_rate->bits_per_s / fastest_nic_of_two_channels.bits_per_s);
  const double channels = faster * (bytes.hosts > max_hosts_with_two_channels ? 1 : 2);
  return std::max(on_nic(bytes.on_nic, hardware) / message_share,
                  bytes.for_one_peer / channels * (Bytes{1} / channel_rate));
}

class Model {
 public:
  Model(Collective kind, Bytes size, const GroupShape& shape, const Hardware& hardware)
      : kind_{kind}, size_{static_cast<double>(size.count)}, shape_{shape}, hardware_{hardware} {}

  /// A ring for each rail. Every GPU passes on all of the data, and a host's NICs share it.
  [[nodiscard]] Prediction ring(const Protocol& protocol) const {
    const double bytes = size_ * algo_factor(kind_, shape_.ranks) / protocol.share;
    return {Algorithm::ring, protocol.name,
            protocol.launch + (kind_ == Collective::allreduce ? 2 : 1) * lap(protocol),
            on_nic(shape_.hosts > 1 ? bytes / shape_.rails : 0, hardware_),
            on_nvlink(shape_.max_local > 1 ? bytes : 0, hardware_)};
  }

  /// AllToAll, which NCCL takes peer by peer.
  [[nodiscard]] Prediction direct(const Protocol& protocol) const {
    const double each = size_ / shape_.ranks / protocol.share;
    const double remote = each * (shape_.ranks - shape_.rails);
    const bool by_nccl =
        shape_.hosts > 1 ? hardware_.nccl_sends_messages : hardware_.nccl_runs_collectives;
    return {Algorithm::direct, protocol.name,
            by_nccl ? protocol.launch + lap(protocol) : protocol.network_step,
            by_nccl ? sent_by_nccl({remote, 0, std::min(each, remote), shape_.hosts}, hardware_)
                    : on_nic(remote, hardware_),
            on_nvlink(each * (shape_.max_local - 1), hardware_)};
  }

  /// A chain through each host's GPUs, and two binary trees of the hosts on each rail.
  [[nodiscard]] Prediction tree(const Protocol& protocol) const {
    const int chain = shape_.max_local - 1;
    Prediction result = between_hosts(protocol, 2 * size_ * chain / shape_.max_local, chain);
    result.latency += 2 * chain * protocol.nvlink_step;
    return result;
  }

  /// The NVSwitch sums what each GPU sends it, and then copies each GPU's share of the sum to all.
  [[nodiscard]] Prediction nvls() const {
    const double bytes = size_ * (1 + 1.0 / shape_.max_local) / nvls_share;
    if (shape_.hosts == 1) {
      return {Algorithm::nvls, simple.name, simple.launch + nvls_step, Seconds{0},
              on_nvlink(bytes, hardware_)};
    }
    Prediction result = between_hosts(simple, bytes, 1);
    result.algorithm = Algorithm::nvls_tree;
    result.latency += nvls_step;
    return result;
  }

 private:
  [[nodiscard]] Seconds lap(const Protocol& protocol) const {
    return (shape_.ranks - shape_.hosts) * protocol.nvlink_step +
           (shape_.hosts - 1) * protocol.network_step;
  }

  [[nodiscard]] Prediction between_hosts(const Protocol& protocol, double nvlink_bytes,
                                         int local_depth) const {
    // The busiest host has up to four neighbours in the two trees, and each gets half of S.
    const double nic_bytes = size_ / 2 * (shape_.hosts > 1 ? std::min(shape_.hosts, 4) : 0);
    const double share = tree_share * protocol.share;
    const auto levels = static_cast<int>(std::bit_width(static_cast<unsigned>(shape_.hosts)) - 1);
    Prediction result{Algorithm::tree, protocol.name,
                      protocol.launch + 2 * levels * protocol.network_step,
                      on_nic(nic_bytes / shape_.rails / share, hardware_),
                      on_nvlink(nvlink_bytes / share, hardware_)};
    // The first chunk must go up and down before the pipeline is full. NCCL has two channels for
    // each rail, and cuts smaller chunks for a deep tree.
    const int depth = std::max(1, levels + local_depth);
    const double of_channel = size_ / (2 * shape_.rails);
    const double chunk = std::clamp(of_channel / (8 * depth), 0x1p15, 0x1p19);
    result.latency +=
        std::max(result.nic, result.nvlink) * 2 * depth / std::max(1.0, of_channel / chunk);
    return result;
  }

  Collective kind_;
  double size_;
  GroupShape shape_;
  const Hardware& hardware_;
};

}  // namespace

double slowdown_of(const Slowdowns& slowdowns, std::string_view phase, std::string_view kind,
                   std::string_view group) {
  const auto found = slowdowns.find(std::tuple{phase, kind, group});
  return found == slowdowns.end() ? 1 : found->second;
}

Prediction predict(Collective kind, Bytes size, const GroupShape& shape, const Hardware& hardware) {
  if (shape.ranks == 1) return {};
  const Model model{kind, size, shape, hardware};
  const bool is_direct = kind == Collective::alltoall;
  if (!hardware.nccl_runs_collectives) {
    const Protocol plain{"", 1, Seconds{0}, Seconds{0}, hardware.latency};
    return is_direct ? model.direct(plain) : model.ring(plain);
  }
  std::optional<Prediction> best;
  const auto consider = [&](const Prediction& one) {
    if (kind == Collective::allreduce && !hardware.algorithms.has(one.algorithm)) return;
    if (!best || one.time() < best->time()) best = one;
  };
  // Without a line rate there is nothing to choose by.
  const bool can_choose =
      shape.hosts == 1 || hardware.line_rate || !hardware.algorithms.has(Algorithm::ring);
  const bool has_trees = kind == Collective::allreduce && can_choose;
  for (const Protocol* protocol : {&simple, &ll128, &ll}) {
    if (is_direct && protocol == &ll128) continue;
    consider(is_direct ? model.direct(*protocol) : model.ring(*protocol));
    if (has_trees) consider(model.tree(*protocol));
  }
  if (has_trees && hardware.has_nvls && shape.rails > 2) consider(model.nvls());
  return best.value_or(model.ring(simple));
}

Prediction predict_messages(const MessageBytes& bytes, const Hardware& hardware) {
  const bool crosses = bytes.on_nic > 0;
  const Seconds nvlink = on_nvlink(bytes.on_nvlink, hardware);
  if (!hardware.nccl_sends_messages) {
    return {.latency = crosses ? hardware.latency : Seconds{0},
            .nic = on_nic(bytes.on_nic, hardware),
            .nvlink = nvlink};
  }
  return {.latency = simple.launch + (crosses ? simple.network_step : simple.nvlink_step),
          .nic = sent_by_nccl(bytes, hardware),
          .nvlink = nvlink};
}

}  // namespace fabscope
