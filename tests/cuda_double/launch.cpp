#include "tests/cuda_double/launch.h"

#include <array>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <stdexcept>

#include "launch/process/child.h"
#include "tests/cuda_double/releases.h"

namespace fabscope::cuda_double {
namespace {

/// LD_PRELOAD, with the C++ runtime that NCCL came with. Otherwise the system's would be loaded
/// first, and it may be too old.
std::string preloading(const std::string& library) {
  const auto runtime = std::filesystem::path{nccl_path()}.replace_filename("libstdc++.so.6");
  return "LD_PRELOAD=" + library + (exists(runtime) ? ":" + runtime.string() : "");
}

/// One of the double's files, which a bundle keeps in another folder than the build did.
std::string moved(const std::filesystem::path& built) {
  const char* folder = std::getenv("FABSCOPE_TEST_DOUBLE");
  return folder ? folder / built.filename() : built;
}

Nccl probe() {
  const std::string path = nccl_path();
  const Output answer =
      capture({"env", preloading(""), moved(FABSCOPE_NCCL_VERSION_PROGRAM), path});
  if (answer.status != 0) throw std::runtime_error{"cannot load NCCL: " + answer.text};
  const int version = std::stoi(answer.text), minor = version / 100 % 100;
  const int net = minor >= 30 ? 12 : minor >= 28 ? 11 : minor >= 26 ? 10 : minor >= 24 ? 9 : 0;
  const int profiler = minor >= 29 ? 6 : minor == 28 ? 5 : minor == 27 ? 4 : 0;
  return {path, version, net, profiler};
}

}  // namespace

std::optional<std::string> Nccl::why_no_kernel() const {
  if (plays_kernel_of(version)) return std::nullopt;
  return "the CUDA double does not play the kernel of NCCL " + version_text(version);
}

const Nccl& chosen_nccl() {
  static const Nccl nccl = probe();
  return nccl;
}

std::vector<std::string> environment(const Cluster& cluster) {
  constexpr std::array links{"pci", "nvlink", "pxn", "rails"};
  constexpr std::array protocols{"Simple", "LL", "LL128", "LL,LL128,Simple"};
  std::vector<std::string> settings{
      preloading(moved(FABSCOPE_CUDA_DOUBLE)),
      "FABSCOPE_TEST_NCCL=" + nccl_path(),
      "CUDA_DOUBLE_GPUS_PER_HOST=" + std::to_string(cluster.gpus_per_host),
      std::string{"CUDA_DOUBLE_LINKS="} + links.at(static_cast<std::size_t>(cluster.links)),
      std::string{"NCCL_PROTO="} + protocols.at(static_cast<std::size_t>(cluster.protocol)),
      cluster.algorithm == Algorithm::tree ? "NCCL_ALGO=ring;allreduce:tree" : "NCCL_ALGO=Ring",
      "NCCL_SOCKET_IFNAME=lo",
      "NCCL_IB_DISABLE=1"};
  // NCCL_PROTO does not bind sends and receives. They take LL if small, where it has buffers.
  if (cluster.protocol == Protocol::ll) {
    settings.emplace_back("NCCL_ALLOC_P2P_NET_LL_BUFFERS=1");
    settings.emplace_back("NCCL_P2P_LL_THRESHOLD=1073741824");
  } else if (cluster.protocol != Protocol::by_size) {
    settings.emplace_back("NCCL_P2P_LL_THRESHOLD=0");
  }
  return settings;
}

std::vector<std::string> mpirun_exports(const Cluster& cluster) {
  Command arguments;
  for (const std::string& setting : environment(cluster)) {
    arguments.insert(arguments.end(), {"-x", setting});
  }
  return arguments;
}

std::vector<std::string> mpirun(const Cluster& cluster) {
  std::istringstream words{
      "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 "
      "--mca btl self,vader --mca oob_tcp_if_include lo -np " +
      std::to_string(cluster.ranks())};
  Command command{std::istream_iterator<std::string>{words}, {}};
  const Command exports = mpirun_exports(cluster);
  command.insert(command.end(), exports.begin(), exports.end());
  return command;
}

}  // namespace fabscope::cuda_double
