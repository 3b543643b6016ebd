#include "plugin/transport/verbs/queue_pairs.h"

#include <fmt/format.h>

#include <algorithm>
#include <system_error>
#include <thread>
#include <utility>

#include "plugin/error.h"

namespace fabscope::plugin {
namespace {

constexpr std::uint8_t outstanding_reads = 1;
constexpr std::uint8_t retry_for_ever = 7;
constexpr std::uint8_t wait_640_us = 12;

const char* advice(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
      return "The peer has gone, or the link, MTU or GID is wrong; run `fabscope doctor`.";
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_REM_ACCESS_ERR:
      return "A buffer lies outside its registration, or ACS or the IOMMU blocks GPUDirect.";
    default: return "Look for an earlier error on either rank, and in `dmesg`.";
  }
}

/// The label that Linux gives a pair that has none, so ECMP spreads ours as it does NCCL's own.
/// It is set all the same, because only then is it known.
std::uint32_t flow_label(std::uint64_t ours, std::uint64_t theirs) {
  const std::uint64_t product = ours * theirs;
  return std::max<std::uint32_t>(1, (product ^ product >> 20 ^ product >> 40) & 0xFFFFF);
}

/// -1 unless the driver is known to derive it from the label, as these do from Linux 5.17 on.
std::int32_t udp_source_port(const Device& device, std::uint32_t label) {
  const bool follows_label =
      device.driver.starts_with("mlx5") || device.driver == "ice" || device.driver == "rxe";
  return follows_label && device.link == "RoCE v2" ? ibv_flow_label_to_udp_sport(label) : -1;
}

}  // namespace

QueuePairs::QueuePairs(Port& port, const Shape& shape) : port_{&port} {
  if (shape.stamped && !port.device().clock) {
    stamps_refusal_ = port.settings().timestamps ? port.name() + " has no completion timestamps."
                                                 : "FABSCOPE_TIMESTAMPS is 0.";
  } else if (shape.stamped) {
    // A device that has timestamps may refuse them only when a queue pair is made.
    if (const char* refused = create(shape, true)) {
      const std::string cause = std::generic_category().message(errno);
      stamps_refusal_ =
          fmt::format("{} refuses a {} with timestamps: {}.", port.name(), refused, cause);
    }
  }
  if (const char* refused = pairs_.size() == shape.count ? nullptr : create(shape, false)) {
    const int error = errno;
    throw system_error(error, fmt::format("{}: cannot create a {}", port.name(), refused),
                       "Check `ulimit -l` inside the job, or lower NCCL_IB_QPS_PER_CONNECTION.");
  }
  for (const auto& pair : pairs_) {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_INIT;
    attributes.port_num = port.number();
    attributes.pkey_index = static_cast<std::uint16_t>(port.settings().verbs.pkey_index);
    attributes.qp_access_flags = static_cast<unsigned>(shape.remote_access);
    modify(*pair, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "INIT");
  }
}

const char* QueuePairs::create(const Shape& shape, bool stamped) {
  pairs_.clear();
  completions_.reset();
  completions_ = CompletionQueue::create(*port_, shape.completions, stamped);
  if (!completions_) return "completion queue";
  inline_bytes_ = 64;
  while (pairs_.size() < shape.count) {
    const Depth depth = pairs_.empty() ? shape.first : shape.others;
    ibv_qp_init_attr wish{};
    wish.send_cq = wish.recv_cq = completions_->get();
    wish.cap = {depth.sends, depth.receives, 1, 1, inline_bytes_};
    wish.qp_type = IBV_QPT_RC;
    if (ibv_qp* pair = verbs().create_qp(port_->regions().domain(), &wish)) {
      pairs_.emplace_back(pair);
    } else if (std::exchange(inline_bytes_, 0) == 0) {  // Devices tell their limit by refusing.
      return "queue pair";
    }
  }
  return nullptr;
}

QueuePairsAddress QueuePairs::address() const {
  const ibv_port_attr& port = port_->attributes();
  QueuePairsAddress ours{port_->gid().bytes(), port.active_mtu, port.lid, port.link_layer};
  ours.has_options = port_->settings().verbs.negotiates_options && verbs().query_ece &&
                     verbs().query_ece(pairs_.front().get(), &ours.options) == 0;
  for (const auto& pair : pairs_) ours.numbers[ours.count++] = pair->qp_num;
  return ours;
}

ibv_ah_attr QueuePairs::path_to(const QueuePairsAddress& peer, Service service) const {
  if ((peer.link_layer == IBV_LINK_LAYER_ETHERNET) != port_->is_roce()) {
    throw Error{abi::Result::invalid_usage,
                fmt::format("{} and the port of {} are not both RoCE or both InfiniBand. Choose "
                            "one kind with NCCL_IB_HCA.",
                            port_->name(), peer_name_)};
  }
  ibv_ah_attr path{};
  const bool is_routed = !port_->is_roce() && !in_same_subnet(peer.gid, port_->gid().bytes());
  path.dlid = is_routed && floating_lid(peer.gid) != 0 ? floating_lid(peer.gid) : peer.lid;
  path.sl = service.level;
  path.port_num = port_->number();
  // Within one InfiniBand subnet the LID is enough.
  path.is_global =
      port_->is_roce() || is_routed || (port_->attributes().flags & IBV_QPF_GRH_REQUIRED);
  if (path.is_global) {
    std::ranges::copy(peer.gid, path.grh.dgid.raw);
    path.grh.sgid_index = static_cast<std::uint8_t>(port_->gid().index);
    path.grh.hop_limit = 255;
    path.grh.traffic_class = service.traffic_class;
  }
  return path;
}

