#include "plugin/transport/verbs/queue_pair.h"

#include <fmt/format.h>

#include "plugin/error.h"

namespace fabscope::plugin {
namespace {

constexpr std::uint8_t outstanding_reads = 1;
constexpr std::uint8_t retry_for_ever = 7;
constexpr std::uint8_t wait_640_us = 12;

const char* advice(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
      return "The peer has gone, or the link, MTU or GID is wrong; see NCCL_IB_GID_INDEX.";
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_REM_ACCESS_ERR:
      return "A buffer lies outside its registration, or ACS or the IOMMU blocks GPUDirect.";
    default: return "Look for an earlier error on either rank, and in `dmesg`.";
  }
}

}  // namespace

QueuePair::QueuePair(Port& port, const Shape& shape)
    : port_{&port},
      completions_{verbs().create_cq(port.context(), static_cast<int>(shape.sends + shape.receives),
                                     nullptr, nullptr, 0)} {
  // Devices differ in what they take inline, and tell only by refusing.
  for (const std::uint32_t wanted : {64U, 0U}) {
    if (!completions_ || pair_) break;
    ibv_qp_init_attr wish{};
    wish.send_cq = wish.recv_cq = completions_.get();
    wish.cap = {shape.sends, shape.receives, 1, 1, wanted};
    wish.qp_type = IBV_QPT_RC;
    pair_.reset(verbs().create_qp(port.domain(), &wish));
    inline_bytes_ = wanted;
  }
  if (!pair_) {
    const int error = errno;
    throw system_error(error, port.name() + ": cannot create a queue pair",
                       "Check `ulimit -l` inside the job; set it to unlimited.");
  }
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.port_num = port.number();
  attributes.qp_access_flags = static_cast<unsigned>(shape.remote_access);
  modify(attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "INIT");
}

QueuePairAddress QueuePair::address(std::uint8_t traffic_class) const {
  const ibv_port_attr& port = port_->attributes();
  return {port_->gid(), pair_->qp_num, port.active_mtu, port.lid, port.link_layer, traffic_class};
}

void QueuePair::connect(const QueuePairAddress& peer, const TransportSettings& settings,
                        std::string peer_name) {
  peer_name_ = std::move(peer_name);
  if ((peer.link_layer == IBV_LINK_LAYER_ETHERNET) != port_->is_roce()) {
    throw Error{abi::Result::invalid_usage,
                fmt::format("{} and the port of {} are not both RoCE or both InfiniBand. Choose "
                            "one kind with NCCL_IB_HCA.",
                            port_->name(), peer_name_)};
  }
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_RTR;
  attributes.path_mtu = std::min(port_->attributes().active_mtu, static_cast<ibv_mtu>(peer.mtu));
  attributes.dest_qp_num = peer.number;
  attributes.max_dest_rd_atomic = outstanding_reads;
  attributes.min_rnr_timer = wait_640_us;
  ibv_ah_attr& path = attributes.ah_attr;
  path.dlid = peer.lid;
  path.sl = static_cast<std::uint8_t>(settings.service_level);
  path.port_num = port_->number();
  // Within one InfiniBand subnet the LID is enough.
  if (port_->is_roce() || (port_->attributes().flags & IBV_QPF_GRH_REQUIRED) ||
      peer.gid.global.subnet_prefix != port_->gid().global.subnet_prefix) {
    path.is_global = 1;
    path.grh.dgid = peer.gid;
    path.grh.sgid_index = static_cast<std::uint8_t>(port_->gid_index());
    path.grh.hop_limit = 255;
    path.grh.traffic_class = peer.traffic_class;
  }
  modify(attributes,
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER,
         "RTR");

  attributes = {};
  attributes.qp_state = IBV_QPS_RTS;
  attributes.timeout = static_cast<std::uint8_t>(settings.timeout);
  attributes.retry_cnt = static_cast<std::uint8_t>(settings.retry_count);
  attributes.rnr_retry = retry_for_ever;
  attributes.max_rd_atomic = outstanding_reads;
  modify(attributes,
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
             IBV_QP_MAX_QP_RD_ATOMIC,
         "RTS");
}

void QueuePair::modify(ibv_qp_attr& attributes, int mask, const char* state) {
  if (const int error = verbs().modify_qp(pair_.get(), &attributes, IBV_QP_STATE | mask)) {
    throw system_error(error,
                       fmt::format("{}: cannot bring the queue pair for {} to {}", port_->name(),
                                   peer_name_.empty() ? "a peer" : peer_name_, state),
                       "Check that the ports reach each other, and NCCL_IB_GID_INDEX.");
  }
}

void QueuePair::post(ibv_send_wr& request) {
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(pair_.get(), &request, &refused)) {
    throw system_error(error, fmt::format("{}: cannot post to {}", port_->name(), peer_name_));
  }
}

void QueuePair::post(ibv_recv_wr& request) {
  ibv_recv_wr* refused = nullptr;
  if (const int error = ibv_post_recv(pair_.get(), &request, &refused)) {
    throw system_error(error, port_->name() + ": cannot post a receive");
  }
}

std::span<const ibv_wc> QueuePair::poll() {
  const int count =
      ibv_poll_cq(completions_.get(), static_cast<int>(polled_.size()), polled_.data());
  if (count < 0) throw system_error(EIO, port_->name() + ": cannot poll for completions");
  const std::span<const ibv_wc> done{polled_.data(), static_cast<std::size_t>(count)};
  for (const ibv_wc& completion : done) {
    if (completion.status == IBV_WC_SUCCESS) continue;
    throw Error{abi::Result::remote_error,
                fmt::format("{}: a transfer with {} failed: {} (vendor code {:#x}). {}",
                            port_->name(), peer_name_, verbs().wc_status_str(completion.status),
                            completion.vendor_err, advice(completion.status))};
  }
  return done;
}

}  // namespace fabscope::plugin
