#include "analysis/render/html/terms.h"

#include <array>
#include <cctype>

namespace fabscope::html {
namespace {

constexpr std::array terms = std::to_array<std::pair<std::string_view, const char*>>({
    {"algo_factor",
     "How many times a collective's size each rank must send, such as nearly 2 for AllReduce."},
    {"AllReduce", "A collective in which every rank gets the sum of all ranks' data."},
    {"AllToAll", "A collective in which every rank sends a part of its data to every other."},
    {"BusBW", "Bus bandwidth: a collective's rate, scaled to be comparable with a link's."},
    {"collective", "An exchange of data among a group of ranks."},
    {"CV", "Coefficient of variation: the standard deviation over the mean."},
    {"dut", "Read from a switch, the device under test."},
    {"ECMP",
     "Equal-cost multipath: switches hash each flow to one of several paths, where flows can "
     "collide."},
    {"ECN",
     "Explicit congestion notification: a switch marks packets, so that their sender slows down."},
    {"endpoint", "Observed by software on a host."},
    {"fabric bound", "The shortest time in which the job's bytes could cross its NICs."},
    {"FEC", "Forward error correction, which mends bit errors on a cable."},
    {"goodput", "Payload over time, without headers or retransmissions."},
    {"ITL", "Inter-token latency: the time between two tokens of an answer."},
    {"JCT", "Job completion time."},
    {"JFI", "Jain's fairness index: 1 if all flows are equally fast, and lower if not."},
    {"KV", "The keys and values that a model keeps for a request's tokens."},
    {"leaf", "A switch that hosts are cabled to."},
    {"line rate", "A port's nominal speed."},
    {"LLDP", "Link Layer Discovery Protocol, by which a switch tells a host its name and port."},
    {"MMR", "Max-mean ratio: the busiest link's load over the mean. 1 is an even load."},
    {"MoE", "Mixture of experts: a model that sends each token to a few of many sub-networks."},
    {"MTU", "Maximum transmission unit: the largest packet."},
    {"NCCL", "The NVIDIA Collective Communications Library."},
    {"NIC", "Network interface card."},
    {"nic", "Observed by a NIC, or at its port."},
    {"NVLink", "The links between a host's GPUs, which are no part of the network."},
    {"P99", "The 99th percentile: 99% of the samples are at or below it. Likewise P50 and P95."},
    {"PCI", "The bus inside a host. Its address tells which card is meant."},
    {"PFC", "Priority flow control: a port pauses its sender, in place of dropping packets."},
    {"predicted", "What healthy hardware of the same speeds would give."},
    {"rail", "The NICs in the same position on every host, and their network."},
    {"rank", "One process of a job, usually with one GPU and one NIC."},
    {"RDMA", "Remote direct memory access: a NIC writes into another host's memory."},
    {"Roofline", "Compute plus communication at line rate, without overlap."},
    {"S_fabric", "The payload that a rank sends across its NIC."},
    {"SLO", "Service-level objective: the latency that a request may have."},
    {"spine", "A switch that joins leaves."},
    {"TPS", "Tokens per second."},
    {"TTFT", "Time to first token."},
    {"UET", "Ultra Ethernet Transport."},
    {"uplink", "A cable from a leaf to a spine."},
});

}  // namespace

Facts terms_in(std::string_view page) {
  Facts found;
  for (const auto& [term, meaning] : terms) {
    for (std::size_t at = 0; (at = page.find(term, at + 1)) != page.npos;) {
      if (std::isalpha(static_cast<unsigned char>(page[at - 1]))) continue;
      found.emplace_back(term, meaning);
      break;
    }
  }
  return found;
}

}  // namespace fabscope::html
