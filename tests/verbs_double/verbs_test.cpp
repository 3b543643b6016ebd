// What Soft-RoCE cannot show of the verbs transport: timestamps, GPU memory, InfiniBand, bonds.
#include <deque>
#include <numeric>
#include <thread>

#include "analysis/render/text.h"
#include "plugin/transport/verbs/wire.h"
#include "tests/verbs_double/two_nics.h"

namespace fabscope::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::SizeIs;
using verbs_double::GpuMemory;

auto throws(const std::string& text) {
  return ::testing::ThrowsMessage<std::exception>(HasSubstr(text));
}

struct Clock {
  const char* name;
  std::uint64_t khz, mask, first_ticks;
  double drift_ppm;
};

class Timestamps : public TwoNics, public ::testing::WithParamInterface<Clock> {};

// The first two pass 2^41 and 2^63 after 0.2 s; the third wraps five times a second.
INSTANTIATE_TEST_SUITE_P(
    Clocks, Timestamps,
    ::testing::Values(Clock{"Slow", 156'250, INT64_MAX, (1ULL << 41) - 31'250'000, 80},
                      Clock{"Fast", 1'000'000, INT64_MAX, INT64_MAX - 200'000'000, -120},
                      Clock{"Narrow", 156'250, (1 << 25) - 1, 0, 45}),
    [](const auto& info) { return info.param.name; });

TEST_P(Timestamps, AreConvertedWithin100NsThroughDriftAndWrap) {
  behaviour.clock_khz = GetParam().khz;
  behaviour.clock_mask = GetParam().mask;
  behaviour.first_ticks = GetParam().first_ticks;
  behaviour.drift_ppm = GetParam().drift_ppm;
  behaviour.drift_ppm_per_s = 1;
  connect();
  for (int i = 0; i < 200; ++i) {
    const auto requests = post(1000);
    std::this_thread::sleep_for(3ms);  // So that software's time would be far off.
    finish(requests);
  }
  const std::vector<verbs_double::Write> truth = writes();
  EXPECT_EQ(analyze().setup.timestamp_source, "hardware");

  const RawTrace trace{folder, 0};
  const auto stamps = trace.numbers("transfers/nic_completed_ns");
  const auto directions = trace.numbers("transfers/direction");
  const auto sequences = trace.numbers("transfers/sequence");
  ASSERT_THAT(stamps, SizeIs(400));
  std::int64_t worst_ns = 0;
  for (std::size_t i = 0; i < stamps.size(); ++i) {
    const verbs_double::Write& write = truth.at(sequences[i] - 1);
    worst_ns = std::max(
        worst_ns, std::abs(stamps[i] - (directions[i] ? write.arrived_ns : write.acknowledged_ns)));
  }
  EXPECT_LE(worst_ns, 100);
  std::printf("the largest error is %ld ns\n", worst_ns);
}

TEST_F(TwoNics, ANicThatDoesNotShowItsClockStampsWithinTheErrorThatIsRecorded) {
  behaviour.maps_clock = false;
  behaviour.drift_ppm = 80;
  settings.required.hardware_timestamps = true;
  connect();
  for (int i = 0; i < 50; ++i) {
    const auto requests = post(1000);
    std::this_thread::sleep_for(5ms);
    finish(requests);
  }
  recording->sampler.stop();
  const std::vector<verbs_double::Write> truth = writes();
  EXPECT_EQ(analyze().setup.timestamp_source, "hardware");

  const RawTrace trace{folder, 0};
  const auto errors = trace.numbers("devices/clock_error_ns");
  const auto stamps = trace.numbers("transfers/nic_completed_ns");
  const auto directions = trace.numbers("transfers/direction");
  const auto sequences = trace.numbers("transfers/sequence");
  ASSERT_THAT(stamps, SizeIs(100));
  for (std::size_t i = 0; i < stamps.size(); ++i) {
    const verbs_double::Write& write = truth.at(sequences[i] - 1);
    EXPECT_NEAR(stamps[i], directions[i] ? write.arrived_ns : write.acknowledged_ns,
                errors.at(directions[i]));
  }
  std::printf("the clocks' errors are %ld and %ld ns\n", errors[0], errors[1]);
}

TEST_F(TwoNics, RatesAndOneWayTimesAreTheNicsHoweverLateSoftwarePolls) {
  behaviour.pair_bits_per_s = 1e8;  // 50 ms for each transfer.
  connect();
  const std::array all{post(625'000), post(625'000), post(625'000)};
  std::this_thread::sleep_for(300ms);
  for (const auto& requests : all) finish(requests);
  const auto truth = writes();
  const Report report = analyze();

  ASSERT_THAT(report.arrival_rates, SizeIs(1));
  const double expected =
      2 * 625'000 * 8e9 / static_cast<double>(truth[2].arrived_ns - truth[0].arrived_ns);
  EXPECT_NEAR(report.arrival_rates[0].median.bits_per_s, expected, 1e-5 * expected);
  ASSERT_THAT(report.one_way, SizeIs(1));
  const OneWayTimes& times = report.one_way[0];
  EXPECT_EQ(times.stamped_by, StampedBy::nic);
  EXPECT_EQ(times.samples, 3);
  const RawTrace::Transfer last_send = RawTrace{folder, 0}.transfers().at(2);
  EXPECT_NEAR(to_ns(times.time.max), truth[2].arrived_ns - last_send.posted_ns, 100);
  EXPECT_GE(times.noticed_after.value().p50, 150ms);
  EXPECT_THAT(to_text(report), AllOf(HasSubstr("by the NIC's clock"), HasSubstr("MT4129")));
}

TEST_F(TwoNics, FallsBackToSoftwareAndSaysSoUnlessTimestampsAreRequired) {
  const verbs_double::Behaviour able = behaviour;
  for (const auto& [change, reason] : std::vector<std::pair<std::function<void()>, std::string>>{
           {[&] { behaviour.refuses_stamped_pairs = true; },
            "refuses a queue pair with timestamps"},
           {[&] { behaviour.refuses_stamped_queues = true; }, "refuses a completion queue"},
           {[&] { behaviour.maps_clock = false, behaviour.refuses_stamped_pairs = true; },
            "has no completion timestamps"},
           {[&] { behaviour.clock_mask = 0; }, "has no completion timestamps"}}) {
    behaviour = able;
    change();
    settings.required.hardware_timestamps = true;
    EXPECT_THAT([&] { open(); }, AllOf(throws("hardware-timestamps is required"), throws(reason)));
    settings.required = {};
    connect();
    carry(5000);
    const Report report = analyze();
    EXPECT_EQ(report.setup.timestamp_source, "software");
    EXPECT_THAT(report.notes, Contains(HasSubstr(reason)));
    EXPECT_THAT(RawTrace(folder, 0).numbers("transfers/nic_completed_ns"), ElementsAre(-1, -1));
  }
}

class OnGpus : public TwoNics, public ::testing::WithParamInterface<bool> {
 protected:
  ~OnGpus() override { close(); }

  /// Not from the start, so that a wrong offset shows.
  plugin::MemoryRange part_of(const GpuMemory& gpu) const {
    return {&gpu.addresses[8192], 65536, true, GetParam() ? gpu.dma_buf : -1, 8192};
  }

  GpuMemory from{1 << 17}, to{1 << 17};
};

INSTANTIATE_TEST_SUITE_P(By, OnGpus, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "DmaBuf" : "PeerMemory"; });

TEST_P(OnGpus, DataArrivesOnceItIsFlushedAndTheTraceSaysWhereItWas) {
  (GetParam() ? behaviour.has_peer_memory : behaviour.has_dma_buf) = false;
  connect();
  carry(700);
  std::copy_n(out.begin(), from.content.size(), from.content.begin());
  source = {&from.addresses[9000], 0, 0, enrol(*sender, part_of(from))};
  target = {&to.addresses[10'000], 50'000, 0, enrol(*receiver, part_of(to))};
  // The CPU would crash on the first, if it went inline.
  for (const std::uint32_t bytes : {8, 50'000}) {
    const auto has_arrived = [&] {
      return std::equal(&out[9000], &out[9000 + bytes], &to.content[10'000]);
    };
    ASSERT_EQ(finish(post(bytes)), bytes);
    EXPECT_FALSE(has_arrived());
    plugin::Request* flush = receiver->flush({&target, 1});
    ASSERT_NE(flush, nullptr);
    eventually([&] { return receiver->test(*flush, nullptr); });
    EXPECT_TRUE(has_arrived());
  }
  const std::string kind = GetParam() ? "dma-buf" : "peer-memory";
  EXPECT_EQ(analyze().setup.gpudirect, kind);
  const RawTrace trace{folder, 0};
  EXPECT_THAT(trace.texts("connections/gpu_memory"), ElementsAre(kind, kind));
  EXPECT_THAT(trace.numbers("connections/gpu_bytes"), Each(50'008));
  EXPECT_THAT(trace.numbers("connections/bytes"), Each(50'708));
  EXPECT_THAT(trace.numbers("transfers/gpu"), ElementsAre(0, 0, 1, 1, 1, 1));
}

TEST_P(OnGpus, ARefusalNamesTheFix) {
  behaviour.has_peer_memory = behaviour.has_dma_buf = false;
  connect();
  EXPECT_THAT([&] { enrol(*sender, part_of(from)); },
              throws(GetParam() ? "NCCL_DMABUF_ENABLE=0" : "Load nvidia-peermem"));
}

TEST_P(OnGpus, ARangeInsideARegionSharesItUntilItsLastUserHasGone) {
  connect();
  const std::size_t before = state->registrations.size();
  plugin::MemoryRange inner = part_of(to);
  auto whole = receiver->register_memory(inner);
  const std::size_t with_flusher = state->registrations.size();
  EXPECT_EQ(with_flusher, before + 2);
  inner.data += 4096;
  inner.dma_buf_offset += 4096;
  inner.bytes = 4096;
  auto part = receiver->register_memory(inner);
  whole.reset();
  EXPECT_EQ(state->registrations.size(), with_flusher);
  inner.bytes = 65536;  // It reaches beyond.
  auto beyond = receiver->register_memory(inner);
  EXPECT_EQ(state->registrations.size(), with_flusher + 1);
  part.reset();
  beyond.reset();
  EXPECT_EQ(state->registrations.size(), with_flusher - 1);
}

TEST_F(TwoNics, ReachesAGpuByDataDirectWhereTheNicHasIt) {
  behaviour.data_direct_path = "/devices/pci0009:00/0009:00:00.0/0009:03:00.0";
  const GpuMemory gpu{1 << 17};
  connect();
  EXPECT_THAT(transport->devices()[1].pci_path, ::testing::EndsWith(behaviour.data_direct_path));
  EXPECT_TRUE(transport->devices()[1].force_flush);
  target = {gpu.addresses.data(), 5000, 0,
            enrol(*receiver, {gpu.addresses.data(), 65536, true, gpu.dma_buf, 0})};
  ASSERT_EQ(finish(post(5000)), 5000);
  plugin::Request* flush = receiver->flush({&target, 1});
  eventually([&] { return receiver->test(*flush, nullptr); });
  EXPECT_TRUE(std::equal(&out[0], &out[5000], gpu.content.begin()));

  settings.verbs.data_direct = false;
  EXPECT_THAT(open().pci_path, ::testing::EndsWith("0000:17:00.0"));
}

TEST_F(TwoNics, RequiresGpuDirectOnlyOfAPortThatCanReachAGpu) {
  settings.required.gpudirect = true;
  EXPECT_TRUE(open().dma_buf && open().peer_memory);
  std::filesystem::remove(in_sysfs("module/nvidia_peermem/version"));
  EXPECT_FALSE(open().peer_memory);
  behaviour.has_dma_buf = false;
  EXPECT_THAT([&] { open(); }, throws("gpudirect is required, but mlx5_0:1"));
}

TEST_F(TwoNics, GrantsRemoteAccessToReceiveBuffersAndTheCtsRingAloneAndRelaxesOnlyTheData) {
  for (const int relaxed : {2, 0}) {
    settings.verbs.relaxed_ordering = relaxed;
    connect();
    ASSERT_THAT(state->registrations, SizeIs(4));
    for (const auto& [key, region] : state->registrations) {
      const bool is_in = region.address == reinterpret_cast<std::uintptr_t>(in.data());
      const bool is_out = region.address == reinterpret_cast<std::uintptr_t>(out.data());
      const bool is_ring = key == state->registrations.begin()->first;
      EXPECT_EQ(region.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ),
                is_in || is_ring ? IBV_ACCESS_REMOTE_WRITE : 0);
      EXPECT_EQ((region.access & IBV_ACCESS_RELAXED_ORDERING) != 0, relaxed && (is_in || is_out));
    }
    for (const auto& [number, pair] : state->pairs) {
      EXPECT_EQ(pair.attributes.qp_access_flags, IBV_ACCESS_REMOTE_WRITE);
    }
  }
}

class QueuePairs : public TwoNics,
                   public ::testing::WithParamInterface<std::tuple<int, bool, bool>> {};

INSTANTIATE_TEST_SUITE_P(CountSplitInfiniBand, QueuePairs,
                         ::testing::Values(std::tuple{1, false, true}, std::tuple{3, false, false},
                                           std::tuple{3, true, true}, std::tuple{256, false, false},
                                           std::tuple{256, true, false}));

TEST_P(QueuePairs, EachQueuePairsShareIsRecordedAsTheNicCarriedIt) {
  std::tie(settings.verbs.queue_pairs, settings.verbs.split, infiniband) = GetParam();
  connect();
  for (const std::uint32_t bytes : {0, 1, 64, 129, 8193, 614'400, 1'000'003, 1 << 20}) carry(bytes);
  std::map<std::int64_t, std::int64_t> carried, labels;
  for (const auto& [number, pair] : state->pairs) {
    carried[number] = 0;
    const ibv_ah_attr& path = pair.attributes.ah_attr;
    labels[number] = path.is_global ? std::int64_t{path.grh.flow_label} : -1;
  }
  for (const verbs_double::Write& write : writes()) {
    carried[write.from_pair] += write.bytes;
    carried[write.to_pair] += write.bytes;
    // On InfiniBand the bulk goes where adaptive routing can take it.
    EXPECT_FALSE(infiniband && write.has_immediate && write.bytes > 8192);
    EXPECT_EQ(write.is_inline, write.bytes > 0 && write.bytes <= 64);
  }
  analyze();

  const RawTrace trace{folder, 0};
  std::map<std::int64_t, std::int64_t> from_records;
  for (const std::string table : {"transfers", "shares"}) {
    const auto pairs = trace.numbers(table + "/queue_pair"),
               bytes = trace.numbers(table + "/bytes");
    for (std::size_t i = 0; i < pairs.size(); ++i) from_records[pairs[i]] += bytes[i];
  }
  const auto column = [&](const std::string& name) { return trace.numbers("queue_pairs/" + name); };
  const auto numbers = column("number"), bytes = column("bytes"), ports = column("udp_source_port"),
             flow_labels = column("flow_label");
  ASSERT_THAT(numbers, SizeIs(2 * settings.verbs.queue_pairs));
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    EXPECT_EQ(bytes[i], carried.at(numbers[i]));
    EXPECT_EQ(from_records[numbers[i]], bytes[i]);
    EXPECT_EQ(flow_labels[i], labels.at(numbers[i]));
    EXPECT_EQ(ports[i], infiniband ? -1 : ibv_flow_label_to_udp_sport(flow_labels[i]));
  }
}

TEST_F(TwoNics, TheCtsRingComesRoundWithEveryReceiveOpenAndGroupsOfAnySize) {
  connect();
  source.step = target.step = &step;
  std::deque<std::pair<plugin::Request*, int>> open;
  for (int receive = 0; receive < 1000 || !open.empty();) {
    while (receive < 1000 && open.size() < plugin::max_receives) {
      std::vector<plugin::Message> group(1 + receive++ % plugin::max_group, target);
      for (int tag = 0; plugin::Message & buffer : group) {
        buffer.tag = tag;
        buffer.data += 1000 * tag++;
      }
      open.emplace_back(receiver->receive(group), group.size());
      ASSERT_NE(open.back().first, nullptr);
    }
    const auto [receiving, count] = open.front();
    open.pop_front();
    source.tag = count;
    ASSERT_EQ(sender->send(source), nullptr) << "only an older receive had this tag";
    std::fill_n(in.begin(), 8000, std::byte{0});
    for (source.tag = count - 1; source.tag >= 0; --source.tag) {
      source.bytes = 100 + source.tag;
      plugin::Request* sending = sender->send(source);
      ASSERT_NE(sending, nullptr);
      while (!sender->test(*sending, nullptr)) continue;
    }
    std::array<int, plugin::max_group> sizes{};
    ASSERT_TRUE(receiver->test(*receiving, sizes.data()));
    for (int tag = 0; tag < count; ++tag) {
      ASSERT_EQ(sizes[tag], 100 + tag);
      ASSERT_TRUE(std::equal(&out[0], &out[100 + tag], &in[1000 * tag]));
    }
  }
}

TEST(Notice, HoldsAnyTargetAndNearlyAllOfAnySize) {
  std::mt19937 random{5};
  for (int i = 0; i < 10'000; ++i) {
    const std::uint32_t bytes = i == 0 ? 1 << 30 : random() % (1U << random() % 31);
    const plugin::Notice sent{
        {static_cast<std::uint16_t>(random() % 32), static_cast<std::uint16_t>(i % 8)},
        static_cast<std::uint32_t>(1 + random() % 256),
        plugin::Notice::max_ahead(bytes)};
    const auto read = plugin::Notice::from(sent.bits());
    ASSERT_EQ(std::tie(read.target.receive, read.target.buffer, read.shares, read.bytes_ahead),
              std::tie(sent.target.receive, sent.target.buffer, sent.shares, sent.bytes_ahead));
    ASSERT_EQ(read.bytes_ahead % 128, 0);
    ASSERT_LE(bytes - read.bytes_ahead, std::max(127U, bytes / 2048));
  }
}

TEST_F(TwoNics, GivesItsQueuePairsTheSettings) {
  settings.verbs.traffic_class = 106;
  settings.verbs.offer_traffic_class = 192;
  settings.verbs.service_level = 3;
  settings.verbs.timeout = 18;
  settings.verbs.retry_count = 5;
  settings.verbs.pkey_index = 2;
  connect(40);
  for (const auto& [number, pair] : state->pairs) {
    const ibv_qp_attr& given = pair.attributes;
    EXPECT_EQ(given.ah_attr.grh.traffic_class, senders_pairs.contains(number) ? 106 : 192);
    EXPECT_THAT(
        (std::array<int, 4>{given.ah_attr.sl, given.timeout, given.retry_cnt, given.pkey_index}),
        ElementsAre(3, 18, 5, 2));
    EXPECT_EQ(pair.options, 0b010);  // What both NICs have.
  }
  settings.verbs.traffic_class = settings.verbs.service_level = -1;
  connect(40);
  EXPECT_EQ(state->pairs.begin()->second.attributes.ah_attr.grh.traffic_class, 40);
  infiniband = true;
  connect(5);
  EXPECT_EQ(state->pairs.begin()->second.attributes.ah_attr.sl, 5);
}

TEST_F(TwoNics, FindsTheGid) {
  gids = {"fe80::1", "fe80::1", "::ffff:10.0.0.1", "::ffff:10.0.0.1",
          "",        "fd00::1", "::ffff:10.9.0.1"};
  for (int index = 0; index < 7; ++index) {
    put("class/infiniband/mlx5_0/ports/1/gid_attrs/types/" + std::to_string(index),
        index == 0 || index == 2 ? "IB/RoCE v1" : "RoCE v2");
  }
  settings.verbs.ports = plugin::NameFilter{"=mlx5_0:1"};
  const auto chosen = [&](const plugin::GidWish& wish) {
    settings.verbs.gid = wish;
    open();
    return transport->attributes().at("verbs_ports");
  };
  EXPECT_EQ(chosen({}), "mlx5_0:1 RoCE GID 3");
  EXPECT_EQ(chosen({.index = 1}), "mlx5_0:1 RoCE GID 1");
  EXPECT_EQ(chosen({.roce_version = 1}), "mlx5_0:1 RoCE GID 2");
  EXPECT_EQ(chosen({.ipv6 = true}), "mlx5_0:1 RoCE GID 5");
  plugin::GidWish range{.prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 10, 8},
                        .prefix_bits = 96 + 15};
  EXPECT_EQ(chosen(range), "mlx5_0:1 RoCE GID 6");
  ++range.prefix_bits;
  EXPECT_THAT([&] { chosen(range); }, throws("NCCL_IB_ADDR_RANGE"));
  EXPECT_THAT([&] { chosen({.index = 4}); }, throws("NCCL_IB_GID_INDEX"));
}

TEST_F(TwoNics, CrossesAnInfiniBandRouterByTheFloatingLid) {
  infiniband = true;
  settings.verbs.timeout = 10;
  gids = {"fec0:0000:0000:000{0}::{0}", "fec0:0000:c00{0}:000{0}::{0}"};
  connect();
  carry(5000);
  const ibv_ah_attr routed = state->pairs.begin()->second.attributes.ah_attr;
  EXPECT_EQ(routed.dlid, 0xc002);
  EXPECT_EQ(routed.grh.sgid_index, 1);

  gids = {"fec0:0000:0000:0001::{0}", "fec0:0000:c00{0}:0001::{0}"};  // Two leaves of one subnet.
  connect();
  carry(5000);
  EXPECT_FALSE(state->pairs.begin()->second.attributes.ah_attr.is_global);
}

TEST_F(TwoNics, TakesTheSpeedOfABroadcomPortFromItsInterface) {
  std::filesystem::remove(in_sysfs("devices/pci0000:16/0000:17:00.0/driver"));
  link("devices/pci0000:16/0000:17:00.0/driver", "bus/pci/drivers/bnxt_en");
  put("class/infiniband/mlx5_0/ports/1/rate", "100 Gb/sec (4X EDR)");
  put("class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/1", "eth0");
  settings.verbs.ports = plugin::NameFilter{"=mlx5_0"};
  EXPECT_EQ(open().line_rate_bits_per_s, std::nullopt);
  put("class/net/eth0/speed", "200000");
  EXPECT_EQ(open().line_rate_bits_per_s, 200e9);
}

TEST_F(TwoNics, DescribesAPortAsNcclNeedsItWithItsTrueRate) {
  const plugin::Device& device = open();
  EXPECT_THAT(device.pci_path, ::testing::EndsWith("/devices/pci0000:16/0000:17:00.0"));
  EXPECT_NE(device.guid, transport->devices()[1].guid);
  EXPECT_EQ(device.model, "MT4129 MT_0000000838");
  EXPECT_EQ(device.driver, "mlx5_core");
  EXPECT_EQ(device.firmware, "28.39.1002");
  EXPECT_EQ(device.line_rate_bits_per_s, 400e9);

  settings.verbs.ports = plugin::NameFilter{"=mlx5_0"};
  put("class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/1", "bond0.7");
  put("class/net/bond0/bonding/slaves", "eth0 eth1");
  put("class/net/bond0/speed", "800000");
  link("class/net/bond0.7/lower_bond0", "class/net/bond0");
  EXPECT_EQ(open().line_rate_bits_per_s, 800e9);
  EXPECT_EQ(open().bonded_ports, 2);
  put("class/net/bond0/speed", "-1");
  EXPECT_EQ(open().line_rate_bits_per_s, std::nullopt);

  infiniband = true;
  put("class/infiniband/mlx5_0/ports/1/rate", "40 Gb/sec (4X QDR)");
  EXPECT_EQ(open().line_rate_bits_per_s, 32e9);  // 8b/10b
}

TEST_F(TwoNics, AFailedCompletionNamesTheDeviceThePeerAndTheStatus) {
  connect();
  receiver->receive({&target, 1});
  memories.pop_back();
  source.bytes = 100;
  EXPECT_THAT(
      [&] {
        plugin::Request* request = nullptr;
        eventually([&] { return request = sender->send(source); });
        eventually([&] { return sender->test(*request, nullptr); });
      },
      throws("mlx5_0:1: the connection with rank 0 (127.0.0.1) failed: no remote access (vendor "
             "code 0x88)"));
}

// NCCL_IB_TIMEOUT=20 and seven retries last 34 s.
TEST_F(TwoNics, ATransferOutlastsAFlapOfSecondsByDefault) {
  connect();
  plugin::Request* receiving = receiver->receive({&target, 1});
  verbs_double::raise_event(1, IBV_EVENT_PORT_ERR);
  source.bytes = 5000;
  plugin::Request* sending = nullptr;
  eventually([&] { return sending = sender->send(source); });
  for (int step = 0; step < 4000; ++step) {
    ASSERT_FALSE(sender->test(*sending, nullptr) || receiver->test(*receiving, nullptr));
    std::this_thread::sleep_for(1ms);
  }
  verbs_double::raise_event(1, IBV_EVENT_PORT_ACTIVE);
  EXPECT_EQ(finish({sending, receiving}), 5000);
}

TEST_F(TwoNics, RidesOutAFlapButNeverWaitsForEver) {
  settings.verbs.link_timeout_ms = 200;
  settings.verbs.timeout = 10;
  const auto failure_after = [&](const std::function<void()>& fault) -> std::string {
    connect();
    plugin::Request* request = receiver->receive({&target, 1});
    fault();
    try {
      const auto end = std::chrono::steady_clock::now() + 1500ms;
      while (std::chrono::steady_clock::now() < end) receiver->test(*request, nullptr);
    } catch (const std::exception& error) {
      return error.what();
    }
    return "";
  };
  using verbs_double::raise_event;
  EXPECT_THAT(failure_after([] { raise_event(1, IBV_EVENT_PORT_ERR); }),
              AllOf(HasSubstr("mlx5_1:1"), HasSubstr("The port is down")));
  EXPECT_THAT(failure_after([] { raise_event(1, IBV_EVENT_DEVICE_FATAL); }),
              HasSubstr("device fatal"));
  EXPECT_EQ(failure_after([] {
              raise_event(1, IBV_EVENT_PORT_ERR);
              raise_event(1, IBV_EVENT_PORT_ACTIVE);
            }),
            "");
  behaviour.drops_everything = true;
  EXPECT_THAT(failure_after([] {}), HasSubstr("no acknowledgement for"));
}

}  // namespace
}  // namespace fabscope::testing
