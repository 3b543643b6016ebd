// One recorded TCP connection of the plugin against iperf3. Both send one block over and over, from
// one CPU to another, with CUBIC.
#include <fmt/format.h>

#include <deque>
#include <fstream>
#include <thread>

#include "emulator/placement.h"
#include "plugin/clock.h"
#include "tests/bench/bench.h"
#include "tests/support/net_driver.h"
#include "workloads/units.h"

namespace fabscope::bench {
namespace {

using testing::eventually;
using testing::NetDriver;

constexpr std::uint64_t total_bytes = 3ULL << 30;

int cpu_for(bool sends) {
  const std::vector<Core> cores = allowed_cores();
  return (sends ? cores.front() : cores.back()).front();
}

void* open_end(const NetDriver& net, bool sends, const std::filesystem::path& handle_file) {
  testing::NetHandle handle{};
  void* comm = nullptr;
  if (sends) {
    eventually([&] { return testing::read_file(handle_file).size() == handle.size(); });
    testing::read_file(handle_file).copy(reinterpret_cast<char*>(handle.data()), handle.size());
    eventually([&] { return comm = net.try_connect(0, handle); });
  } else {
    void* listener = net.listen(0, handle);
    std::ofstream{handle_file}.write(reinterpret_cast<char*>(handle.data()), handle.size());
    eventually([&] { return comm = net.try_accept(listener); });
  }
  return comm;
}

/// Prints the seconds that it took.
void run_end(bool sends, std::size_t block, const std::filesystem::path& folder) {
  bind_to(std::array{cpu_for(sends)});
  ::setenv("FABSCOPE_OUT", folder.c_str(), 1);
  ::setenv("FABSCOPE_TRANSPORT", "tcp", 1);
  ::setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  const NetDriver net{12};
  // On a page boundary, as iperf3's block and NCCL's buffers are.
  constexpr std::size_t page = 4096;
  std::vector<std::byte> storage(block + page, std::byte{1});
  const std::span buffer =
      std::span{storage}.subspan(-reinterpret_cast<std::uintptr_t>(storage.data()) % page, block);
  void* comm = open_end(net, sends, folder / "handle");
  const testing::Part part{buffer, 0, net.register_memory(comm, buffer)};

  const std::int64_t start_ns = monotonic_ns();
  std::deque<void*> open;
  for (std::uint64_t to_post = total_bytes / block; to_post > 0 || !open.empty();) {
    if (to_post > 0 && open.size() < abi::max_requests) {
      if (void* request = sends ? net.try_send(comm, part) : net.try_receive(comm, {&part, 1})) {
        open.push_back(request);
        --to_post;
      }
    }
    while (!open.empty() && net.test(open.front())) {
      open.pop_front();
      if (!sends) break;
    }
  }
  fmt::print("{}\n", from_ns(monotonic_ns() - start_ns).count());
  (sends ? net.finish.close_send : net.finish.close_recv)(comm);
}

double ours(std::size_t block) {
  const ScratchFolder folder;
  testing::Process receiver{[&] { run_end(false, block, folder.path()); }};
  testing::Process sender{[&] { run_end(true, block, folder.path()); }};
  const testing::Finished done = receiver.wait();
  if (done.status != 0 || sender.wait().status != 0) throw std::runtime_error{done.err};
  return 8 * static_cast<double>(total_bytes) / std::stod(done.out) / 1e9;
}

double iperf3(std::size_t block) {
  testing::Process server{Command{"iperf3", "--server", "--one-off", "--bind", "127.0.0.1",
                                  "--affinity", fmt::to_string(cpu_for(false))}};
  std::this_thread::sleep_for(std::chrono::milliseconds{200});
  const auto report = nlohmann::json::parse(
      output_of({"iperf3", "--client", "127.0.0.1", "--json", "--congestion", "cubic", "--affinity",
                 fmt::to_string(cpu_for(true)), "--length", fmt::to_string(block), "--bytes",
                 fmt::to_string(total_bytes)}));
  server.wait();
  return report["end"]["sum_received"]["bits_per_second"].get<double>() / 1e9;
}

}  // namespace

void bench_stream(int rounds, Results& results) {
  use_private_loopback();
  // iperf3's default, NCCL's usual step, and iperf3's largest.
  for (const std::size_t block : {128 << 10, 512 << 10, 1 << 20}) {
    Samples own, peer;
    for (int round = 0; round < rounds; ++round) {
      own.push_back(ours(block));
      peer.push_back(iperf3(block));
    }
    results.add(fmt::format("one connection, {} blocks: {:.1f} / iperf3's {:.1f} Gbit/s",
                            to_text(Bytes{block}), median(own), median(peer)),
                ratios(own, peer), 2, 0.95);
  }
}

}  // namespace fabscope::bench
