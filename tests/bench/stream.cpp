// One recorded connection of the plugin against NCCL's own transports under the same driver, iperf3
// with CUBIC, and ib_write_bw. All send one block over and over, from one CPU to another.
#include <fmt/format.h>

#include <deque>
#include <fstream>
#include <thread>

#include "emulator/placement.h"
#include "plugin/os/clock.h"
#include "plugin/settings.h"
#include "tests/bench/bench.h"
#include "tests/bench/nccl_net.h"
#include "tests/support/net_driver.h"
#include "workloads/core/units.h"

namespace fabscope::bench {
namespace {

using testing::eventually;
using testing::NetDriver;

/// What NCCL's proxy keeps open on a connection.
constexpr std::size_t nccl_steps = 8;

enum class Carrier { plugin, nccl };

struct Transfers {
  std::size_t block;
  std::uint64_t total_bytes;
  std::vector<std::string> rdma_devices{};  ///< The sender's is first; none for TCP.
  std::size_t open_requests = abi::max_requests;

  [[nodiscard]] const std::string& device_for(bool sends) const {
    return sends ? rdma_devices.front() : rdma_devices.back();
  }
};

int cpu_for(bool sends) {
  const std::vector<Core> cores = allowed_cores();
  return (sends ? cores.front() : cores.back()).front();
}

void* open_end(abi::AnyNet& net, bool sends, const std::filesystem::path& handle_file) {
  testing::NetHandle handle{};
  void *comm = nullptr, *listener = nullptr, *offload = nullptr;
  if (sends) {
    eventually([&] { return testing::read_file(handle_file).size() == handle.size(); });
    testing::read_file(handle_file).copy(reinterpret_cast<char*>(handle.data()), handle.size());
  } else {
    NetDriver::require(net.listen(0, handle.data(), &listener));
    std::ofstream{handle_file}.write(reinterpret_cast<char*>(handle.data()), handle.size());
  }
  eventually([&] {
    NetDriver::require(sends ? net.connect(0, handle.data(), &comm, &offload)
                             : net.setup().accept(listener, &comm, &offload));
    return comm != nullptr;
  });
  return comm;
}

abi::AnyNet load(Carrier carrier, bool sends, const Transfers& stream) {
  const bool verbs = !stream.rdma_devices.empty();
  ::setenv("FABSCOPE_TRANSPORT", verbs ? "verbs" : "tcp", 1);
  if (verbs) ::setenv("NCCL_IB_HCA", ("=" + stream.device_for(sends)).c_str(), 1);
  ::setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  abi::AnyNet net = carrier == Carrier::nccl ? nccl_net(verbs)
                                             : abi::AnyNet::find_in(testing::plugin_symbol).value();
  NetDriver::require(net.init(testing::keep_warning, nullptr));
  return net;
}

/// Prints the seconds that it took.
void run_end(Carrier carrier, bool sends, const Transfers& stream,
             const std::filesystem::path& folder) {
  bind_to(std::array{cpu_for(sends)});
  ::setenv("FABSCOPE_OUT", folder.c_str(), 1);
  abi::AnyNet net = load(carrier, sends, stream);
  // On a page boundary, as iperf3's block and NCCL's buffers are.
  constexpr std::size_t page = 4096;
  std::size_t block = stream.block;
  std::vector<std::byte> storage(block + page, std::byte{1});
  void* data = storage.data() + -reinterpret_cast<std::uintptr_t>(storage.data()) % page;
  void* const comm = open_end(net, sends, folder / "handle");
  void *memory = nullptr, *step = nullptr;
  NetDriver::require(net.setup().reg_mr(comm, data, block, abi::pointer_host, &memory));

  const std::int64_t start_ns = monotonic_ns();
  std::deque<void*> open;
  for (std::uint64_t to_post = stream.total_bytes / block; to_post > 0 || !open.empty();) {
    const auto before = std::pair{to_post, open.size()};
    int tag = 0, done = 0, size = 0;
    if (void* request = nullptr; to_post > 0 && open.size() < stream.open_requests) {
      NetDriver::require(sends ? net.isend(comm, data, block, tag, memory, step, &request)
                               : net.irecv(comm, 1, &data, &block, &tag, &memory, &step, &request));
      if (request) open.push_back(request);
      to_post -= request != nullptr;
    }
    while (!open.empty()) {
      NetDriver::require(net.finish().test(open.front(), &done, &size));
      if (done) open.pop_front();
      if (!done || !sends) break;
    }
    // As NCCL's proxy does. Soft-RoCE's own threads need these CPUs.
    if (before == std::pair{to_post, open.size()}) std::this_thread::yield();
  }
  fmt::print("{}\n", from_ns(monotonic_ns() - start_ns).count());
  // Or the other end might find the connection gone before it has finished.
  std::ofstream{folder / (sends ? "sent" : "received")}.close();
  eventually([&] { return std::filesystem::exists(folder / (sends ? "received" : "sent")); });
}

double carried(Carrier carrier, const Transfers& stream) {
  const ScratchFolder folder;
  testing::Process receiver{[&] { run_end(carrier, false, stream, folder.path()); }};
  testing::Process sender{[&] { run_end(carrier, true, stream, folder.path()); }};
  const testing::Finished done = receiver.wait();
  const testing::Finished sent = sender.wait();
  if (done.status != 0 || sent.status != 0) throw std::runtime_error{sent.err + done.err};
  return 8 * static_cast<double>(stream.total_bytes) / std::stod(done.out) / 1e9;
}

void compare_with_nccl(const Transfers& stream, int rounds, Results& results,
                       const std::string& remark) {
  if (!has_nccl_net()) return fmt::print(stderr, "NCCL's transport: skipped, with no NCCL.\n");
  const bool verbs = !stream.rdma_devices.empty();
  Samples own, peer;
  for (int round = 0; round < rounds; ++round) {
    own.push_back(carried(Carrier::plugin, stream));
    peer.push_back(carried(Carrier::nccl, stream));
  }
  results.add(fmt::format("{}, {} blocks, {} open: {:.2f} / NCCL's {:.2f} Gbit/s{}",
                          verbs ? "verbs" : "tcp", to_text(Bytes{stream.block}),
                          stream.open_requests, median(own), median(peer), remark),
              ratios(own, peer), 2, 1);
}

double iperf3(const Transfers& stream) {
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
double ib_write_bw(const Transfers& stream) {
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
  const std::string remark = is_emulated ? " (emulated: no evidence of hardware speed)" : "";
  for (const std::size_t block : {64 << 10, 512 << 10}) {
    const Transfers stream{block, is_emulated ? 32ULL << 20 : 32ULL << 30, devices};
    Samples own, peer;
    for (int round = 0; round < rounds; ++round) {
      own.push_back(carried(Carrier::plugin, stream));
      peer.push_back(ib_write_bw(stream));
    }
    results.add(fmt::format("verbs, {} blocks: {:.2f} / ib_write_bw's {:.2f} Gbit/s{}",
                            to_text(Bytes{block}), median(own), median(peer), remark),
                ratios(own, peer), 2, 0.95);
    compare_with_nccl({block, stream.total_bytes, devices, nccl_steps}, rounds, results, remark);
  }
}

void bench_sockets(int rounds, Results& results) {
  use_private_loopback();
  for (const Transfers& stream : {Transfers{1 << 10, 32 << 20, {}, nccl_steps},
                                  Transfers{1 << 10, 32 << 20, {}, abi::max_requests},
                                  Transfers{64 << 10, 512 << 20, {}, nccl_steps},
                                  Transfers{512 << 10, 1 << 30, {}, nccl_steps}}) {
    compare_with_nccl(stream, rounds, results, "");
  }
}

void bench_stream(int rounds, Results& results) {
  use_private_loopback();
  // iperf3's default, NCCL's usual step, and iperf3's largest.
  for (const std::size_t block : {128 << 10, 512 << 10, 1 << 20}) {
    Samples own, peer;
    for (int round = 0; round < rounds; ++round) {
      own.push_back(carried(Carrier::plugin, {block, 3ULL << 30}));
      peer.push_back(iperf3({block, 3ULL << 30}));
    }
    results.add(fmt::format("one connection, {} blocks: {:.1f} / iperf3's {:.1f} Gbit/s",
                            to_text(Bytes{block}), median(own), median(peer)),
                ratios(own, peer), 2, 0.95);
  }
}

}  // namespace fabscope::bench
