// One recorded connection of the plugin against iperf3 with CUBIC, and against ib_write_bw. All
// send one block over and over, from one CPU to another.
#include <fmt/format.h>

#include <deque>
#include <fstream>
#include <thread>

#include "emulator/placement.h"
#include "plugin/clock.h"
#include "plugin/settings.h"
#include "tests/bench/bench.h"
#include "tests/support/net_driver.h"
#include "workloads/units.h"

namespace fabscope::bench {
namespace {

using testing::eventually;
using testing::NetDriver;

struct Stream {
  std::size_t block;
  std::uint64_t total_bytes;
  std::vector<std::string> rdma_devices{};  ///< The sender's is first; none for TCP.

  [[nodiscard]] const std::string& device_for(bool sends) const {
    return sends ? rdma_devices.front() : rdma_devices.back();
  }
};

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
void run_end(bool sends, const Stream& stream, const std::filesystem::path& folder) {
  const std::size_t block = stream.block;
  bind_to(std::array{cpu_for(sends)});
  ::setenv("FABSCOPE_OUT", folder.c_str(), 1);
  ::setenv("FABSCOPE_TRANSPORT", stream.rdma_devices.empty() ? "tcp" : "verbs", 1);
  if (!stream.rdma_devices.empty())
    ::setenv("NCCL_IB_HCA", ("=" + stream.device_for(sends)).c_str(), 1);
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
  for (std::uint64_t to_post = stream.total_bytes / block; to_post > 0 || !open.empty();) {
    const auto before = std::pair{to_post, open.size()};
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
    // As NCCL's proxy does. Soft-RoCE's own threads need these CPUs.
    if (before == std::pair{to_post, open.size()}) std::this_thread::yield();
  }
  fmt::print("{}\n", from_ns(monotonic_ns() - start_ns).count());
  (sends ? net.finish.close_send : net.finish.close_recv)(comm);
}

double ours(const Stream& stream) {
  const ScratchFolder folder;
  testing::Process receiver{[&] { run_end(false, stream, folder.path()); }};
  testing::Process sender{[&] { run_end(true, stream, folder.path()); }};
  const testing::Finished done = receiver.wait();
  const testing::Finished sent = sender.wait();
  if (done.status != 0 || sent.status != 0) throw std::runtime_error{sent.err + done.err};
  return 8 * static_cast<double>(stream.total_bytes) / std::stod(done.out) / 1e9;
}

double iperf3(const Stream& stream) {
  testing::Process server{Command{"iperf3", "--server", "--one-off", "--bind", "127.0.0.1",
                                  "--affinity", fmt::to_string(cpu_for(false))}};
  std::this_thread::sleep_for(std::chrono::milliseconds{200});
  const auto report = nlohmann::json::parse(
      output_of({"iperf3", "--client", "127.0.0.1", "--json", "--congestion", "cubic", "--affinity",
                 fmt::to_string(cpu_for(true)), "--length", fmt::to_string(stream.block), "--bytes",
                 fmt::to_string(stream.total_bytes)}));
  server.wait();
  return report["end"]["sum_received"]["bits_per_second"].get<double>() / 1e9;
}

/// With as many writes open as the plugin has.
double ib_write_bw(const Stream& stream) {
  const auto end = [&](bool sends) {
    return Command{"taskset",
                   "--cpu-list",
                   fmt::to_string(cpu_for(sends)),
                   "ib_write_bw",
                   "--CPU-freq",
                   "--report_gbits",
                   "--output=bandwidth",
                   "--ib-dev=" + stream.device_for(sends),
                   fmt::format("--size={}", stream.block),
                   fmt::format("--tx-depth={}", abi::max_requests),
                   fmt::format("--iters={}", stream.total_bytes / stream.block)};
  };
  testing::Process server{end(false)};
  eventually([] {
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
    return testing::read_file("/proc/net/tcp").find(":4853 00000000:0000 0A") != std::string::npos;
  });
  const std::string figure = output_of(testing::join({end(true), {"127.0.0.1"}}));
  server.wait();
  return std::stod(figure.substr(figure.find_last_of(" \n", figure.find_last_of('.')) + 1));
}

}  // namespace

void bench_verbs(int rounds, Results& results) {
  namespace fs = std::filesystem;
  const fs::path all = "/sys/class/infiniband";
  std::error_code absent;
  std::vector<std::string> devices;
  for (const auto& entry : fs::directory_iterator{all, absent}) {
    const std::string name = entry.path().filename();
    const char* const wanted = std::getenv("NCCL_IB_HCA");
    if (plugin::NameFilter{wanted ? wanted : ""}.admits(name, 1)) devices.push_back(name);
  }
  if (devices.empty()) {
    fmt::print(stderr,
               "verbs: skipped, with no RDMA device. `tests/bench/run verbs` uses Soft-RoCE.\n");
    return;
  }
  std::ranges::sort(devices);
  const bool is_emulated = fs::exists(all / devices.front() / "parent");
  for (const std::size_t block : {64 << 10, 512 << 10}) {
    const Stream stream{block, is_emulated ? 64ULL << 20 : 32ULL << 30, devices};
    Samples own, peer;
    for (int round = 0; round < rounds; ++round) {
      own.push_back(ours(stream));
      peer.push_back(ib_write_bw(stream));
    }
    results.add(fmt::format("verbs, {} blocks: {:.2f} / ib_write_bw's {:.2f} Gbit/s{}",
                            to_text(Bytes{block}), median(own), median(peer),
                            is_emulated ? " (emulated: no evidence of hardware speed)" : ""),
                ratios(own, peer), 2, 0.95);
  }
}

void bench_stream(int rounds, Results& results) {
  use_private_loopback();
  // iperf3's default, NCCL's usual step, and iperf3's largest.
  for (const std::size_t block : {128 << 10, 512 << 10, 1 << 20}) {
    Samples own, peer;
    for (int round = 0; round < rounds; ++round) {
      own.push_back(ours({block, 3ULL << 30}));
      peer.push_back(iperf3({block, 3ULL << 30}));
    }
    results.add(fmt::format("one connection, {} blocks: {:.1f} / iperf3's {:.1f} Gbit/s",
                            to_text(Bytes{block}), median(own), median(peer)),
                ratios(own, peer), 2, 0.95);
  }
}

}  // namespace fabscope::bench
