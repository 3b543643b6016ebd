// The CPU time that the verbs transport and the recorder take for a transfer, above that of the
// bare posts and polls. It runs on the verbs double, where the device's share is the same in both.
#include <dlfcn.h>

#include "plugin/bytes.h"
#include "plugin/clock.h"
#include "plugin/comm.h"
#include "plugin/transport/choice.h"
#include "plugin/transport/verbs/verbs_connection.h"
#include "tests/bench/bench.h"
#include "tests/verbs_double/double.h"

namespace fabscope::bench {
namespace {

using namespace plugin;

constexpr int window = 8;  // NCCL's steps.
constexpr int windows = 4000;
constexpr std::uint32_t bytes = 128;

template <typename Body>
double ns_per_transfer(Body&& one_window) {
  const std::int64_t start_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
  for (int i = 0; i < windows; ++i) one_window();
  return static_cast<double>(read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns) / window / windows;
}

double through_the_plugin(const TransportSettings& settings) {
  const ScratchFolder folder;
  Recorder recorder{{.folder = folder.path()}};
  const auto transport = open_transport(settings);
  Handle handle{};
  const auto listener = transport->listen(1, 0, handle);
  const auto dialer = transport->dial(0, 0, handle, -1);
  std::optional<SendComm> sender;
  std::optional<ReceiveComm> receiver;
  while (!sender || !receiver) {
    if (auto end = sender ? nullptr : dialer->poll()) sender.emplace(std::move(end), &recorder);
    if (auto end = listener->poll()) receiver.emplace(std::move(end), &recorder);
  }
  std::array<std::byte, bytes> out{}, in{};
  const auto source = sender->register_memory({out.data(), bytes, false, -1, 0});
  const auto target = receiver->register_memory({in.data(), bytes, false, -1, 0});
  const plugin::Message room{in.data(), bytes, 0, target.get()};
  return ns_per_transfer([&] {
    std::array<Request*, 2 * window> open{};
    for (int i = 0; i < window; ++i) open[i] = receiver->receive({&room, 1});
    for (int i = 0; i < window; ++i) {
      while (!open[window + i])
        open[window + i] = sender->send({out.data(), bytes, 0, source.get()});
    }
    for (Request* request : open) {
      while (!request->comm->test(*request, nullptr)) continue;
    }
  });
}

/// The same work requests: an offer, a write with immediate, and a receive request for each.
double bare(const TransportSettings& settings) {
  const auto ports = Port::find(settings);
  OfferSlots<2> memory{};
  constexpr int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  const Region ours = ports[0]->regions().for_control(writable_bytes_of(memory), access);
  const Region theirs = ports[1]->regions().for_control(writable_bytes_of(memory), access);
  Lanes sender{*ports[0], sending_shape(1, max_sends)};
  Lanes receiver{*ports[1], receiving_shape(1, max_sends)};
  sender.connect(receiver.address(), {}, "");
  receiver.connect(sender.address(), {}, "");
  ibv_sge offer = segment(&memory[0], Offer::bytes(1), *theirs),
          data = segment(&memory[1], bytes, *ours);
  ibv_send_wr offering = work_request(IBV_WR_SEND, offer, IBV_SEND_SIGNALED | IBV_SEND_INLINE);
  ibv_send_wr writing = work_request(IBV_WR_RDMA_WRITE_WITH_IMM, data, IBV_SEND_SIGNALED);
  writing.wr.rdma = {offer.addr, theirs->rkey};
  ibv_recv_wr for_offer{0, nullptr, &data, 1}, for_notice{};
  const auto take = [](Lanes& lanes, std::size_t count) {
    while (count > 0) count -= lanes.poll().size();
  };
  return ns_per_transfer([&] {
    for (int i = 0; i < window; ++i) {
      sender.post(0, for_offer);
      receiver.post(0, for_notice);
      receiver.post(0, offering);
    }
    take(sender, window);
    for (int i = 0; i < window; ++i) sender.post(0, writing);
    take(receiver, 2 * window);
    take(sender, window);
  });
}

}  // namespace

void bench_verbs_cost(int rounds, Results& results) {
  TransportSettings settings;
  settings.transport = "verbs";
  settings.interfaces = NameFilter{"lo"};
  settings.verbs.library = FABSCOPE_VERBS_DOUBLE;
  // Linked in, it would stand in for parts of the real library in the other benchmarks.
  const auto reset = reinterpret_cast<decltype(&verbs_double::reset_verbs_double)>(
      ::dlsym(::dlopen(FABSCOPE_VERBS_DOUBLE, RTLD_NOW | RTLD_LOCAL), "reset_verbs_double"));
  Samples added;
  for (int round = 0; round < rounds; ++round) {
    reset({.acknowledgement_ns = 0});
    const double with = through_the_plugin(settings);
    reset({.acknowledgement_ns = 0});
    added.push_back(with - bare(settings));
  }
  results.add("verbs and recording, ns of CPU per transfer, both ends", added, 0);
}

}  // namespace fabscope::bench
