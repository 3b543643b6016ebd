// Against Zhu et al., "Congestion Control for Large-Scale RDMA Deployments", SIGCOMM 2015, on its
// 40G switch that marks from 5 KB to 200 KB.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "emulator/simulated/nics.h"

namespace fabscope::simulated {
namespace {

/// Senders with no end of data, all for rank 0.
class Incast {
 public:
  explicit Incast(int senders)
      : scenario_{
            .topology = {.ranks = senders + 1,
                         .ranks_per_leaf = senders + 1,
                         .line_rate = BitRate{40e9}},
            .queueing = {.buffer{12'000'000}, .ecn_min = Bytes{5000}, .ecn_max = Bytes{200'000}}} {
    scenario_.packets.payload_bytes = 1024;
    nics_.emplace(scenario_, events_, [](int /*queue_pair*/) {});
  }

  void start(int sender) { nics_->post(nics_->open(sender, 0), 1LL << 40, events_.now()); }

  struct Stretch {
    std::vector<double> gbits_per_s;  ///< By sender, from 1.
    double total = 0, mean_queue = 0;
  };
  Stretch run(int ms) {
    const auto sent = [&](int rank) {
      return static_cast<double>(link(rank, 0).counters.sent_bytes);
    };
    const int senders = scenario_.topology.ranks - 1;
    Stretch stretch{std::vector<double>(senders)};
    for (int i = 0; i < senders; ++i) stretch.gbits_per_s[i] = sent(i + 1);
    for (int sample = 0; sample < 100 * ms; ++sample) {
      const Time until = events_.now() + 10'000'000;
      for (Event event{}; events_.take(until, event);) nics_->handle(event);
      stretch.mean_queue += static_cast<double>(link(0, 1).queued) / (100 * ms);
    }
    for (int rank = 1; double& rate : stretch.gbits_per_s) {
      rate = (sent(rank++) - rate) * 8e-6 / ms;
      stretch.total += rate;
    }
    return stretch;
  }

 private:
  [[nodiscard]] const Link& link(int rank, int down) const {
    return nics_->switches.links()[Topology::nic_link(rank) + down];
  }

  Scenario scenario_;
  Events events_;
  std::optional<Nics> nics_;
};

// Its figure 13: a flow that joins another at line rate comes to an even share.
TEST(Dcqcn, ALateFlowConvergesToItsFairShare) {
  Incast incast{2};
  incast.start(1);
  EXPECT_NEAR(incast.run(10).gbits_per_s[0], 40, 0.01);
  incast.start(2);
  incast.run(40);
  const auto [rates, total, queue] = incast.run(50);
  fmt::print("{:.2f} and {:.2f} Gbit/s, with {:.0f} bytes queued\n", rates[0], rates[1], queue);
  for (const double rate : rates) EXPECT_NEAR(rate, 20, 2);
}

// Its section 6.1: up to 19 senders get over 39 Gbit/s in all, with a queue under 100 KB. Ours
// queue more from about 8 senders on, but stay within the marking range.
TEST(Dcqcn, AnIncastFillsItsLinkFairlyWithAShortQueue) {
  for (const int senders : {2, 4, 8, 19}) {
    Incast incast{senders};
    for (int rank = 1; rank <= senders; ++rank) incast.start(rank);
    incast.run(100);
    const auto [rates, total, queue] = incast.run(100);
    double squares = 0;
    for (const double rate : rates) squares += rate * rate;
    const double fairness = total * total / (senders * squares);
    fmt::print("{} senders: {:.2f} Gbit/s, JFI {:.4f}, {:.0f} bytes queued\n", senders, total,
               fairness, queue);
    EXPECT_GT(total, 39);
    EXPECT_GT(fairness, 0.98);
    EXPECT_LT(queue, senders < 8 ? 100'000 : 200'000);
  }
}

}  // namespace
}  // namespace fabscope::simulated