void QueuePairs::connect(const QueuePairsAddress& peer, Service service, std::string peer_name) {
  const VerbsSettings& settings = port_->settings().verbs;
  peer_name_ = std::move(peer_name);
  local_ = peer.gid == port_->gid().bytes();
  const ibv_ah_attr path = path_to(peer, service);
  if (path.is_global) traffic_class_ = service.traffic_class;
  for (std::uint32_t qp = 0; qp < size(); ++qp) {
    ibv_qp& pair = *pairs_[qp];
    // The vendor's options, such as its congestion control. A refusal leaves the defaults.
    if (ibv_ece options = peer.options;
        peer.has_options && settings.negotiates_options && verbs().set_ece) {
      verbs().set_ece(&pair, &options);
    }
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_RTR;
    attributes.path_mtu = std::min(port_->attributes().active_mtu, static_cast<ibv_mtu>(peer.mtu));
    attributes.dest_qp_num = peer.numbers[qp];
    attributes.max_dest_rd_atomic = outstanding_reads;
    attributes.min_rnr_timer = wait_640_us;
    attributes.ah_attr = path;
    QueuePairFacts& facts = facts_.emplace_back(
        QueuePairFacts{number(qp), static_cast<std::int32_t>(peer.numbers[qp])});
    if (path.is_global) {
      const std::uint32_t label =
          settings.flow_label ? settings.flow_label : flow_label(pair.qp_num, peer.numbers[qp]);
      facts.flow_label = static_cast<std::int32_t>(attributes.ah_attr.grh.flow_label = label);
      facts.udp_source_port = udp_source_port(port_->device(), label);
    }
    modify(pair, attributes,
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
           "RTR");

    attributes = {};
    attributes.qp_state = IBV_QPS_RTS;
    attributes.timeout = static_cast<std::uint8_t>(settings.timeout);
    attributes.retry_cnt = static_cast<std::uint8_t>(settings.retry_count);
    attributes.rnr_retry = retry_for_ever;
    attributes.max_rd_atomic = outstanding_reads;
    modify(pair, attributes,
           IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
               IBV_QP_MAX_QP_RD_ATOMIC,
           "RTS");
  }
}

ConnectionFacts QueuePairs::facts(ConnectionFacts known) const {
  known.flows = static_cast<int>(size());
  known.local = local_;
  known.stamps = completions_->is_stamped() ? Stamps::nic : Stamps::none;
  known.stamps_refusal = stamps_refusal_;
  known.traffic_class = traffic_class_;
  known.queue_pairs = facts_;
  return known;
}

void QueuePairs::modify(ibv_qp& pair, ibv_qp_attr& attributes, int mask, const char* state) const {
  if (const int error = verbs().modify_qp(&pair, &attributes, IBV_QP_STATE | mask)) {
    throw system_error(
        error,
        fmt::format("{}: cannot bring the queue pair for {} to {}", port_->name(), peer_name_,
                    state),
        "Check that the ports reach each other, and NCCL_IB_GID_INDEX and NCCL_IB_PKEY.");
  }
}

void QueuePairs::fail_to_post(const char* what, int error) const {
  fail(fmt::format("cannot post a {}: {}", what, std::generic_category().message(error)),
       "See `dmesg`.");
}

void QueuePairs::fail_to_poll(const CompletionQueue::Failure& failure) const {
  if (failure.status == IBV_WC_SUCCESS) fail("the completion queue cannot be read", "See `dmesg`.");
  // A port that is being shut fails its work before it reports its new state.
  for (int waits = 0; failure.status == IBV_WC_LOC_QP_OP_ERR && waits < 100; ++waits) {
    if (trouble().down_since_ns) break;
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
  }
  fail(fmt::format("{} (vendor code {:#x})", verbs().wc_status_str(failure.status),
                   failure.vendor_error),
       advice(failure.status));
}

Adapter::Trouble QueuePairs::trouble() const {
  return port_->adapter().trouble(port_->number(), completions_->get());
}

void QueuePairs::fail(const std::string& what, const std::string& advice) const {
  const Adapter::Trouble known = trouble();
  throw Error{
      abi::Result::remote_error,
      fmt::format("{}: the connection with {} failed: {}{}. {}", port_->name(), peer_name_, what,
                  known.failure.empty() ? "" : ", and the device reports: " + known.failure,
                  known.down_since_ns
                      ? "The port is down; check its cable and the switch's port (`rdma link`)."
                      : advice)};
}

}  // namespace fabscope::plugin
