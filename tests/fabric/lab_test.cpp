// Times are held only against floors, which stand however slow this machine is.
#include "launch/lab/lab.h"

#include <numeric>

#include "launch/lab/experiment.h"
#include "tests/system/fixture.h"
#include "workloads/input/csv.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t ms = 1'000'000;

std::optional<lab::Design> design(const std::string& fault, const std::string& shape = "") {
  Options flags;
  flags.set("lab", "400M", "--lab");
  if (!shape.empty()) flags.set("leaf-spine", shape, "--leaf-spine");
  return lab::Design::read(flags, words(fault), 4);
}

TEST(FaultSpec, IsReadAsPeopleWriteIt) {
  const Fault fault = parse_fault("Slow_Link: rank=2, rate=100M, direction=rx, until=1.5s,", 4);
  EXPECT_EQ(fault.kind, Fault::Kind::slow_link);
  EXPECT_EQ(fault.rank, 2);
  EXPECT_EQ(fault.rate->bits_per_s, 1e8);
  EXPECT_EQ(std::pair(fault.tx, fault.rx), std::pair(false, true));
  EXPECT_TRUE(fault.holds_at(std::nullopt));
  EXPECT_TRUE(fault.holds_at(Seconds{1.4}));
  EXPECT_FALSE(fault.holds_at(Seconds{1.5}));
  EXPECT_FALSE(parse_fault("loss:rank=0,percent=0.5%,from=0s", 4).holds_at(std::nullopt));
  EXPECT_DOUBLE_EQ(parse_fault("clock-skew:rank=1,offset=-2ms", 4).offset.count(), -0.002);
}

TEST(FaultSpec, IsRefusedWithItsCause) {
  for (const auto& [spec, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"slow:rank=1", "slow-link, loss"},
           {"slow-link:rank=4,rate=100M", "from 0 to 3"},
           {"slow-link:rank=1", "it needs rate="},
           {"slow-link:rank=1,rate=1G", "Give a lower rate"},
           {"slow-link:rank=1,rate=100M,delay=1ms", "does not apply to slow-link"},
           {"slow-link:leaf=0,spine=0,rate=100M", "Add --leaf-spine"},
           {"straggler:rank=1,delay=20", "not a time"},
           {"straggler:rank=1,rank=2", "only once"},
           {"straggler:rank", "has no value"},
           {"loss:rank=1,percent=101", "to 100"},
           {"loss:rank=1,percent=nan", "to 100"},
           {"link-down:rank=1,from=2s,until=1s", "end before it starts"},
           {"hang:rank=1,iteration=1,from=1s", "Give one"},
           {"slow-receiver:rank=1", "rate= or delay="}}) {
    EXPECT_THAT(refusal([spec = spec] { design(spec); }), AllOf(HasSubstr(spec), HasSubstr(cause)));
  }
  EXPECT_THAT(refusal([] { design("loss:leaf=2,spine=0,percent=1", "leaves=2"); }),
              HasSubstr("0 to 1"));
  EXPECT_THAT(refusal([] { design("", "leaves=3"); }), HasSubstr("evenly"));
  EXPECT_THAT(refusal([] { design("", "spine=3"); }), HasSubstr("leaves, spines"));
}

TEST(FaultSpec, OfAnImbalanceGivesItsShareOnAnyNumberOfSpines) {
  for (int spines = 2; spines <= 16; ++spines) {
    for (int permille = 1; permille <= 1000; ++permille) {
      const auto weights = lab::LeafSpine{.spines = spines}.weights_giving(1, permille / 10.0);
      ASSERT_EQ(weights.size(), spines);
      ASSERT_THAT(weights, Each(AllOf(::testing::Ge(0), ::testing::Le(256))));
      ASSERT_NEAR(1000.0 * weights[1] / std::reduce(weights.begin(), weights.end()), permille, 2);
    }
  }
}

TEST(FaultSpec, ThatNeverEndsGivesTheJobATimeout) {
  EXPECT_THAT(design("hang:rank=1")->complete({}).arguments(), ElementsAre("--timeout=10"));
  EXPECT_THAT(design("hang:rank=1,until=1s")->complete({}).arguments(), IsEmpty());
}

