// The verbs transport between the double's two NICs, under the recorder.
#pragma once

#include <fmt/format.h>

#include <random>
#include <set>

#include "analysis/analyze.h"
#include "plugin/attribution.h"
#include "plugin/comm.h"
#include "plugin/process.h"
#include "plugin/transport/choice.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"
#include "tests/support/raw_trace.h"
#include "tests/verbs_double/double.h"

namespace fabscope::testing {

class TwoNics : public ::testing::Test {
 protected:
  static constexpr std::size_t buffer_bytes = 1 << 20;

  TwoNics() {
    behaviour.sysfs = scratch.path() / "sys";
    settings.sysfs = behaviour.sysfs;
    settings.transport = "verbs";
    settings.interfaces = plugin::NameFilter{"lo"};
    settings.verbs.library = FABSCOPE_VERBS_DOUBLE;
    for (const std::string nic : {"0", "1"}) {
      const std::string function = "devices/pci0000:16/0000:17:00." + nic;
      const std::string device = "class/infiniband/mlx5_" + nic;
      put(device + "/ports/1/state", "4: ACTIVE");
      put(device + "/hca_type", "MT4129");
      put(device + "/board_id", "MT_0000000838");
      put(device + "/ports/1/rate", "400 Gb/sec (4X NDR)");
      put(device + "/ports/1/gid_attrs/types/0", "RoCE v2");
      put(device + "/ports/1/gid_attrs/types/1", "RoCE v2");
      link(device + "/device", function);
      link(function + "/driver", "bus/pci/drivers/mlx5_core");
    }
    put("module/nvidia_peermem/version", "580");
    std::mt19937 random{1};
    for (std::byte& byte : out) byte = static_cast<std::byte>(random());
  }
  ~TwoNics() override { close(); }

  [[nodiscard]] std::filesystem::path in_sysfs(const std::string& path) const {
    auto whole = std::filesystem::path{behaviour.sysfs} / path;
    std::filesystem::create_directories(whole.parent_path());
    return whole;
  }
  void put(const std::string& path, const std::string& line) const {
    std::ofstream{in_sysfs(path)} << line << '\n';
  }
  void link(const std::string& path, const std::string& folder) const {
    std::filesystem::create_directory_symlink(in_sysfs(folder + "/").parent_path(), in_sysfs(path));
  }

  const plugin::Device& open() {
    close();
    for (const int nic : {0, 1}) {
      const std::string port = fmt::format("class/infiniband/mlx5_{}/ports/1/", nic);
      put(port + "link_layer", infiniband ? "InfiniBand" : "Ethernet");
      for (std::size_t index = 0; index < gids.size(); ++index) {
        put(fmt::format("{}gids/{}", port, index), fmt::format(fmt::runtime(gids[index]), nic + 1));
      }
    }
    state = verbs_double::reset_verbs_double(behaviour);
    transport = plugin::open_transport(settings);
    return transport->devices().front();
  }

  /// From mlx5_0 to mlx5_1. Both ends are in one trace, in one phase.
  void connect(int traffic_class = -1, int to = 1) {
    open();
    std::filesystem::remove_all(folder);
    recording.emplace(
        plugin::RecordSettings{.folder = folder, .ring_records = 4096, .rank = 0, .ranks = 1});
    recording->describe(*transport);
    recording->journal.begin_phase(recording->recorder.name("step"), 0, spool::PhaseKind::measured,
                                   -1);
    step = recording->journal.attribution(recording->journal.add(spool::Operation{}));
    plugin::enable_attribution();
    plugin::set_profiler_callback(
        [](void**, abi::NetEvent, void* whose, std::int64_t, void* answer) {
          *static_cast<spool::Attribution*>(answer) = *static_cast<spool::Attribution*>(whose);
          return abi::Result::success;
        },
        12);

    plugin::Handle handle{};
    const auto listener = transport->listen(to, 0, handle);
    const auto dialer = transport->dial(0, 0, handle, traffic_class);
    for (const int device : {0, to}) recording->sampler.watch(device, transport->devices()[device]);
    eventually([&] {
      if (auto end = sender ? nullptr : dialer->poll()) {
        for (const auto& pair : end->facts().queue_pairs) senders_pairs.insert(pair.number);
        sender.emplace(std::move(end), &recording->recorder);
      }
      if (auto end = listener->poll()) receiver.emplace(std::move(end), &recording->recorder);
      return sender && receiver;
    });
    source = {out.data(), 0, 0, enrol(*sender, {out.data(), out.size(), false, -1, 0})};
    target = {in.data(), buffer_bytes, 0, enrol(*receiver, {in.data(), in.size(), false, -1, 0})};
  }

  plugin::Memory* enrol(plugin::Comm& comm, const plugin::MemoryRange& range) {
    return memories.emplace_back(comm.register_memory(range)).get();
  }

  /// Posts a receive and a send, and returns them.
  std::array<plugin::Request*, 2> post(std::uint32_t bytes) {
    source.step = target.step = &step;
    plugin::Request* receiving = receiver->receive({&target, 1});
    plugin::Request* sending = nullptr;
    source.bytes = bytes;
    eventually([&] { return sending = sender->send(source); });
    return {sending, receiving};
  }

  /// Returns the size that the receiver saw.
  static int finish(const std::array<plugin::Request*, 2>& requests) {
    int size = -1;
    for (plugin::Request* request : requests) {
      eventually([&] { return request->comm->test(*request, &size); });
    }
    return size;
  }

  void carry(std::uint32_t bytes) {
    std::ranges::fill(in, std::byte{0});
    ASSERT_EQ(finish(post(bytes)), bytes);
    ASSERT_TRUE(std::equal(in.begin(), in.begin() + bytes, out.begin()));
    ASSERT_TRUE(bytes == in.size() || in[bytes] == std::byte{0});
  }

  /// Those of the data, without the receiver's clear-to-sends.
  [[nodiscard]] std::vector<verbs_double::Write> writes() const {
    std::vector<verbs_double::Write> all = state->writes;
    std::erase_if(all, [&](const auto& write) { return !senders_pairs.contains(write.from_pair); });
    return all;
  }

  Report analyze() {
    recording->journal.end_phase();
    close();
    return analyze_folder(folder, std::nullopt);
  }

  void close() {
    memories.clear();
    sender.reset();
    receiver.reset();
    if (recording) recording->finish(true);
    recording.reset();
    transport.reset();
  }

  ScratchFolder scratch;
  std::filesystem::path folder = scratch.path() / "run";
  verbs_double::Behaviour behaviour;
  bool infiniband = false;
  /// The first NIC has 1 for each {}, and the second 2.
  std::vector<std::string> gids{"fe80:0000:0000:0000::{}", "::ffff:10.0.0.{}"};
  plugin::TransportSettings settings;
  verbs_double::State* state = nullptr;

  std::vector<std::byte> out = std::vector<std::byte>(buffer_bytes);
  std::vector<std::byte> in = std::vector<std::byte>(buffer_bytes);
  plugin::Message source{}, target{};
  spool::Attribution step;
  std::set<std::uint32_t> senders_pairs;
  std::unique_ptr<plugin::Transport> transport;
  std::optional<plugin::Recording> recording;
  std::optional<plugin::SendComm> sender;
  std::optional<plugin::ReceiveComm> receiver;
  std::vector<std::unique_ptr<plugin::Memory>> memories;
};

}  // namespace fabscope::testing
