#include "tests/gpu/machine.h"

#include "launch/process/mpirun.h"
#include "tests/support/process.h"
#ifdef FABSCOPE_HAS_CUDA_DOUBLE
#include "tests/cuda_double/launch.h"
#endif

namespace fabscope::gpu_test {
namespace {

using testing::join;

#ifdef FABSCOPE_HAS_CUDA_DOUBLE
Command double_variables(Layout layout) {
  Command all = cuda_double::environment(
      layout == Layout::one_host
          ? cuda_double::Cluster{.gpus_per_host = 2, .links = cuda_double::Links::pxn}
          : cuda_double::Cluster{});
  // NCCL gets the settings that it would get on a GPU.
  std::erase_if(all, [](const std::string& variable) { return variable.starts_with("NCCL_"); });
  return all;
}
#else
Command double_variables(Layout /*layout*/) { return {}; }
#endif

}  // namespace

std::optional<std::string> without_double() {
#ifdef FABSCOPE_HAS_CUDA_DOUBLE
  const cuda_double::Nccl& nccl = cuda_double::chosen_nccl();
  if (nccl.version < 22800) return "graphs need NCCL 2.28 or later";
  return nccl.why_no_kernel();
#else
  return "the CUDA double needs x86-64";
#endif
}

Machine& machine() {
  static Machine value;
  return value;
}

Command variables(const std::string& protocol, Layout layout) {
  // The formulas for S_fabric are those of a ring. NCCL_PROTO does not bind sends and receives,
  // which take LL up to a threshold. One hardware queue is what Megatron's users inherit.
  const bool ll = protocol == "LL";
  return join({{"CUDA_DEVICE_MAX_CONNECTIONS=1", "NCCL_ALGO=Ring", "NCCL_PROTO=" + protocol,
                "NCCL_SOCKET_IFNAME=lo", "NCCL_RAS_ENABLE=0", "NCCL_MNNVL_ENABLE=0",
                machine().transport == "tcp" ? "NCCL_IB_DISABLE=1" : "NCCL_IB_DISABLE=0",
                ll ? "NCCL_P2P_LL_THRESHOLD=1073741824" : "NCCL_P2P_LL_THRESHOLD=0",
                ll ? "NCCL_ALLOC_P2P_NET_LL_BUFFERS=1" : "NCCL_ALLOC_P2P_NET_LL_BUFFERS=0"},
               machine().on_double ? double_variables(layout) : Command{}});
}

std::string fabscope(const Command& arguments) {
  const testing::Finished done =
      testing::Process{join({{sibling_program("fabscope")}, arguments})}.wait(
          std::chrono::minutes{4});
  if (done.status == 0) return done.out;
  std::string command = "fabscope";
  for (const std::string& argument : arguments) command.append(" ").append(argument);
  throw std::runtime_error{command + "\nended with status " + std::to_string(done.status) + ":\n" +
                           done.err};
}

std::string run_kernel_tests(const std::string& filter) {
  // The double takes only a process that seems to be a rank.
  const Command as_rank{"OMPI_COMM_WORLD_RANK=0", "FABSCOPE_TEST_ON_DOUBLE=1"};
  const Output output = capture(testing::join({{"env"},
                                               variables("Simple", Layout::one_host),
                                               machine().on_double ? as_rank : Command{},
                                               {sibling_program("fabscope-gpu-kernel-tests"),
                                                "--gtest_brief=1", "--gtest_filter=" + filter}}));
  if (output.status != 0) throw std::runtime_error{output.text};
  return output.text;
}

Json run_job(const Command& arguments, const std::string& protocol, Layout layout, int ranks) {
  const ScratchFolder scratch;
  Command command = join(
      {{"run", "--json", "--backend", "nccl", "--timeout", "120", "--out", scratch.path() / "run"},
       layout == Layout::one_host ? Command{"--np", "2"}
                                  : Command{"--np", std::to_string(ranks), "--share-gpus"},
       arguments,
       {"--"}});
  for (const std::string& variable : variables(protocol, layout)) {
    command.insert(command.end(), {"-x", variable});
  }
  Json report = Json::parse(fabscope(command));
  if (report.at("complete") != true || report.at("lost_records") != 0) {
    throw std::runtime_error{"the trace is not whole: " + report.at("warnings").dump()};
  }
  return report;
}

}  // namespace fabscope::gpu_test
