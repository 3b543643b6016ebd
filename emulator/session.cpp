#include "emulator/session.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "analysis/metrics/requirements.h"
#include "analysis/trace/run_folder.h"
#include "analysis/trace/seal.h"
#include "emulator/clock_keeper.h"
#include "emulator/host/host_rank.h"
#include "emulator/nccl/nccl_rank.h"
#include "emulator/placement.h"
#include "emulator/plugin_choice.h"
#include "emulator/stolen_time.h"
#include "workloads/job/memory_limit.h"

namespace fabscope {
namespace {

/// AllToAll has two connections per peer.
void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

class Session {
 public:
  Session(World& world, const Job& job, const LaunchSettings& settings)
      : world_{world},
        job_{job},
        settings_{settings},
        local_ranks_{static_cast<int>(world.local_ranks().size())} {}

  /// Nothing is written until all that can be checked has been.
  void prepare() {
    world_.together([&] {
      job_.require_placement(world_.hosts());
      trace::require_free_folder(settings_.out);
      raise_descriptor_limit();
      choose_network();
      plugin_.emplace();
    });
    choose_backend();
    world_.together([&] {
      if (gpu_) return require_memory(job_, gpu_->users, gpu_->free_memory, "the GPU");
      require_memory(job_, local_ranks_, available_host_memory(), "this host");
    });
    place();
    open_transport();
    const std::string run = world_.gather(fmt::format("{:08x}", std::random_device{}())).front();
    world_.together([&] { start_recording(run); });
  }

  int run() {
    const DriverApi& driver = plugin_->driver();
    std::int64_t wrong = 0;
    RankFaults faults{settings_.lab_faults, lab_rank(),
                      static_cast<int>(settings_.lab_namespaces.size()), settings_.lab_start_pipe};
    std::unique_ptr<EmulatedRank> rank;  // After a failure its destructor could wait for ever.
    try {
      ClockKeeper clock{world_, *plugin_, job_.ptp_error, faults};
      const RankSetup setup{world_, *plugin_, clock.first_offset_ns(), job_.timeout, faults};
      if (gpu_) point_nccl_at_plugins(job_);
      rank = gpu_ ? make_nccl_rank(setup) : make_host_rank(setup);
      const StolenTime before = StolenTime::now();
      rank->run(job_.run(*rank));
      plugin_->attribute("stolen_ns", fmt::to_string(StolenTime::now().most_ns_since(before)));
      wrong = world_.sum(rank->wrong());
      rank.reset();
      clock.finish();
    } catch (const std::exception& error) {
      fmt::print(stderr, "fabscope: rank {}: {}\n", world_.rank(), error.what());
      seal_after_failure();
      World::abort(1);
    }
    world_.together([&] { trace::seal(driver.finish(true)); });
    if (wrong > 0 && world_.rank() == 0) {
      fmt::print(stderr, "fabscope: WRONG DATA: {} elements differ from what was sent.\n", wrong);
    }
    if (!job_.required.empty()) world_.together([&] { check_requirements(); });
    return wrong > 0 ? 1 : 0;
  }

 private:
  [[nodiscard]] bool in_lab() const { return !settings_.lab_namespaces.empty(); }
  [[nodiscard]] int lab_rank() const {
    return settings_.lab_ranks.empty() ? world_.rank() : settings_.lab_ranks.at(world_.rank());
  }

  /// This may be the only rank on its host, and the disk its host's own.
  void seal_after_failure() const try {
    trace::seal(plugin_->driver().finish(false));
    if (!settings_.is_launched) {
      fmt::print(stderr, "fabscope: rank {}: for what was recorded: fabscope analyze {}\n",
                 world_.rank(), settings_.out.string());
    }
  } catch (const std::exception& error) {
    fmt::print(stderr, "fabscope: rank {}: {}\n", world_.rank(), error.what());
  }

  void check_requirements() const {
    const auto file = settings_.out / trace::rank_file_name(world_.rank());
    if (const auto unmet = unmet_requirement(trace::read_rank_trace(file, false))) {
      throw std::runtime_error{*unmet};
    }
  }

  void choose_network() const {
    choose_plugins(job_);
    if (job_.shares_gpus) ::setenv("NCCL_HOSTID", fmt::format("rank-{}", world_.rank()).c_str(), 1);
    if (in_lab()) {
      enter_network_namespace(settings_.lab_namespaces.at(lab_rank()));
      ::setenv("NCCL_SOCKET_IFNAME", "^lo", 1);
      ::setenv("NCCL_IB_DISABLE", "1", 1);
      // Or NCCL would go round the link, through shared memory.
      ::setenv("NCCL_HOSTID", fmt::format("lab-{}", world_.rank()).c_str(), 1);
    } else if (local_ranks_ == world_.size()) {
      ::setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    }
  }

