#include "tests/system/fixture.h"

#include <sstream>

#include "launch/lab/lab.h"
#include "tests/cuda_double/launch.h"

namespace fabscope::testing {

Command words(const std::string& text) {
  std::istringstream stream{text};
  return {std::istream_iterator<std::string>{stream}, {}};
}

std::string every_workload(const ScratchFolder& folder, const std::string& largest) {
  std::string text = "iters = 2\n";
  for (const char* name :
       {"allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "sendrecv"}) {
    text += std::string{"[[phase]]\nworkload = '"} + name +
            "'\nroot = 1\nminbytes = 44\nmaxbytes = '" + largest + "'\nstepfactor = 67\n";
  }
  text +=
      std::string{"[[phase]]\nworkload = 'kv-transfer'\ncontext = 7\ncompute = '1ms'\nmodel = '"} +
      llama + "'\n";
  return write_file(folder, "job.toml", text);
}

std::optional<std::string> without_lab() {
  const Finished probe = Process{[] { Lab{1, {1e9}}; }}.wait();
  if (probe.status == 0) return std::nullopt;
  return lacking("lab", probe.err);
}

#ifdef FABSCOPE_HAS_CUDA_DOUBLE
std::optional<std::string> without_nccl(int min_version) {
  const cuda_double::Nccl& nccl = cuda_double::chosen_nccl();
  if (const auto why = nccl.why_no_kernel()) return lacking("nccl", *why);
  if (nccl.version >= min_version) return std::nullopt;
  return "this takes NCCL " + std::to_string(min_version) + ", not " + std::to_string(nccl.version);
}

Command on_cuda_double() { return cuda_double::mpirun_exports({}); }
#else
std::optional<std::string> without_nccl(int /*least_version*/) {
  return lacking("nccl", "the CUDA double needs a build with CUDA and NCCL, on x86-64");
}

Command on_cuda_double() { return {}; }
#endif

Finished Programs::fabscope(const Command& arguments) {
  return run(join({{program("fabscope")}, arguments}));
}

Command Programs::run_command(const Command& arguments, const Command& for_mpirun) const {
  return join({{program("fabscope"), "run", "--json", "--out", out},
               words("--backend host --transport tcp"),
               arguments,
               {"--"},
               for_mpirun});
}

Json Programs::run_job(const Command& arguments, const Command& for_mpirun) {
  std::filesystem::remove_all(out);
  const Finished done = run(run_command(arguments, for_mpirun));
  if (done.status != 0) throw std::runtime_error{done.err + done.out};
  Json report = Json::parse(done.out);
  EXPECT_EQ(report["complete"], true);
  EXPECT_EQ(report["lost_records"], 0);
  return report;
}

Command Programs::mpirun(int ranks) {
  return words(
      "mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader "
      "--mca oob_tcp_if_include lo -np " +
      std::to_string(ranks));
}

void Programs::expect_traces_to_balance(int ranks) const {
  using Pairs = std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t>;
  std::array<Pairs, 2> bytes;
  for (int rank = 0; rank < ranks; ++rank) {
    const RawTrace trace{out, rank};
    const auto phases = trace.numbers("operations/phase");
    for (const RawTrace::Transfer& transfer : trace.transfers()) {
      const std::pair<std::int64_t, std::int64_t> outward{rank, transfer.peer};
      bytes.at(
          transfer.direction)[transfer.direction == 0 ? outward
                                                      : std::pair{outward.second, outward.first}] +=
          transfer.bytes;
      ASSERT_EQ(transfer.origin, rank);
      ASSERT_EQ(transfer.phase, phases.at(transfer.operation));
      ASSERT_LE(transfer.ready_ns, transfer.posted_ns);
      ASSERT_LE(transfer.posted_ns, transfer.completed_ns);
    }
  }
  EXPECT_THAT(bytes[0], Not(IsEmpty()));
  EXPECT_EQ(bytes[0], bytes[1]);
}

void Programs::expect_to_follow_plan(const Json& report, const Command& arguments) {
  const Json plan = Json::parse(fabscope(join({{"plan", "--json"}, arguments})).out);
  ASSERT_EQ(report["collectives"].size(), plan["collectives"].size());
  for (std::size_t i = 0; i < plan["collectives"].size(); ++i) {
    const Json& row = report["collectives"][i];
    EXPECT_EQ(row["wrong"], 0) << row;
    for (const char* key : {"collective", "size_bytes", "iterations", "fabric_bytes_per_rank"}) {
      EXPECT_EQ(row[key], plan["collectives"][i][key]) << key << " of " << row;
    }
  }
}

std::vector<std::int64_t> Programs::bytes_per_iteration(int rank, int direction) const {
  const RawTrace trace{out, rank};
  const auto warmup = trace.numbers("phases/warmup");
  std::map<std::int64_t, std::int64_t> by_phase;
  for (const RawTrace::Transfer& transfer : trace.transfers()) {
    if (transfer.direction == direction && !warmup.at(transfer.phase)) {
      by_phase[transfer.phase] += transfer.bytes;
    }
  }
  std::vector<std::int64_t> bytes;
  bytes.reserve(by_phase.size());
  for (const auto& entry : by_phase) bytes.push_back(entry.second);
  return bytes;
}

}  // namespace fabscope::testing
