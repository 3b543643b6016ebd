// The job's scenarios on the double, with whichever NCCL is chosen.
#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/cuda_double/launch.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace fabscope::testing {
namespace {

using cuda_double::Cluster;
using cuda_double::Links;
using cuda_double::Protocol;
using Json = nlohmann::json;
using ::testing::ContainsRegex;
using ::testing::SizeIs;

Command split_words(const std::string& text) {
  std::istringstream stream{text};
  return {std::istream_iterator<std::string>{stream}, {}};
}

enum class Net { sockets, plugin };

class Connecting : public ::testing::Test {
 protected:
  [[nodiscard]] Command command(const Cluster& cluster, Net net,
                                const std::string& arguments) const {
    const std::filesystem::path plugin = FABSCOPE_PLUGIN_PATH;
    const char* libraries = std::getenv("LD_LIBRARY_PATH");
    const Command on_plugin{"NCCL_NET=fabscope", "FABSCOPE_TRANSPORT=tcp",
                            "NCCL_NET_PLUGIN=" + plugin.filename().string(),
                            "LD_LIBRARY_PATH=" + plugin.parent_path().string() +
                                (libraries ? ":" + std::string{libraries} : "")};
    return join(
        {{"env", "NCCL_DEBUG=INFO", "NCCL_DEBUG_FILE=" + folder + "/nccl-%p.log"},
         net == Net::plugin ? on_plugin : Command{"NCCL_NET=Socket", "NCCL_NET_PLUGIN=none"},
         settings,
         cuda_double::mpirun(cluster),
         {program("fabscope-test-nccl-job"), "--log", folder},
         split_words(arguments)});
  }

  /// Throws unless every rank's data is right.
  void run_job(const Cluster& cluster, Net net, const std::string& arguments) const {
    const Finished done = run(command(cluster, net, arguments));
    if (done.status != 0) throw std::runtime_error{done.err + done.out};
  }

  [[nodiscard]] std::vector<Json> lines(int rank) const {
    std::istringstream text{read_file(folder + "/rank-" + std::to_string(rank) + ".jsonl")};
    std::vector<Json> all;
    for (std::string line; std::getline(text, line) && !text.eof();)
      all.push_back(Json::parse(line));
    return all;
  }

  /// Each of a rank's operations, like "world send 4096 1".
  [[nodiscard]] std::vector<std::string> operations(int rank) const {
    std::vector<std::string> all;
    for (const Json& line : lines(rank)) {
      all.push_back(line["communicator"].get<std::string>() + " " +
                    line["kind"].get<std::string>() + " " + line["bytes"].dump() + " " +
                    line["world_peer"].dump());
    }
    return all;
  }

  /// What NCCL logged, on all ranks.
  [[nodiscard]] std::string nccl_log() const {
    std::string text;
    for (const auto& file : std::filesystem::directory_iterator{folder}) {
      if (file.path().extension() == ".log") text += read_file(file.path());
    }
    return text;
  }

