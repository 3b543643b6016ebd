#include "emulator/backend.h"

#include <fmt/format.h>

#include <algorithm>

#include "emulator/host/host_rank.h"
#include "emulator/host/memory.h"
#include "emulator/host/reach.h"
#include "emulator/plugin_choice.h"
#include "plugin/environment.h"
#include "plugin/protocols.h"

namespace fabscope {
namespace {

/// Enough for TCP to send a lost SYN three times more.
constexpr Seconds reach_patience{8};

}  // namespace

Backend::Backend(World& world, const Job& job, const LaunchSettings& settings, LoadedPlugin& plugin)
    : world_{world}, job_{job}, plugin_{plugin}, cluster_{job.cluster} {
  if (job.memory != "host") choose_gpu(settings);
}

void Backend::choose_gpu(const LaunchSettings& settings) {
  std::string reason;
  try {
    // The CUDA test double has the same GPUs for each of the lab's hosts.
    gpu_ = open_gpu(settings.gpu.value_or(world_.local_index()), job_.shares_gpus || settings.lab,
                    job_.backend != "host");
  } catch (const std::runtime_error& error) {
    reason = error.what();
  }
  const std::vector<std::string> ids = world_.gather(gpu_ ? gpu_->uuid : "");
  if (gpu_) {
    gpu_->users = static_cast<int>(std::ranges::count_if(
        world_.local_ranks(), [&](int rank) { return ids[rank] == gpu_->uuid; }));
    if (gpu_->users > 1 && !job_.shares_gpus) {
      reason = "several ranks would share one GPU. Start one rank per GPU, or give --share-gpus.";
    }
  }
  drop_gpus_unless_all_can(reason);
}

void Backend::drop_gpus_unless_all_can(const std::string& reason) {
  why_no_gpu_ = reason;
  for (const std::string& others : world_.gather(reason)) {
    if (why_no_gpu_.empty()) why_no_gpu_ = others;
  }
  if (why_no_gpu_.empty()) return;
  gpu_.reset();
  world_.together([&] {
    const std::string& option = job_.gpus_asked_by;
    if (option.empty()) return;
    throw InputError{fmt::format(
        "{}: {} {}", option, why_no_gpu_,
        option == "--backend nccl"      ? "--backend host needs no GPU."
        : option == "NCCL_TESTS_MIN_BW" ? "To hold host memory to it, give --backend host."
        : option == "--require"         ? "gpudirect needs a GPU for each rank; leave it out here."
                                : "This option needs a GPU for each rank; leave it out here.")};
  });
}

void Backend::open_transport() {
  const char* name = "";
  if (const char* error = plugin_.driver().open_transport(&name)) {
    throw InputError{fmt::format("cannot open the transport: {}", error)};
  }
  transport_ = name;
  job_.require_transport(name);
  if (transport_ == "tcp" && uses_nccl()) {
    const auto why = plugin::why_not_over_tcp(plugin::Environment{}.text("NCCL_PROTO"));
    if (why) throw InputError{*why};
  }
  if (transport_ == "native" && !uses_nccl()) {
    throw InputError{"FABSCOPE_TRANSPORT=native needs the NCCL backend. Unset it."};
  }
}

void Backend::open_net() {
  open_transport();
  // Another's plugin may not bear being started twice, so under NCCL it is left to NCCL.
  if (uses_nccl() && (transport_ == "native" || transport_ == "wrap")) return;
  try {
    net_.emplace(plugin_, cluster_.local_index(world_.rank()), gpu_ ? gpu_->bus_id : "");
  } catch (const std::runtime_error& error) {
    if (!pass_over_unasked_plugin()) throw;
    if (world_.rank() == 0) {
      fmt::print(stderr, "fabscope: libnccl-net.so did not start, so NCCL would not use it: {}\n",
                 error.what());
    }
    open_net();
  }
}

void Backend::say_ports() const {
  const std::vector<std::string> choices = world_.gather(plugin_.driver().ports());
  if (world_.rank() != 0) return;
  fmt::print(stderr, "fabscope: ports: {}\n", choices.front());
  const auto differs = [&](const std::string& choice) { return choice != choices.front(); };
  if (const auto other = std::ranges::find_if(choices, differs); other != choices.end()) {
    fmt::print(stderr, "fabscope: ports differ on {} of the ranks. Rank {} has {}\n",
               std::ranges::count_if(choices, differs), other - choices.begin(), *other);
  }
}

void Backend::connect(const std::string& host_name) {
  world_.together([&] { open_net(); });
  const std::vector<std::string> names = world_.gather(transport_);
  world_.together([&] {
    if (names.front() == transport_) return;
    throw InputError{
        fmt::format("this rank has {} and rank 0 has {}. Bring the missing RDMA port up, or "
                    "name a --transport.",
                    transport_, names.front())};
  });
  if (gpu_ && !uses_nccl()) {
    const bool reaches_gpu = gpu_->has_gpudirect && (net_->port().pointer_kinds &
                                                     (abi::pointer_cuda | abi::pointer_dma_buf));
    drop_gpus_unless_all_can(
        reaches_gpu ? ""
                    : fmt::format("{} of {} cannot reach GPU memory over {}. That takes RDMA, with "
                                  "DMA-BUF or nvidia-peermem.",
                                  net_->port().name, host_name, transport_));
  }
  if (world_.rank() == 0) {
    const bool chose_memory = job_.backend == "host" && job_.memory != "host";
    fmt::print(stderr, "fabscope: {} rank{} on the {} backend, over {}{}\n", world_.size(),
               world_.size() > 1 ? "s" : "", uses_nccl() ? "nccl" : "host", transport_,
               !chose_memory ? ""
               : gpu_        ? ", in GPU memory"
                             : ", in host memory: " + why_no_gpu_);
  }
  if (transport_ == "verbs" || transport_ == "tcp") say_ports();
  if (!net_) return;

  std::vector<int> rails;
  for (const std::string& rail : world_.gather(fmt::to_string(net_->device))) {
    rails.push_back(std::stoi(rail));
  }
  cluster_.set_rails(std::move(rails));
  world_.together(
      [&] { space_ = gpu_ && !uses_nccl() ? make_gpu_space() : host::make_host_space(); });
  host::require_reach(world_, plugin_, *net_, *space_, cluster_, host_name, reach_patience);
  if (uses_nccl()) net_.reset();
}

void Backend::describe() const {
  if (transport_ == "native" || (transport_ == "wrap" && net_))
    plugin_.attribute("transport", transport_);
  if (transport_ == "wrap" && net_) plugin_.attribute("wrapped_plugin", net_->calls.name());
  plugin_.attribute("backend", uses_nccl() ? "nccl" : "host");
  plugin_.attribute("backend_fallback", why_no_gpu_);
  if (!gpu_) return;
  plugin_.attribute("gpu", gpu_->name);
  plugin_.attribute("gpu_bus_id", gpu_->bus_id);
  plugin_.attribute("gpu_device", fmt::to_string(gpu_->device));
}

std::unique_ptr<EmulatedRank> Backend::make_rank(const RankSetup& setup) {
  if (!uses_nccl()) return make_host_rank(setup, *net_, *space_);
  point_nccl_at_plugins(job_);
  return make_nccl_rank(setup);
}

}  // namespace fabscope
