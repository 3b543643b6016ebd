// Joins the doubles of a job's processes by rails, which do not reach each other. A write goes into
// a file that its receiver reads when it polls, with the time at which it arrives. It is built with
// the wall clock in place of the monotonic one, since that is the same in all time namespaces.
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "plugin/os/clock.h"
#include "plugin/os/descriptor.h"
#include "tests/verbs_double/nic.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
extern "C" int __real_clock_gettime(clockid_t clock, timespec* time);
extern "C" int __wrap_clock_gettime(clockid_t /*clock*/, timespec* time) {
  return __real_clock_gettime(CLOCK_REALTIME, time);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

namespace fabscope::verbs_double {
namespace {

/// A queue pair's number begins with its process's rank.
constexpr int rank_shift = 16;

struct Packet {
  std::uint32_t to_pair, bytes, immediate;
  ibv_wr_opcode opcode;
  char rail;
  std::uint64_t address;
  std::int64_t arrives_ns;
};

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  insist(value != nullptr, name);
  return value;
}

char rail_of(const QueuePair& pair) { return pair.verbs.context->device->name[5]; }

Descriptor open_inbox(std::uint32_t rank, int mode) {
  const std::string path = setting("VERBS_DOUBLE_FOLDER") + "/inbox-" + std::to_string(rank);
  return Descriptor{::open(path.c_str(), mode | O_CREAT | O_CLOEXEC, 0600)};
}

void send_away(QueuePair& from, const ibv_send_wr& request) {
  const State& state = nics().state;
  const std::int64_t wire_ns = state.behaviour.acknowledgement_ns;
  const Packet packet{state.pairs.at(from.verbs.qp_num).attributes.dest_qp_num,
                      request.num_sge ? request.sg_list->length : 0,
                      request.imm_data,
                      request.opcode,
                      rail_of(from),
                      request.wr.rdma.remote_addr,
                      monotonic_ns() + wire_ns};
  std::string bytes{reinterpret_cast<const char*>(&packet), sizeof packet};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (packet.bytes > 0) bytes.append(reinterpret_cast<char*>(request.sg_list->addr), packet.bytes);
  const Descriptor inbox = open_inbox(packet.to_pair >> rank_shift, O_WRONLY | O_APPEND);
  insist(::write(inbox.get(), bytes.data(), bytes.size()) == std::ssize(bytes), "an inbox is full");
  ++from.unsignalled;
  if (!(request.send_flags & IBV_SEND_SIGNALED)) return;
  const Entry done{{.wr_id = request.wr_id, .qp_num = from.verbs.qp_num},
                   packet.arrives_ns + wire_ns,
                   std::exchange(from.unsignalled, 0)};
  reinterpret_cast<Queue*>(from.verbs.send_cq)->entries.emplace(done.time_ns, done);
}

void deliver(const Packet& packet, const std::string& data) {
  const auto pair = nics().pairs.find(packet.to_pair);
  if (pair == nics().pairs.end() || rail_of(*pair->second) != packet.rail) return;
  QueuePair& to = *pair->second;
  const bool is_send = packet.opcode == IBV_WR_SEND;
  const bool is_received = packet.opcode != IBV_WR_RDMA_WRITE;
  insist(!is_received || !to.receives.empty(), "the receiver was not ready, which stalls a NIC");
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  data.copy(reinterpret_cast<char*>(is_send ? to.receives.front().second.addr : packet.address),
            data.size());
  if (!is_received) return;
  const Entry done{{.wr_id = to.receives.front().first,
                    .opcode = is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
                    .byte_len = packet.bytes,
                    .imm_data = packet.immediate,
                    .qp_num = to.verbs.qp_num},
                   packet.arrives_ns};
  reinterpret_cast<Queue*>(to.verbs.recv_cq)->entries.emplace(done.time_ns, done);
  to.receives.pop_front();
}

void take_arrivals() {
  static const Descriptor inbox = open_inbox(nics().last_pair >> rank_shift, O_RDONLY);
  static off_t offset = 0;
  for (Packet packet{}; ::pread(inbox.get(), &packet, sizeof packet, offset) == sizeof packet;) {
    std::string data(packet.bytes, '\0');
    const off_t body = offset + off_t{sizeof packet};
    if (::pread(inbox.get(), data.data(), data.size(), body) != std::ssize(data)) return;
    offset = body + packet.bytes;
    deliver(packet, data);
  }
}

/// Each host's NICs have a clock of their own.
[[gnu::constructor]] void join_the_job() {
  const int host = std::stoi(setting("VERBS_DOUBLE_HOST"));
  Behaviour behaviour{.drift_ppm = 30.0 * host - 45,
                      .drift_ppm_per_s = 0.1 * host,
                      .first_ticks = std::uint64_t{0x12'3456'789A} * host,
                      .acknowledgement_ns = std::stoi(setting("VERBS_DOUBLE_WIRE_NS"))};
  if (setting("VERBS_DOUBLE_STAMPS") == "none") behaviour.clock_mask = 0;
  behaviour.refuses_stamped_pairs = setting("VERBS_DOUBLE_STAMPS") == "refused" && host > 1;
  reset_verbs_double(behaviour);
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  nics().last_pair = (rank ? std::stoi(rank) + 1 : 0) << rank_shift;
  nics().send_away = send_away;
  nics().take_arrivals = take_arrivals;
}

}  // namespace
}  // namespace fabscope::verbs_double