TEST(LeafSpine, UplinksShareALeafsRate) {
  // Two ranks of 400M over four spines at 2:1.
  EXPECT_EQ(design("", "spines=4,oversubscription=2:1")->shape->uplink_rate({400e6}).bits_per_s,
            100e6);
}

TEST_F(Programs, AFaultNeedsTheLab) {
  const Finished done = run(run_command(words("allreduce --np 2 --fault hang:rank=1")));
  EXPECT_EQ(done.status, 2);
  EXPECT_THAT(done.err, HasSubstr("Add --lab"));
  EXPECT_FALSE(fs::exists(out));
}

class BrokenLab : public Programs {
 protected:
  struct Span {
    std::int64_t start_ns, end_ns, configured_ns;
  };

  void SetUp() override {
    if (const auto why = without_lab()) GTEST_SKIP() << *why;
  }

  /// A rank's measured operations of a kind.
  [[nodiscard]] std::vector<Span> measured(int rank, const std::string& kind) const {
    const RawTrace trace{out, rank};
    const auto kinds = trace.texts("operations/kind");
    const auto phases = trace.numbers("operations/phase");
    const auto warmups = trace.numbers("phases/warmup");
    const auto starts = trace.numbers("operations/start_ns");
    const auto ends = trace.numbers("operations/end_ns");
    const auto configured = trace.numbers("operations/compute_ns");
    std::vector<Span> spans;
    for (std::size_t i = 0; i < kinds.size(); ++i) {
      if (kinds[i] == kind && !warmups.at(phases[i]))
        spans.push_back({starts[i], ends[i], configured[i]});
    }
    return spans;
  }

  /// Over the whole run.
  static std::int64_t counter(const Json& report, int rank, const std::string& name) {
    for (const Json& port : report["fabric_health"]) {
      if (port["rank"] == rank && port["phase"].is_null()) return port["counters"].at(name);
    }
    throw std::runtime_error{"no port of rank " + std::to_string(rank)};
  }

  /// Rank 1 overruns its compute by 30 ms, and where it has none starts that much later.
  void expect_stragglers(const std::string& arguments, const Command& for_mpirun) {
    const std::string job = write_file(scratch, "job.toml", R"(size = "4K"
iters = 3
[[phase]]
workload = "allreduce"
compute = "2ms"
[[phase]]
workload = "allgather"
)");
    run_job(words(job + " --np 2 --lab 400M --fault straggler:rank=1,delay=30ms " + arguments),
            for_mpirun);
    const std::vector<Span> computes = measured(1, "compute");
    ASSERT_EQ(computes.size(), 3);
    for (const Span& compute : computes) {
      EXPECT_EQ(compute.configured_ns, 2 * ms);
      EXPECT_GE(compute.end_ns - compute.start_ns, 31 * ms);
    }
    const std::vector<Span> late = measured(1, "allgather");
    ASSERT_EQ(late.size(), 3);
    for (const int i : {1, 2}) EXPECT_GE(late[i].start_ns - late[i - 1].end_ns, 29 * ms);
    EXPECT_EQ(RawTrace(out, 0).texts("operations/kind"), RawTrace(out, 1).texts("operations/kind"));
  }
};

TEST_F(BrokenLab, AStragglerOverrunsOrArrivesLateAndLeavesNoName) {
  expect_stragglers("", {});
  for (const auto& file : fs::recursive_directory_iterator{out}) {
    EXPECT_EQ(read_file(file).find("straggler"), std::string::npos) << file;
  }
}

TEST_F(BrokenLab, AStragglerDoesTheSameOnNccl) {
  if (const auto why = without_nccl()) GTEST_SKIP() << *why;
  expect_stragglers("--backend nccl", on_cuda_double());
}

