// Completion queues and queue pairs. A work request is carried out when it is posted, and its
// completions show once their time has come.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "plugin/os/clock.h"
#include "tests/verbs_double/nic.h"

namespace fabscope::verbs_double {
namespace {

Queue& queue_of(void* verbs) { return *static_cast<Queue*>(verbs); }

void complete(ibv_cq* verbs, const Entry& entry) {
  Queue& queue = queue_of(verbs);
  insist(queue.entries.size() < queue.capacity, "a completion queue has overrun");
  queue.entries.emplace(entry.time_ns, entry);
}

bool take_next(Queue& queue) {
  const std::scoped_lock lock{nics().mutex};
  if (nics().take_arrivals) nics().take_arrivals();
  if (queue.entries.empty() || queue.entries.begin()->first > monotonic_ns()) return false;
  queue.current = queue.entries.extract(queue.entries.begin()).mapped();
  nics().pairs.at(queue.current.completion.qp_num)->open_sends -= queue.current.retires;
  queue.verbs.wr_id = queue.current.completion.wr_id;
  queue.verbs.status = queue.current.completion.status;
  return true;
}

const Entry& current(ibv_cq_ex* verbs) {
  insist(queue_of(verbs).is_polling, "a completion was read outside a poll");
  return queue_of(verbs).current;
}

/// Null unless the key covers the range in this domain, with these rights.
const Region* find_region(const ibv_pd* domain, const ibv_sge& range, unsigned rights,
                          std::byte*& content) {
  const auto found = nics().regions.find(range.lkey);
  if (found == nics().regions.end() || found->second->verbs.pd != domain) return nullptr;
  const Registration& known = nics().state.registrations.at(range.lkey);
  if ((known.access & rights) != rights || range.addr < known.address ||
      range.addr + range.length > known.address + known.bytes) {
    return nullptr;
  }
  content = found->second->content + (range.addr - known.address);
  return found->second;
}

ibv_wc_status move_data(const QueuePair& from, const QueuePair& to, const ibv_send_wr& request) {
  if (request.num_sge == 0) return IBV_WC_SUCCESS;
  const ibv_sge& local = *request.sg_list;
  insist(local.length > 0, "a segment of length 0 means 2 GiB");
  const bool reads = request.opcode == IBV_WR_RDMA_READ;
  auto* ours = reinterpret_cast<std::byte*>(local.addr);  // NOLINT(performance-no-int-to-ptr)
  if (!(request.send_flags & IBV_SEND_INLINE) &&
      !find_region(from.verbs.pd, local, reads ? IBV_ACCESS_LOCAL_WRITE : 0, ours)) {
    return IBV_WC_LOC_PROT_ERR;
  }
  ibv_sge remote{request.wr.rdma.remote_addr, local.length, request.wr.rdma.rkey};
  unsigned rights = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  if (request.opcode == IBV_WR_SEND) {
    remote = to.receives.front().second;
    rights = IBV_ACCESS_LOCAL_WRITE;
    if (remote.length < local.length) return IBV_WC_REM_INV_REQ_ERR;
  } else if (!(nics().state.pairs.at(to.verbs.qp_num).attributes.qp_access_flags & rights)) {
    return IBV_WC_REM_ACCESS_ERR;
  }
  std::byte* theirs = nullptr;
  const Region* region = find_region(to.verbs.pd, remote, rights, theirs);
  if (!region) return IBV_WC_REM_ACCESS_ERR;

  if (region->on_gpu && !reads) {
    nics().posted_writes.emplace_back(theirs, std::vector(ours, ours + local.length));
    return IBV_WC_SUCCESS;
  }
  if (region->on_gpu) {
    for (const auto& [target, bytes] : nics().posted_writes) std::ranges::copy(bytes, target);
    nics().posted_writes.clear();
  }
  std::memcpy(reads ? ours : theirs, reads ? theirs : ours, local.length);
  return IBV_WC_SUCCESS;
}

void retry(QueuePair& pair, const ibv_send_wr& request) {
  pair.retrying.emplace_back(request, request.num_sge ? *request.sg_list : ibv_sge{});
  if (pair.retrying.size() > 1) return;
  const ibv_qp_attr& given = nics().state.pairs.at(pair.verbs.qp_num).attributes;
  complete(pair.verbs.send_cq,
           {{.wr_id = request.wr_id, .status = IBV_WC_RETRY_EXC_ERR, .qp_num = pair.verbs.qp_num},
            monotonic_ns() + (std::int64_t{4096} << given.timeout) * (given.retry_cnt + 1)});
}

void carry_out(QueuePair& from, const ibv_send_wr& request) {
  State& state = nics().state;
  const auto peer = nics().pairs.find(state.pairs.at(from.verbs.qp_num).attributes.dest_qp_num);
  if (peer == nics().pairs.end() && nics().send_away) return nics().send_away(from, request);
  if (state.behaviour.drops_everything || from.is_misaddressed || peer == nics().pairs.end())
    return;
  QueuePair& to = *peer->second;
  if (nics().down.contains(index_of(from.verbs.context)) ||
      nics().down.contains(index_of(to.verbs.context))) {
    return retry(from, request);
  }
  const bool has_immediate = request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  const bool is_received = has_immediate || request.opcode == IBV_WR_SEND;
  insist(!is_received || !to.receives.empty(), "the receiver was not ready, which stalls a NIC");

  const std::uint32_t bytes = request.num_sge ? request.sg_list->length : 0;
  const double rate = state.behaviour.pair_bits_per_s;
  const std::int64_t arrived_ns = from.busy_until_ns =
      std::max(from.busy_until_ns, monotonic_ns()) +
      (rate > 0 ? std::llround(8e9 * bytes / rate) : 0);
  const std::int64_t acknowledged_ns = arrived_ns + state.behaviour.acknowledgement_ns;
  const ibv_wc_status status = move_data(from, to, request);
  if (has_immediate || request.opcode == IBV_WR_RDMA_WRITE) {
    state.writes.push_back({from.verbs.qp_num, to.verbs.qp_num, bytes, has_immediate,
                            (request.send_flags & IBV_SEND_INLINE) != 0, arrived_ns,
                            acknowledged_ns});
  }
  if (is_received && status == IBV_WC_SUCCESS) {
    complete(to.verbs.recv_cq, {{.wr_id = to.receives.front().first,
                                 .opcode = has_immediate ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
                                 .byte_len = bytes,
                                 .imm_data = request.imm_data,
                                 .qp_num = to.verbs.qp_num},
                                arrived_ns});
    to.receives.pop_front();
  }
  ++from.unsignalled;
  if (status == IBV_WC_SUCCESS && !(request.send_flags & IBV_SEND_SIGNALED)) return;
  complete(
      from.verbs.send_cq,
      {{.wr_id = request.wr_id, .status = status, .vendor_err = 0x88, .qp_num = from.verbs.qp_num},
       acknowledged_ns,
       std::exchange(from.unsignalled, 0)});
}

}  // namespace

void end_retries() {
  for (const auto& [number, pair] : nics().pairs) {
    std::erase_if(queue_of(pair->verbs.send_cq).entries, [number = number](const auto& entry) {
      const ibv_wc& completion = entry.second.completion;
      return completion.qp_num == number && completion.status == IBV_WC_RETRY_EXC_ERR;
    });
    for (auto& [request, segment] : std::exchange(pair->retrying, {})) {
      request.sg_list = &segment;
      carry_out(*pair, request);
    }
  }
}

int post_send(ibv_qp* verbs, ibv_send_wr* request, ibv_send_wr** refused) {
  const std::scoped_lock lock{nics().mutex};
  QueuePair& pair = *nics().pairs.at(verbs->qp_num);
  for (; request; request = request->next) {
    *refused = request;
    if (verbs->state != IBV_QPS_RTS) return EINVAL;
    const bool is_too_long = (request->send_flags & IBV_SEND_INLINE) && request->num_sge > 0 &&
                             request->sg_list->length > pair.limits.max_inline_data;
    if (is_too_long || ++pair.open_sends > pair.limits.max_send_wr) return ENOMEM;
    carry_out(pair, *request);
  }
  return 0;
}

int post_recv(ibv_qp* verbs, ibv_recv_wr* request, ibv_recv_wr** refused) {
  const std::scoped_lock lock{nics().mutex};
  QueuePair& pair = *nics().pairs.at(verbs->qp_num);
  for (; request; request = request->next) {
    *refused = request;
    if (pair.receives.size() == pair.limits.max_recv_wr) return ENOMEM;
    pair.receives.emplace_back(request->wr_id, request->num_sge ? *request->sg_list : ibv_sge{});
  }
  return 0;
}

int poll_cq(ibv_cq* verbs, int maximum, ibv_wc* completions) {
  int count = 0;
  while (count < maximum && take_next(queue_of(verbs))) {
    completions[count++] = queue_of(verbs).current.completion;
  }
  return count;
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wish) {
  const bool is_stamped = wish->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
  if (wish->cqe == 0) return refuse<ibv_cq_ex>(EINVAL);
  if (is_stamped && nics().state.behaviour.refuses_stamped_queues)
    return refuse<ibv_cq_ex>(EOPNOTSUPP);
  ibv_cq_ex& verbs = (new Queue{{.context = context}, wish->cqe, is_stamped})->verbs;
  verbs.start_poll = [](ibv_cq_ex* queue, ibv_poll_cq_attr* attributes) {
    insist(!queue_of(queue).is_polling, "a poll was started while its lock was held");
    if (attributes->comp_mask) return EINVAL;
    return (queue_of(queue).is_polling = take_next(queue_of(queue))) ? 0 : ENOENT;
  };
  verbs.next_poll = [](ibv_cq_ex* queue) { return take_next(queue_of(queue)) ? 0 : ENOENT; };
  verbs.end_poll = [](ibv_cq_ex* queue) {
    insist(std::exchange(queue_of(queue).is_polling, false), "a poll that never began was ended");
  };
  verbs.read_opcode = [](ibv_cq_ex* queue) { return current(queue).completion.opcode; };
  verbs.read_vendor_err = [](ibv_cq_ex* queue) { return current(queue).completion.vendor_err; };
  // What was not asked for stays a null pointer.
  if (wish->wc_flags & IBV_WC_EX_WITH_BYTE_LEN) {
    verbs.read_byte_len = [](ibv_cq_ex* queue) { return current(queue).completion.byte_len; };
  }
  if (wish->wc_flags & IBV_WC_EX_WITH_IMM) {
    verbs.read_imm_data = [](ibv_cq_ex* queue) { return current(queue).completion.imm_data; };
  }
  if (is_stamped) {
    verbs.read_completion_ts = [](ibv_cq_ex* queue) { return ticks_at(current(queue).time_ns); };
  }
  return &verbs;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names are verbs.h's own.
extern "C" {

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* /*user*/,
                      ibv_comp_channel* /*channel*/, int /*vector*/) {
  ibv_cq_init_attr_ex wish{.cqe = static_cast<std::uint32_t>(entries)};
  return ibv_cq_ex_to_cq(create_cq_ex(context, &wish));
}

int ibv_destroy_cq(ibv_cq* queue) {
  const std::scoped_lock lock{nics().mutex};
  for (const auto& entry : nics().pairs) {
    insist(entry.second->verbs.send_cq != queue, "a completion queue was destroyed in use");
  }
  delete &queue_of(queue);
  return 0;
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wish) {
  const std::scoped_lock lock{nics().mutex};
  if (queue_of(wish->send_cq).is_stamped && nics().state.behaviour.refuses_stamped_pairs) {
    return refuse<ibv_qp>(EOPNOTSUPP);
  }
  std::uint32_t& numbers = nics().last_pair;
  auto* pair = new QueuePair{{.context = domain->context,
                              .pd = domain,
                              .send_cq = wish->send_cq,
                              .recv_cq = wish->recv_cq,
                              .qp_num = ++numbers},
                             wish->cap};
  nics().pairs[numbers] = pair;
  // Each NIC has an option that the other lacks.
  nics().state.pairs[numbers].options = index_of(domain->context) == 0 ? 0b011 : 0b110;
  return &pair->verbs;
}

int ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* wish, int mask) {
  const std::scoped_lock lock{nics().mutex};
  ibv_qp_attr& known = nics().state.pairs.at(pair->qp_num).attributes;
  if (!(mask & IBV_QP_STATE) || wish->qp_state != pair->state + 1) return EINVAL;
  if (mask & IBV_QP_AV) {
    if (!wish->ah_attr.is_global && !is_infiniband(pair->context)) return EINVAL;
    const auto peer = nics().pairs.find(wish->dest_qp_num);
    nics().pairs.at(pair->qp_num)->is_misaddressed =
        peer != nics().pairs.end() &&
        !leads(wish->ah_attr, pair->context, peer->second->verbs.context);
    known.ah_attr = wish->ah_attr;
  }
  if (mask & IBV_QP_ACCESS_FLAGS) known.qp_access_flags = wish->qp_access_flags;
  if (mask & IBV_QP_PKEY_INDEX) known.pkey_index = wish->pkey_index;
  if (mask & IBV_QP_DEST_QPN) known.dest_qp_num = wish->dest_qp_num;
  if (mask & IBV_QP_TIMEOUT) known.timeout = wish->timeout;
  if (mask & IBV_QP_RETRY_CNT) known.retry_cnt = wish->retry_cnt;
  pair->state = wish->qp_state;
  return 0;
}

int ibv_query_qp(ibv_qp* pair, ibv_qp_attr* found, int /*mask*/, ibv_qp_init_attr* /*wish*/) {
  const std::scoped_lock lock{nics().mutex};
  *found = nics().state.pairs.at(pair->qp_num).attributes;
  return 0;
}

int ibv_destroy_qp(ibv_qp* pair) {
  const std::scoped_lock lock{nics().mutex};
  nics().state.pairs.erase(pair->qp_num);
  delete nics().pairs.extract(pair->qp_num).mapped();
  return 0;
}

int ibv_query_ece(ibv_qp* pair, ibv_ece* found) {
  const std::scoped_lock lock{nics().mutex};
  *found = {0x15b3, nics().state.pairs.at(pair->qp_num).options};
  return 0;
}

int ibv_set_ece(ibv_qp* pair, ibv_ece* wish) {
  const std::scoped_lock lock{nics().mutex};
  insist(pair->state < IBV_QPS_RTR, "options were set too late");
  wish->options = nics().state.pairs.at(pair->qp_num).options &= wish->options;
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace fabscope::verbs_double
