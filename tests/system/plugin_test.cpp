// The built plugin as a library: what it exports, and what it records in a program that is not the
// emulator. Each such program is a child, since a process is recorded once.
#include <bit>
#include <thread>

#include "plugin/abi/profiler.h"
#include "plugin/record/spool_format.h"
#include "tests/support/net_driver.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

using namespace std::chrono_literals;

using Library = Programs;

TEST_F(Library, ExportsItsAbisAndNothingElse) {
  const Command symbols =
      words(run({"nm", "-D", "--defined-only", "-j", FABSCOPE_PLUGIN_PATH}).out);
  EXPECT_THAT(symbols, Each(::testing::MatchesRegex("nccl[A-Za-z]+_v[0-9]+|fabscope_[a-z_]+")));
  EXPECT_THAT(symbols,
              ::testing::IsSupersetOf({"ncclNetPlugin_v9", "ncclNetPlugin_v10", "ncclNetPlugin_v11",
                                       "ncclNetPlugin_v12", "ncclProfiler_v4", "ncclProfiler_v5",
                                       "ncclProfiler_v6", "fabscope_phase_begin",
                                       "fabscope_phase_end", "fabscope_driver_api"}));
}

TEST_F(Library, NeedsOnlyLibcAndTheProgramsNoGpuLibrary) {
  EXPECT_THAT(
      run({"ldd", FABSCOPE_PLUGIN_PATH}).out,
      AllOf(HasSubstr("libc.so"), Not(::testing::ContainsRegex("stdc|fmt|verbs|cuda|hdf5|mpi"))));
  EXPECT_THAT(run({"ldd", program("fabscope-emulator")}).out,
              AllOf(HasSubstr("libmpi"), Not(::testing::ContainsRegex("libcuda|libnccl"))));
}

/// Plays NCCL for one version of the profiler ABI.
template <typename Table, typename Event>
class Player {
 public:
  explicit Player(int version) {
    table = static_cast<Table*>(plugin_symbol("ncclProfiler_v" + std::to_string(version)));
    int mask = 0;
    if constexpr (std::is_same_v<Table, abi::ProfilerV4>) {
      NetDriver::require(table->init(&context_, &mask, "team", 99, 2, 4, 0, nullptr));
    } else {
      NetDriver::require(table->init(&context_, 99, &mask, "team", 2, 4, 0, nullptr));
    }
    net_events = mask & abi::event::net_plugin;
  }

  void* allgather(std::size_t count) {
    void* call = nullptr;
    if constexpr (std::is_same_v<Event, abi::EventV5>) {
      call = start(context_, {.type = abi::event::collective_call,
                              .collective_call = {"AllGather", count, "ncclFloat32"}});
    }
    return start(context_, {.type = abi::event::collective,
                            .parent = call,
                            .collective = {.sequence = sequence_++,
                                           .function = "AllGather",
                                           .count = count,
                                           .datatype = "ncclFloat32",
                                           .algorithm = "RING",
                                           .protocol = "LL128"}});
  }

  /// With a context that would crash whoever followed it, as under PXN.
  static void* step_of(void* task) {
    void* operation = start(
        foreign(),
        {.type = abi::event::proxy_operation, .parent = task, .proxy_operation = {.channel = 5}});
    return start(foreign(), {.type = abi::event::proxy_step, .parent = operation});
  }

  static abi::Result callback(void** event, abi::NetEvent, void* step, std::int64_t id,
                              void* data) {
    if (!net_events) return abi::Result::success;
    *event = start(foreign(), {.type = abi::event::net_plugin,
                               .parent = *static_cast<void**>(step),
                               .net_plugin = {id, data}});
    return abi::Result::success;
  }

 private:
  static void* foreign() { return std::bit_cast<void*>(std::uintptr_t{8}); }
  static void* start(void* context, Event event) {
    void* handle = nullptr;
    NetDriver::require(table->events.start(context, &handle, &event));
    return handle;
  }

  static inline bool net_events = false;
  static inline Table* table = nullptr;
  void* context_ = nullptr;
  std::uint64_t sequence_ = 0;
};