TEST_F(BrokenLab, ASlowLinkAndASlowReceiverSetThePace) {
  run_job(words(
      "sendrecv --np 3 --lab 400M --size 4M -n 1 -w 0 "
      "--fault slow-link:rank=0,rate=80M,direction=tx --fault slow-receiver:rank=0,rate=50M"));
  const auto last = [&](int rank, int direction, std::int64_t RawTrace::Transfer::*time) {
    std::int64_t latest = 0;
    for (const RawTrace::Transfer& transfer : RawTrace{out, rank}.transfers()) {
      if (transfer.direction == direction) latest = std::max(latest, transfer.*time);
    }
    return latest - measured(0, "sendrecv").front().start_ns;
  };
  EXPECT_GE(last(1, 1, &RawTrace::Transfer::completed_ns),
            8e9 * ((4 << 20) - Lab::burst.count) / 80e6);
  // Rank 2 may not send the second half until rank 0 has had the time for the first.
  EXPECT_GE(last(2, 0, &RawTrace::Transfer::posted_ns), 8e9 * (2 << 20) / 50e6);
}

TEST_F(BrokenLab, FaultsStartAndEndDuringTheRun) {
  // The job takes over 0.6 s, and would time out if any of these stayed.
  const Json report = run_job(words(
      "allreduce --np 2 --lab 200M --size 1M -n 16 -T 20 "
      "--fault slow-link:rank=0,rate=10K,from=50ms,until=150ms "
      "--fault loss:rank=0,percent=100,from=50ms,until=150ms "
      "--fault link-down:rank=1,from=150ms,until=250ms --fault hang:rank=0,from=0s,until=400ms "
      "--fault straggler:rank=1,delay=1h,from=1h"));
  EXPECT_EQ(counter(report, 0, "link_downs"), 0);
  EXPECT_EQ(counter(report, 1, "link_downs"), 1);
  const std::int64_t start_ns = measured(0, "allreduce").front().start_ns;
  std::vector<std::int64_t> earlier = RawTrace{out, 0}.numbers("operations/end_ns");
  std::erase_if(earlier, [&](std::int64_t end_ns) { return end_ns > start_ns; });
  EXPECT_GE(start_ns - std::ranges::max(earlier), 400 * ms);
}

TEST_F(BrokenLab, LossShowsInTheCountersOfTcp) {
  const Json report = run_job(words(
      "sendrecv --np 3 --lab 400M --size 4M -n 4 --fault loss:rank=1,percent=3,direction=tx"));
  // 3% of some 2,300 packets is 70, and half of that is 4 standard deviations less.
  EXPECT_GE(counter(report, 1, "tcp_sent_segments"), 5 * (4 << 20) / 9000);
  EXPECT_GE(counter(report, 1, "tcp_retransmits") - counter(report, 1, "tcp_needless_retransmits"),
            35);
  EXPECT_GE(counter(report, 2, "tcp_out_of_order"), 35);
}

TEST_F(BrokenLab, AHungRankNeverEntersTheCollective) {
  const Finished done = run(run_command(
      words("allreduce --np 2 --lab 400M --size 4K -n 5 -T 1.5 --fault hang:rank=1,iteration=2")));
  EXPECT_EQ(done.status, 1);
  EXPECT_EQ(Json::parse(done.out)["complete"], false);
  EXPECT_EQ(measured(1, "allreduce").size(), 2);
  const std::vector<Span> waiting = measured(0, "allreduce");
  ASSERT_EQ(waiting.size(), 5);
  EXPECT_GT(waiting[1].end_ns, 0);
  EXPECT_EQ(waiting[2].end_ns, -1);
}

TEST_F(BrokenLab, ASkewedClockPutsArrivalsBeforeTheirSends) {
  run_job(
      words("allreduce --np 2 --lab 400M --size 4K -n 4 --compute 20ms "
            "--fault clock-skew:rank=1,offset=100s,from=50ms"));
  const std::vector<Span> right = measured(0, "allreduce");
  const std::vector<Span> skewed = measured(1, "allreduce");
  EXPECT_NEAR(skewed.back().end_ns - right.back().end_ns, 100e9, 10e9);
  EXPECT_NEAR(RawTrace(out, 1).numbers("operations/end_ns").front(),
              RawTrace(out, 0).numbers("operations/end_ns").front(), 10e9);
}

class LeafSpineLab : public BrokenLab {
 protected:
  using Links = std::map<std::pair<std::string, std::string>, double>;

