#include <algorithm>
#include <iterator>

#include "workloads/input/options.h"

namespace fabscope {
namespace {

std::vector<OptionSpec> general_specs() {
  return {
      {"size", "", {}, "SIZE", "One size, such as 32M. K, M and G are binary; MB is decimal"},
      {"minbytes", "b", {}, "SIZE", "The first size of a sweep [32M]"},
      {"maxbytes", "e", {}, "SIZE", "The last size of a sweep [32M]"},
      {"stepfactor", "f", {}, "N", "Multiply the size by this at each step"},
      {"stepbytes", "i", {}, "SIZE", "Or add this at each step [1M]"},
      {"iters",
       "n",
       {"iterations"},
       "N",
       "Measured iterations [20; training: 5 steps; moe: the model's layers; replay: 1]"},
      {"warmup_iters", "w", {"warmup-iters", "warmup"}, "N", "Warm-up iterations per size [1]"},
      {"datatype",
       "d",
       {"dtype"},
       "TYPE",
       "Element type, or all [float; for a model's traffic: bfloat16]"},
      {"op", "o", {}, "OP", "sum, prod, max, min, avg or all [sum]"},
      {"root", "r", {}, "RANK", "The root of a broadcast, or an incast's receiver [0]"},
      {"check", "c", {}, "N", "How often to check the results, outside the timing [1]"},
      {"cudagraph", "G", {}, "N", "Capture the iterations in a CUDA graph and launch it N times"},
      {"compute", "", {}, "TIME", "Compute time per iteration, such as 50ms"},
      {"split",
       "",
       {},
       "RULE",
       "Run in groups: rail, for one rank per host; none; or like 'MOD 8'"},
      {"model", "", {}, "FILE", "A Hugging Face config.json"},
      {"context", "", {}, "N", "Tokens per request or training sequence [4096]"},
      {"prefill",
       "",
       {},
       "N",
       "How many ranks prefill, or in serving how many instances [half the ranks]"},
      {"matrix",
       "",
       {},
       "FILE",
       "alltoall: a table of bytes, with a row per sender and a column per receiver"},
      {"trace", "", {}, "PATH", "replay: a fabscope run's folder, or a PyTorch profiler trace"},
      {"scale",
       "",
       {},
       "SHARE",
       "Shrink a model's or a replay's bytes and compute, as in 1/64 [1]"},
      {"flops",
       "",
       {},
       "RATE",
       "What a GPU achieves, to derive compute time from the model [400T]"},
      {"seed", "", {}, "N", "For routing and requests [1]"},
  };
}

/// Those that hold for a whole job.
std::vector<OptionSpec> job_specs() {
  return {
      {"backend", "", {}, "NAME", "auto, nccl or host [auto]", true},
      {"memory",
       "",
       {},
       "KIND",
       "Use the host backend, with buffers in host or gpu memory, or auto",
       true},
      {"cross-rails",
       "",
       {},
       "",
       "Spines join the rails: test across them, and relay nothing",
       true},
      {"transport",
       "",
       {},
       "NAME",
       "auto, verbs, tcp, wrap (NCCL_NET_PLUGIN's) or native [auto]",
       true},
      {"queue-pairs", "", {}, "N", "Per connection; on TCP, up to 16 sockets", true},
      {"uet-service",
       "",
       {},
       "NAME",
       "The wrapped or native transport is UET's rod, rud, rudi or uud",
       true},
      {"record", "", {}, "WHAT", "all, or operations without their transfers [all]", true},
      {"share-gpus", "", {}, "", "Let ranks share GPUs, each as if on a host of its own", true},
      {"require", "", {}, "LIST", "Fail without these: hardware-timestamps,gpudirect,verbs", true},
      {"ptp", "", {}, "TIME", "PTP keeps the hosts' wall clocks this close, such as 1us", true},
      {"line-rate", "", {}, "RATE", "Bits per second per rank, such as 400G [the port's]", true},
      {"timeout", "T", {}, "SECONDS", "Fail when no operation finishes for this long", true},
      {"ngpus", "g", {}, "1", "Accepted for nccl-tests' sake: a rank has one GPU", true},
      {"nthreads", "t", {}, "1", "Accepted for nccl-tests' sake: a rank has one thread", true},
  };
}

struct Spec {
  const char* key;
  const char* placeholder;
  const char* help;
};

constexpr Spec training_specs[] = {
    {"dp", "N", "Data-parallel size [what the others leave of --np]"},
    {"tp", "N", "Tensor-parallel size; in serving, of both pools [1]"},
    {"pp", "N", "Pipeline stages [1]"},
    {"ep", "N", "Expert-parallel size [1; moe: all ranks; serving: a decode instance]"},
    {"cp", "N", "Context-parallel size [1]"},
    {"zero", "STAGE", "ZeRO stage, 0 to 3 [0]"},
    {"fsdp", "", "Shard the parameters, as --zero 3 does"},
    {"sequence-parallel", "", "Split activations over the tensor-parallel ranks"},
    {"micro-batches", "N", "Per step and pipeline [4 for each stage, or 1 without a pipeline]"},
    {"micro-batch-size", "N", "Sequences in each [1]"},
    {"schedule", "NAME", "1f1b or interleaved [1f1b]"},
    {"virtual-stages", "N", "Model chunks on a rank, for the interleaved schedule [2]"},
    {"bucket-size", "SIZE", "Of the gradient buckets [128M]"},
    {"grad-dtype", "TYPE", "Of the gradients [as --dtype]"},
    {"placement", "NAME", "megatron, or rail to keep traffic between hosts on one rail [megatron]"},
};

constexpr Spec moe_specs[] = {
    {"experts", "N", "Routed experts [the model's]"},
    {"top-k", "N", "Experts per token [the model's]"},
    {"hidden", "N", "Values per token [the model's]"},
    {"tokens", "N", "Per rank and layer [128]"},
    {"routing", "NAME",
     "uniform, zipf, group-limited, aux-loss, token-drop or expert-choice [uniform]"},
    {"skew", "X", "Zipf exponent of the experts' popularity [1; group-limited: 0]"},
    {"expert-groups", "N", "group-limited: how many groups [the model's, or 8]"},
    {"top-groups", "N", "group-limited: how many a token may use [the model's, or half]"},
    {"aux-weight", "X", "aux-loss: the balancing loss's weight [1]"},
    {"capacity-factor", "X",
     "An expert's room over its even share [token-drop: 1.25; expert-choice: 1]"},
    {"experts-per-rank", "LIST", "An uneven placement, such as 4,2,1,1"},
    {"redundant-experts", "N", "Extra copies of the busiest experts [0]"},
    {"dedup", "NAME", "Send a copy per expert (none), rank or node [none]"},
    {"node-size", "N", "Ranks per node, for --dedup node [8]"},
    {"mode", "NAME", "normal, or low-latency with fixed shapes in a CUDA graph [normal]"},
};

constexpr Spec serving_specs[] = {
    {"decode", "N", "How many decode instances [what the prefill pool leaves]"},
    {"prefill-tp", "N", "Ranks per prefill instance [1]"},
    {"decode-tp", "N", "Ranks per decode instance [1]"},
    {"dp-attention", "", "One decode rank holds a request's whole cache"},
    {"requests", "N", "How many [100, or all of a trace]"},
    {"arrivals", "NAME", "poisson or bursty [poisson]"},
    {"rate", "X", "Requests per second [10, or the trace's own]"},
    {"burstiness", "X", "bursty: the gaps' coefficient of variation [4]"},
    {"request-trace", "FILE", "Requests in the Azure, Mooncake or BurstGPT format"},
    {"output-tokens", "N", "Per request [128]"},
    {"prefixes", "N", "How many prefixes the requests share [none]"},
    {"prefix-share", "X", "How much of a prompt its prefix is [0.5]"},
    {"prefix-cache", "TOKENS", "Each instance's cache of prefixes [0: off; with --prefixes 1M]"},
    {"router", "NAME", "kv-aware or round-robin [kv-aware]"},
    {"page-size", "SIZE", "Of the KV pages [32K]"},
    {"token-time", "TIME", "An instance's compute per token [from the model and --flops]"},
    {"decode-time", "TIME", "A decode step's time, before that of its tokens [20ms]"},
    {"max-batch", "N", "Requests in a decode step [256]"},
    {"kv-capacity", "TOKENS", "What a decode instance holds before it preempts [no limit]"},
    {"speculate", "N", "Draft tokens per step [0]"},
    {"acceptance", "X", "The chance that a draft is kept [0.7]"},
    {"slo-ttft", "TIME", "The most that a request's TTFT may be"},
    {"slo-itl", "TIME", "The most that its mean ITL may be"},
};

constexpr Spec fabric_specs[] = {
    {"duration", "TIME", "Of each trial, in place of -n [2s, or the workload's own]"},
    {"warmup-time", "TIME", "Before each trial, in place of -w"},
    {"pairs", "N", "How many pairs of ranks [all; latency: 1]"},
    {"bidirectional", "", "throughput, load-search: send both ways at once"},
    {"senders", "N",
     "incast, burst, convergence, load-search: how many send to --root [all others]"},
    {"load", "RATE", "Pace each flow at this rate, or at a share of --line-rate such as 50%"},
    {"background", "RATE", "latency: measure again beside this load on every rank"},
    {"window", "N", "Messages that a flow has in flight [5 ms of them, up to 256]"},
    {"interval", "TIME", "Between bursts; or what convergence and soak average over"},
    {"search-trials", "N", "load-search: how often to halve the range [10]"},
    {"flows", "N", "convergence: how many there are before they double [half the senders]"},
    {"tenants", "NAME", "Which ranks each has: interleaved, halves or shared [interleaved]"},
    {"first", "NAME", "The first tenant's allreduce, allgather or alltoall [allreduce]"},
    {"second", "NAME", "The second's: one of those, or flows [as the first]"},
    {"second-size", "SIZE", "Its size [as --size; flows: 1M]"},
    {"fail-at", "TIME", "failover: the link is healthy until then [half time]"},
    {"fail-window", "TIME", "And fails within this time from then [the rest]"},
};

}  // namespace

std::span<const OptionSpec> option_specs() {
  static const std::vector<OptionSpec> specs = [] {
    std::vector<OptionSpec> all = general_specs();
    std::ranges::copy(job_specs(), std::back_inserter(all));
    const auto add = [&](const char* section, std::span<const Spec> more) {
      for (const Spec& spec : more) {
        all.push_back({spec.key, "", {}, spec.placeholder, spec.help, false, section});
      }
    };
    add("Options of training", training_specs);
    add("Options of moe", moe_specs);
    add("Options of serving", serving_specs);
    add("Options of the fabric tests", fabric_specs);
    return all;
  }();
  return specs;
}

}  // namespace fabscope
