#include "emulator/session.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "analysis/analyzers/common/caveats.h"
#include "analysis/trace/run_folder.h"
#include "analysis/trace/seal.h"
#include "emulator/backend.h"
#include "emulator/clock_keeper.h"
#include "emulator/placement.h"
#include "emulator/plugin_choice.h"
#include "emulator/stolen_time.h"
#include "plugin/os/host_name.h"
#include "workloads/job/job.h"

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
        host_name_{settings.lab ? settings.lab.host_name(world.rank()) : host_name()},
        local_ranks_{static_cast<int>(world.local_ranks().size())} {}

  /// Nothing is written until all that can be checked has been.
  void prepare() {
    world_.together([&] {
      job_.require_placement();
      trace::require_free_folder(settings_.out);
      raise_descriptor_limit();
      choose_network();
      plugin_.emplace();
    });
    backend_.emplace(world_, job_, settings_, *plugin_);
    place();
    backend_->connect(host_name_);
    world_.together([&] {
      if (const auto& gpu = backend_->gpu()) {
        return require_memory(job_, gpu->users, gpu->free_memory, "the GPU");
      }
      require_memory(job_, local_ranks_, available_host_memory(), "this host");
    });
    const std::string run = world_.gather(fmt::format("{:08x}", std::random_device{}())).front();
    world_.together([&] { start_recording(run); });
  }

  int run() {
    const DriverApi& driver = plugin_->driver();
    std::int64_t wrong = 0;
    const LabSettings& lab = settings_.lab;
    RankFaults faults{lab.faults, lab.lab_rank(world_.rank()),
                      static_cast<int>(lab.namespaces.size()), lab.start_pipe};
    std::unique_ptr<EmulatedRank> rank;  // After a failure its destructor could wait for ever.
    try {
      ClockKeeper clock{world_, *plugin_, job_.ptp_error, faults};
      rank = backend_->make_rank({world_, backend_->cluster(), *plugin_, clock.first_offset_ns(),
                                  job_.timeout, faults, job_.has_default_timeout,
                                  settings_.needs_only_means});
      const StolenTime before = StolenTime::now();
      rank->run(job_.run(*rank));
      plugin_->attribute("stolen_ns", fmt::to_string(StolenTime::now().max_ns_since(before)));
      wrong = world_.sum(rank->wrong());
      rank.reset();
      clock.finish();
    } catch (const std::exception& error) {
      World::report_failure(fmt::format("rank {}: {}", world_.rank(), error.what()));
      seal_after_failure();
      World::abort(1);
    }
    world_.together([&] { trace::seal(driver.finish(true)); });
    if (wrong > 0 && world_.rank() == 0) {
      World::report_failure(
          fmt::format("WRONG DATA: {} elements differ from what was sent.", wrong));
    }
    if (!job_.required.empty()) world_.together([&] { check_requirements(); });
    return wrong > 0 ? 1 : 0;
  }

 private:
  /// This may be the only rank on its host, and the disk its host's own.
  void seal_after_failure() const try {
    trace::seal(plugin_->driver().finish(false));
    if (!settings_.is_launched) {
      fmt::print(stderr, "fabscope: rank {}: for what was recorded: fabscope analyze {}\n",
                 world_.rank(), settings_.out.string());
    }
  } catch (const std::exception& error) {
    World::report_failure(fmt::format("rank {}: {}", world_.rank(), error.what()));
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
    if (settings_.lab) {
      settings_.lab.enter(world_.rank());
    } else if (local_ranks_ == world_.size()) {
      ::setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    }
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
    const int minimum = backend_->uses_nccl() ? 2 : 1;
    world_.together([&] {
      if (!settings_.bind || !is_unbound) return;
      bind_to(share_of(cores, local_ranks_, world_.local_index(), minimum));
    });
    if (std::ssize(allowed_cores()) < minimum && world_.rank() == 0) {
      fmt::print(stderr,
                 "fabscope: a rank and NCCL's proxy thread share one core, which slows both. Use "
                 "`fabscope run`, or mpirun's --bind-to none.\n");
    }
  }

  void start_recording(const std::string& run) {
    if (const char* error =
            plugin_->driver().start(settings_.out.c_str(), world_.rank(), world_.size())) {
      throw std::runtime_error{error};
    }
    plugin_->attribute("run", run);
    plugin_->attribute("workloads", job_.describe());
    backend_->describe();
    plugin_->attribute("cpus", cpu_list(allowed_cores()));
    if (shared_cpus_) {
      plugin_->attribute("cpus_for_job", fmt::to_string(*shared_cpus_));
      plugin_->attribute("ranks_on_host", fmt::to_string(local_ranks_));
    }
    if (job_.line_rate) {
      plugin_->attribute("line_rate_bits_per_s", fmt::to_string(job_.line_rate->bits_per_s));
      plugin_->attribute("line_rate_source", settings_.lab ? "lab" : "flag");
    }
    if (!settings_.lab) return;
    plugin_->attribute("host", host_name_);
    plugin_->attribute("lab_burst_bytes", fmt::to_string(settings_.lab.burst_bytes));
  }

  World& world_;
  const Job& job_;
  const LaunchSettings& settings_;
  std::string host_name_;
  int local_ranks_;  ///< On this machine, which in the lab has all the hosts.
  std::optional<LoadedPlugin> plugin_;
  std::optional<Backend> backend_;
  std::optional<std::size_t> shared_cpus_;  ///< If the host's ranks came with the same ones.
};

}  // namespace

int run_session(World& world, const Job& job, const LaunchSettings& settings) {
  Session session{world, job, settings};
  session.prepare();
  return session.run();
}

}  // namespace fabscope