  /// What each link carried, from the switch at one of its ends.
  [[nodiscard]] Links counted() const {
    const fs::path file = out / "switch-counters.csv";
    CsvReader csv{file, read_file(file)};
    csv.next();
    EXPECT_THAT(csv.cells(), ElementsAre("time", "switch", "port", "direction", "class", "counter",
                                         "value", "peer"));
    Links links;
    while (csv.next()) {
      const auto& cells = csv.cells();
      const std::size_t digits = cells[2].find_first_of("0123456789");
      const std::map<std::string, std::string> kinds{
          {"port", "rank"}, {"up", "spine"}, {"down", "leaf"}};
      const std::string other = kinds.at(cells[2].substr(0, digits)) + cells[2].substr(digits);
      if (cells[5] != "bytes") continue;
      if (cells[3] == "tx") links[{cells[1], other}] = std::stod(cells[6]);
      if (cells[3] == "rx" && other.starts_with("rank"))
        links[{other, cells[1]}] = std::stod(cells[6]);
    }
    return links;
  }

  /// A link without data still has the acknowledgements of the other direction.
  void expect_model_to_match(const Command& command, const std::string& shape) {
    const std::string topology =
        write_file(scratch, "lab.toml", shape + "\npaths = 'run/paths.csv'");
    const Finished done = fabscope(join({command, {"--json", "--topology", topology}}));
    ASSERT_EQ(done.status, 0) << done.err;
    const Json given = Json::parse(done.out)["what_if"]["phases"][0]["balancings"][0];
    ASSERT_EQ(given["balancing"], "given");
    const Links links = counted();
    ASSERT_EQ(given["links"].size(), links.size());
    double worst = 0;
    for (const Json& link : given["links"]) {
      const double bytes = links.at({link["from"], link["to"]});
      if (link["bytes"] == 0) {
        EXPECT_LT(bytes, 0.02 * given["tiers"][1]["max_bytes"].get<double>()) << link;
      } else {
        worst = std::max(worst, std::abs(link["bytes"].get<double>() / bytes - 1));
      }
    }
    std::printf("The worst link is off by %.2f%%.\n", 100 * worst);
    EXPECT_LT(worst, 0.05);
  }
};

TEST_F(LeafSpineLab, CountsWhatTheModelGivesForTheSamePaths) {
  const std::string job = "alltoall --np 6 --size 12M -n 2 -w 0 -c 0 --lab 300M";
  run_job(words(job + " --leaf-spine leaves=3,spines=2"), words("-x FABSCOPE_TCP_SOCKETS=4"));
  expect_model_to_match({"analyze", out}, "leaves = 3\nspines = 2");
  expect_model_to_match(words("plan " + job), "leaves = 3\nspines = 2");

  // Each socket's bytes are in the trace, and none twice.
  const RawTrace trace{out, 0};
  const auto sum = [&](const char* column) {
    const auto values = trace.numbers(column);
    return std::reduce(values.begin(), values.end());
  };
  EXPECT_EQ(trace.numbers("queue_pairs/bytes").size(), 2 * 5 * 4);
  EXPECT_EQ(sum("queue_pairs/bytes"), sum("transfers/bytes"));
  EXPECT_GT(sum("shares/bytes"), 0);
}

TEST_F(LeafSpineLab, CanSendEveryFlowOverOneSpine) {
  const Json report = run_job(
      words("allreduce --np 4 --size 2M -n 2 -w 0 --lab 400M --leaf-spine "
            "oversubscription=2,placement=spread --fault path-imbalance:spine=1,percent=100"));
  expect_model_to_match({"analyze", out}, "leaves = 2\nspines = 2\nplacement = 'spread'");
  // Two ranks send 1.5 x 2 MiB twice, over one uplink of 200M.
  constexpr double bytes = 2 * 2 * 3 << 20;
  EXPECT_GE(counted().at({"leaf0", "spine1"}), bytes);
  EXPECT_GE(report["job"]["jct_s"], 8 * (bytes - Lab::burst.count) / 200e6);
}

}  // namespace
}  // namespace fabscope::testing