  /// NCCL only if every rank has a GPU of its own.
  void choose_backend() {
    if (job_.backend == "host") return;
    try {
      gpu_ = open_gpu(settings_.gpu.value_or(world_.local_index()), job_.shares_gpus);
    } catch (const std::runtime_error& error) {
      backend_fallback_ = error.what();
    }
    const std::vector<std::string> bus_ids = world_.gather(gpu_ ? gpu_->bus_id : "");
    const auto shares_ours = [&](int other) {
      return other != world_.rank() && bus_ids[other] == gpu_->bus_id;
    };
    if (gpu_ && !job_.shares_gpus && std::ranges::any_of(world_.local_ranks(), shares_ours)) {
      backend_fallback_ =
          "several ranks would share one GPU. Start one rank per GPU, or give --share-gpus.";
    }
    if (gpu_)
      gpu_->users += static_cast<int>(std::ranges::count_if(world_.local_ranks(), shares_ours));
    for (const std::string& reason : world_.gather(backend_fallback_)) {
      if (backend_fallback_.empty()) backend_fallback_ = reason;
    }
    if (!backend_fallback_.empty()) gpu_.reset();
    world_.together([&] {
      if (gpu_ || job_.backend == "auto") return;
      throw InputError{job_.nccl_asked_by + ": " + backend_fallback_ +
                       (job_.nccl_asked_by == "--backend nccl" ? " --backend host needs no GPU."
                        : job_.nccl_asked_by == "--require"
                            ? " gpudirect needs a GPU for each rank; leave it out here."
                            : " This option needs a GPU for each rank; leave it out here.")};
    });
  }

  void place() {
    const std::vector<Core> cores = allowed_cores();
    const std::vector<std::string> lists = world_.gather(cpu_list(cores));
    const bool is_unbound = std::ranges::all_of(
        world_.local_ranks(), [&](int other) { return lists[other] == lists[world_.rank()]; });
    if (is_unbound) {
      std::size_t cpus = 0;
      for (const Core& core : cores) cpus += core.size();
      shared_cpus_ = cpus;
    }
    // NCCL's proxy spins, as does the rank that waits for it. The host backend is its own proxy.
    const int least = gpu_ ? 2 : 1;
    world_.together([&] {
      if (!settings_.bind || !is_unbound) return;
      bind_to(share_of(cores, local_ranks_, world_.local_index(), least));
    });
    if (std::ssize(allowed_cores()) < least && world_.rank() == 0) {
      fmt::print(stderr,
                 "fabscope: a rank and NCCL's proxy thread share one core, which slows both. Use "
                 "`fabscope run`, or mpirun's --bind-to none.\n");
    }
  }

  void open_transport() {
    const char* name = "";
    world_.together([&] {
      if (const char* error = plugin_->driver().open_transport(&name)) {
        throw InputError{fmt::format("cannot open the transport: {}", error)};
      }
      job_.require_transport(name);
      is_native_ = std::string_view{name} == "native";
      if (is_native_ && !gpu_)
        throw InputError{"FABSCOPE_TRANSPORT=native needs the NCCL backend. Unset it."};
    });
    const std::vector<std::string> names = world_.gather(name);
    world_.together([&] {
      if (names.front() == name) return;
      throw InputError{
          fmt::format("this rank has {} and rank 0 has {}. Bring the missing RDMA "
                      "port up, or give --transport tcp.",
                      name, names.front())};
    });
    if (world_.rank() == 0) {
      fmt::print(stderr, "fabscope: {} rank{} on the {} backend, over {}\n", world_.size(),
                 world_.size() > 1 ? "s" : "", gpu_ ? "nccl" : "host", name);
    }
  }

  void start_recording(const std::string& run) {
    if (const char* error =
            plugin_->driver().start(settings_.out.c_str(), world_.rank(), world_.size())) {
      throw std::runtime_error{error};
    }
    plugin_->attribute("run", run);
    if (is_native_) plugin_->attribute("transport", "native");
    plugin_->attribute("workloads", job_.describe());
    plugin_->attribute("backend", gpu_ ? "nccl" : "host");
    plugin_->attribute("backend_fallback", backend_fallback_);
    plugin_->attribute("cpus", cpu_list(allowed_cores()));
    if (shared_cpus_) {
      plugin_->attribute("cpus_for_job", fmt::to_string(*shared_cpus_));
      plugin_->attribute("ranks_on_host", fmt::to_string(local_ranks_));
    }
    if (gpu_) {
      plugin_->attribute("gpu", gpu_->name);
      plugin_->attribute("gpu_bus_id", gpu_->bus_id);
      plugin_->attribute("gpu_device", fmt::to_string(gpu_->device));
    }
    if (job_.line_rate) {
      plugin_->attribute("line_rate_bits_per_s", fmt::to_string(job_.line_rate->bits_per_s));
      plugin_->attribute("line_rate_source", in_lab() ? "lab" : "flag");
    }
    if (in_lab()) plugin_->attribute("lab_burst_bytes", fmt::to_string(settings_.lab_burst_bytes));
  }

  World& world_;
  const Job& job_;
  const LaunchSettings& settings_;
  int local_ranks_;
  std::optional<LoadedPlugin> plugin_;
  std::optional<Gpu> gpu_;
  std::string backend_fallback_;
  bool is_native_ = false;
  std::optional<std::size_t> shared_cpus_;  ///< If the host's ranks came with the same ones.
};

}  // namespace

int run_session(World& world, const Job& job, const LaunchSettings& settings) {
  Session session{world, job, settings};
  session.prepare();
  return session.run();
}

}  // namespace fabscope