  ScratchFolder scratch;
  std::string folder = scratch.path();
  Command settings;
};

TEST_F(Connecting, NcclTakesThePluginsNewestAbiAndTearsDown) {
  settings = {"NCCL_DEBUG_SUBSYS=ALL"};
  run_job({}, Net::plugin, "connect --split reversed");
  const std::string abi = std::to_string(cuda_double::chosen_nccl().net_abi);
  EXPECT_THAT(nccl_log(),
              AllOf(HasSubstr("fabscope (v" + abi + ")"), HasSubstr("[send] via NET/fabscope/0"),
                    HasSubstr("Destroy COMPLETE")));
  EXPECT_THAT(lines(0), IsEmpty());
}

TEST_F(Connecting, TheJobEndsWithTheStatusItIsGiven) {
  EXPECT_EQ(run(command({}, Net::sockets, "connect --exit 7")).status, 7);
}

TEST(Arguments, BadOnesAreRefusedByName) {
  for (const char* bad :
       {"allreduse", "--bytes 4k", "--split halves", "--iterations 0", "--fast"}) {
    const Command words = split_words(bad);
    const Finished done = run(join({{program("fabscope-test-nccl-job"), "allreduce"}, words}));
    EXPECT_EQ(done.status, 2) << bad;
    EXPECT_THAT(done.err.substr(0, done.err.find('\n')), HasSubstr(words.back()));
  }
}

class Playing : public Connecting {
 protected:
  void SetUp() override {
    if (const auto why = cuda_double::chosen_nccl().why_no_kernel())
      GTEST_SKIP() << lacking("nccl", *why);
  }
};

TEST_F(Playing, EachRankSaysWhatItIssued) {
  run_job({}, Net::sockets, "--bytes 1000 --iterations 1 alltoall group");
  EXPECT_THAT(operations(1),
              ElementsAre("world send 1200 0", "world recv 1100 0", "world send 1300 1",
                          "world recv 1300 1", "world allreduce 1000 -1", "world allgather 2000 -1",
                          "world allreduce 3000 -1", "world reducescatter 4000 -1",
                          "world broadcast 5000 0"));
  EXPECT_THAT(nccl_log(), HasSubstr("via NET/Socket"));
}

TEST_F(Playing, WrongDataFailsTheJobAlsoInAGraph) {
  settings = {"CUDA_DOUBLE_CORRUPTS=1"};
  for (const char* scenario : {"allreduce", "graph"}) {
    const Finished done = run(command({}, Net::sockets, scenario));
    EXPECT_EQ(done.status, 1);
    EXPECT_THAT(done.err, HasSubstr("wrong value: allreduce of 65536 bytes"));
  }
}

TEST_F(Playing, ALongJobWritesAsItGoesAndASignalEndsIt) {
  Process job{command({}, Net::plugin, "long --seconds 600 --bytes 4K")};
  eventually([&] { return lines(1).size() > 4; });
  ::kill(lines(1).front()["pid"].get<pid_t>(), SIGTERM);
  EXPECT_EQ(job.wait().status, 128 + SIGTERM);
}

TEST_F(Playing, PhasesAreMarkedOnlyWhereTheProcessHasThePlugin) {
  run_job({}, Net::sockets, "allreduce --phases");
  EXPECT_EQ(lines(0).at(0)["marked"], false);

  Command preloaded = command({}, Net::plugin, "allreduce --phases");
  for (std::string& word : preloaded) {
    if (word.starts_with("LD_PRELOAD=")) word += ":" FABSCOPE_PLUGIN_PATH;
  }
  ASSERT_EQ(run(preloaded).status, 0);
  EXPECT_EQ(lines(0).at(0)["marked"], true);
}

TEST_F(Playing, AHostWithoutNvlinkUsesSharedMemory) {
  run_job({.hosts = 1, .gpus_per_host = 2}, Net::sockets, "group alltoall");
  EXPECT_THAT(nccl_log(), AllOf(HasSubstr("via SHM"), Not(HasSubstr("via NET"))));
}

TEST_F(Playing, ACommunicatorWithinAHostStaysOnNvlink) {
  run_job({1, 2, Protocol::by_size, Links::nvlink}, Net::plugin,
          "--bytes 1K,2M group alltoall graph");
  EXPECT_THAT(nccl_log(), AllOf(HasSubstr("via P2P/IPC"), Not(HasSubstr("via NET"))));
}

TEST_F(Playing, PxnWorksOnNcclsOwnTransport) {
  run_job({2, 2, Protocol::simple, Links::pxn}, Net::sockets,
          "--bytes 600K --split blocks:2 overlap alltoall");
  EXPECT_THAT(nccl_log(), HasSubstr("[send] via NET/Socket/0(2)/GDRDMA"));
  EXPECT_THAT(operations(3), Contains("split1 allreduce 1843200 -1"));
}

TEST_F(Playing, PxnCarriesTwoCommunicatorsUnderLlAndReplay) {
  run_job({2, 2, Protocol::ll, Links::pxn}, Net::plugin, "overlap graph:overlap graph:alltoall");
  // In brackets is the rank whose proxy sends.
  EXPECT_THAT(nccl_log(), ContainsRegex(R"(1\[1\] -> 2\[0\] \[send\] via NET/fabscope/0\(0\))"));
  EXPECT_EQ(lines(1).at(1)["communicator_rank"], 2);
  EXPECT_EQ(lines(1).back()["replay"], true);
}

class EachProtocol : public Playing, public ::testing::WithParamInterface<Protocol> {
 protected:
  /// The plugin refuses LL128 over TCP.
  static Net net() { return GetParam() == Protocol::ll128 ? Net::sockets : Net::plugin; }
};

std::string protocol_name(const ::testing::TestParamInfo<Protocol>& info) {
  constexpr std::array names{"simple", "ll", "ll128"};
  return names.at(static_cast<std::size_t>(info.param));
}

INSTANTIATE_TEST_SUITE_P(Double, EachProtocol,
                         ::testing::Values(Protocol::simple, Protocol::ll, Protocol::ll128),
                         protocol_name);

TEST_P(EachProtocol, CarriesEveryScenario) {
  run_job({.hosts = 3, .protocol = GetParam()}, net(),
          "--bytes 4,700004 allreduce allgather reducescatter broadcast fork alltoall group "
          "overlap graph");
  // Two sizes and two iterations of: five single calls, 3 + 3 messages, and 5, 4 and 5 collectives.
  EXPECT_THAT(lines(2), SizeIs(2 * 2 * (5 + 6 + 5 + 4 + 5)));
}

TEST_P(EachProtocol, CarriesAllReduceOnATree) {
  settings = {"NCCL_DEBUG_SUBSYS=TUNING"};
  run_job({4, 1, GetParam(), Links::pci, cuda_double::Algorithm::tree}, net(),
          "--bytes 4,700004 allreduce graph");
  // NCCL 2.26 gives the algorithm's number.
  EXPECT_THAT(nccl_log(), ContainsRegex("700004 Bytes -> Algo (TREE|0) "));
}

}  // namespace
}  // namespace fabscope::testing