/// Sends 100, 200, 300 and 400 bytes to itself: for the second of two collectives, the first,
/// another rank's, and none. The first send waits 20 ms for its receive.
template <typename P>
void play(int net_version, int profiler_version) {
  const NetDriver net{net_version, P::callback};
  P player{profiler_version};
  std::vector<void*> tasks;
  for (const char* phase : {"forward", "backward"}) {
    reinterpret_cast<void (*)(const char*, long long)>(plugin_symbol("fabscope_phase_begin"))(phase,
                                                                                              3);
    tasks.insert(tasks.begin(), player.allgather(10 + tasks.size()));
    reinterpret_cast<void (*)()>(plugin_symbol("fabscope_phase_end"))();
  }
  tasks.push_back(std::bit_cast<void*>(spool::Attribution{2, 77}.bits()));
  tasks.push_back(nullptr);

  NetHandle handle{};
  void* listener = net.listen(0, handle);
  void *sender = nullptr, *receiver = nullptr;
  eventually([&] { return sender = net.try_connect(0, handle); });
  eventually([&] { return receiver = net.try_accept(listener); });
  std::vector<std::byte> out(400), in(400);
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    void* event = tasks[i] ? P::step_of(tasks[i]) : nullptr;
    void* step = event ? &event : nullptr;
    const Part sent{std::span{out}.first(100 * (i + 1)), 0, nullptr, step},
        room{in, 0, nullptr, step};
    if (i == 0 && !net.try_send(sender, sent)) std::this_thread::sleep_for(20ms);
    void* receiving = net.try_receive(receiver, {&room, 1});
    void* sending = nullptr;
    eventually([&] { return sending = net.try_send(sender, sent); });
    eventually([&] { return net.test(sending); });
    eventually([&] { return net.test(receiving); });
  }
}

class Recorded : public Programs, public ::testing::WithParamInterface<std::tuple<int, int>> {
 protected:
  static Finished play_into(const std::filesystem::path& folder) {
    const int net = std::get<0>(GetParam()), profiler = std::get<1>(GetParam());
    return Process{[&] {
             ::setenv("FABSCOPE_OUT", folder.c_str(), 1);
             ::setenv("FABSCOPE_TRANSPORT", "tcp", 1);
             ::setenv("NCCL_SOCKET_IFNAME", "lo", 1);
             ::setenv("RANK", "0", 1);
             (profiler == 4 ? play<Player<abi::ProfilerV4, abi::EventV4>>
                            : play<Player<abi::ProfilerV5, abi::EventV5>>)(net, profiler);
             std::fputs(last_warning().c_str(), stdout);
           }}
        .wait();
  }
};

// The pairs of NCCL 2.27, 2.28 and 2.30.
INSTANTIATE_TEST_SUITE_P(Versions, Recorded,
                         ::testing::Values(std::tuple{10, 4}, std::tuple{11, 5},
                                           std::tuple{12, 6}));

TEST_P(Recorded, TransfersTakeTheirOperationByIdentityAndNotByTime) {
  const Finished child = play_into(out);
  ASSERT_EQ(child.status, 0) << child.err;
  ASSERT_EQ(fabscope({"analyze", out}).status, 0);
  const RawTrace trace{out, 0};
  EXPECT_THAT(trace.texts("phases/name"), ElementsAre("forward", "backward"));
  EXPECT_THAT(trace.texts("operations/kind"), Each("allgather"));
  EXPECT_THAT(trace.texts("operations/group"), Each("team"));
  EXPECT_THAT(trace.texts("operations/protocol"), Each("LL128"));
  EXPECT_THAT(trace.numbers("operations/size_bytes"), ElementsAre(10 * 4 * 4, 11 * 4 * 4));
  EXPECT_THAT(trace.numbers("transfers/bytes"),
              ElementsAre(100, 100, 200, 200, 300, 300, 400, 400));
  EXPECT_THAT(trace.numbers("transfers/operation"), ElementsAre(1, 1, 0, 0, 77, 77, -1, -1));
  EXPECT_THAT(trace.numbers("transfers/origin"), ElementsAre(0, 0, 0, 0, 2, 2, -1, -1));
  EXPECT_THAT(trace.numbers("transfers/phase"), ElementsAre(1, 1, 0, 0, -1, -1, -1, -1));
  EXPECT_THAT(trace.numbers("transfers/channel"), ElementsAre(5, 5, 5, 5, 5, 5, -1, -1));
  const RawTrace::Transfer first = trace.transfers().front();
  EXPECT_GE(first.posted_ns - first.ready_ns, 20'000'000);
}

TEST_P(Recorded, AFolderThatCannotBeWrittenDoesNotStopTheJob) {
  const std::filesystem::path file = write_file(scratch, "file", "");
  const Finished child = play_into(file / "below");
  EXPECT_EQ(child.status, 0) << child.err;
  EXPECT_THAT(child.out, HasSubstr("cannot create a spool"));
  EXPECT_THAT(child.err, HasSubstr("cannot create a spool"));
}

}  // namespace
}  // namespace fabscope::testing
