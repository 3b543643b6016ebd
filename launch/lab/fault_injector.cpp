#include "launch/lab/fault_injector.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/filter.h>
#include <linux/pkt_cls.h>

#include <array>
#include <set>
#include <system_error>

#include "launch/lab/namespaces.h"
#include "plugin/os/clock.h"

namespace fabscope::lab {
namespace {

using Kind = Fault::Kind;

/// Drops that share of the packets on one side of a switch's port. It is classic BPF, which needs
/// neither netem nor nftables, nor any right beyond those that the lab has.
void set_loss(const Lab::Port& port, const char* side, double share) {
  const std::array<sock_filter, 4> program{
      {{BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<std::uint32_t>(SKF_AD_OFF + SKF_AD_RANDOM)},
       {BPF_JMP | BPF_JGE | BPF_K, 1, 0, static_cast<std::uint32_t>(share * UINT32_MAX)},
       {BPF_RET | BPF_K, 0, 0, TC_ACT_SHOT},
       {BPF_RET | BPF_K, 0, 0, TC_ACT_OK}}};
  std::string code = fmt::to_string(program.size());
  for (const sock_filter& step : program) {
    code += fmt::format(",{} {} {} {}", step.code, step.jt, step.jf, step.k);
  }
  configure(port.node->space, "tc",
            fmt::format("qdisc replace dev {0} clsact\n"
                        "filter replace dev {0} {1} prio 1 handle 1 bpf da bytecode \"{2}\"\n",
                        port.name, side, code));
}

}  // namespace

void require_place(const Fault& fault, const std::string& spec, BitRate rate,
                   const std::optional<LeafSpine>& shape) {
  const auto reject = [&](const std::string& problem) {
    throw InputError{fmt::format("--fault {}: {}", spec, problem)};
  };
  if (fault.needs_simulator())
    reject("the lab's switches cannot do this. Use `fabscope simulate`.");
  if (!fault.rank || fault.kind == Kind::swap) {
    if (!shape) reject("this lab has no spines. Add --leaf-spine leaves=2,spines=2.");
    if (fault.leaf >= shape->leaves || fault.spine >= shape->spines) {
      reject(fmt::format("the leaves are 0 to {} and the spines 0 to {}. Name one of those.",
                         shape->leaves - 1, shape->spines - 1));
    }
    if (fault.kind == Kind::path_imbalance && shape->spines < 2) {
      reject("there is only one path. Give --leaf-spine two spines or more.");
    }
    rate = shape->uplink_rate(rate);
  }
  if (fault.kind == Kind::slow_link && fault.rate->bits_per_s >= rate.bits_per_s) {
    reject(fmt::format("the healthy link runs at {}. Give a lower rate.", to_text(rate)));
  }
}

FaultInjector::FaultInjector(const Lab& lab, std::vector<Fault> faults)
    : lab_{lab}, faults_{std::move(faults)} {
  std::set<Seconds> times;
  for (const Fault& fault : faults_) {
    // A kernel that cannot drop packets says so now, rather than in the middle of the run.
    if (fault.kind == Kind::loss) set_loss(link_of(fault).upper, "ingress", 0);
    if (fault.from) times.insert(*fault.from);
    if (fault.until) times.insert(*fault.until);
  }
  std::erase_if(faults_, [](const Fault& fault) { return !fault.is_in_network(); });
  apply(std::nullopt);
  if (times.empty()) return;
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw std::system_error{errno, std::generic_category(), "cannot make a pipe"};
  }
  read_end_ = Descriptor{ends[0]};
  write_end_ = Descriptor{ends[1]};
  watcher_.emplace([this, times](const Watcher& watcher) {
    follow(watcher, {times.begin(), times.end()});
  });
}

std::string FaultInjector::start_pipe() const { return write_end_ ? path_of(write_end_) : ""; }

void FaultInjector::finish() {
  if (watcher_) watcher_->finish();
}

void FaultInjector::follow(const Watcher& watcher, const std::vector<Seconds>& times) {
  std::int64_t start_ns = 0;
  if (!watcher.wait(std::nullopt, read_end_.get()) ||
      ::read(read_end_.get(), &start_ns, sizeof start_ns) != sizeof start_ns) {
    return;
  }
  for (const Seconds time : times) {
    if (!watcher.wait(time - from_ns(monotonic_ns() - start_ns))) return;
    apply(time);
    reached_ = time;
  }
}

const Lab::Link& FaultInjector::link_of(const Fault& fault) const {
  return fault.rank ? lab_.links().at(*fault.rank) : lab_.uplink(*fault.leaf, *fault.spine);
}

void FaultInjector::apply(std::optional<Seconds> time) {
  for (const Lab::Link& link : lab_.links()) {
    for (const bool is_tx : {true, false}) apply_to(link, is_tx, time);
  }
  for (int leaf = 0; lab_.shape() && leaf < lab_.shape()->leaves; ++leaf) apply_weights(leaf, time);
}

void FaultInjector::apply_to(const Lab::Link& link, bool is_tx, std::optional<Seconds> time) {
  Health wanted{link.rate};
  for (const Fault& fault : faults_) {
    if (fault.kind == Kind::path_imbalance || &link_of(fault) != &link ||
        !(is_tx ? fault.tx : fault.rx) || !fault.holds_at(time)) {
      continue;
    }
    if (fault.rate && fault.rate->bits_per_s < wanted.rate.bits_per_s) wanted.rate = *fault.rate;
    wanted.loss += (1 - wanted.loss) * fault.percent / 100;
    wanted.is_down |= fault.kind == Kind::link_down;
  }
  Health& health = healths_.try_emplace({&link, is_tx}, Health{link.rate}).first->second;
  if (wanted.rate.bits_per_s != health.rate.bits_per_s) {
    Lab::set_rate(is_tx ? link.lower : link.upper, wanted.rate);
  }
  // At the switch in both directions: a sender would hear of a drop in its own namespace.
  if (wanted.loss != health.loss) set_loss(link.upper, is_tx ? "ingress" : "egress", wanted.loss);
  if (wanted.is_down != health.is_down && is_tx) {
    configure(link.upper.node->space, "ip",
              fmt::format("link set {} {}\n", link.upper.name, wanted.is_down ? "down" : "up"));
  }
  health = wanted;
}

void FaultInjector::apply_weights(int leaf, std::optional<Seconds> time) {
  const std::vector<int> even(lab_.shape()->spines, 1);
  std::vector<int> wanted = even;
  for (const Fault& fault : faults_) {
    if (fault.kind != Kind::path_imbalance || fault.leaf.value_or(leaf) != leaf ||
        !fault.holds_at(time)) {
      continue;
    }
    wanted = lab_.shape()->weights_giving(*fault.spine, fault.percent);
  }
  if (std::exchange(weights_.try_emplace(leaf, even).first->second, wanted) != wanted) {
    lab_.set_weights(leaf, wanted);
  }
}

}  // namespace fabscope::lab
