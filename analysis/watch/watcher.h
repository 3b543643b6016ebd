// Follows a running job by its processes' status files, in time and memory that go with the ranks.
#pragma once

#include <filesystem>

#include "analysis/diagnosis/hangs.h"

namespace fabscope::watch {

/// What happened since the last one.
struct Window {
  struct Collective {
    std::string kind;
    int ranks;
    double busbw_gbytes_per_s;  ///< By the mean member's time on the GPU.
  };
  /// On NCCL's own transport the device is unknown, and a rank stands for it.
  struct Nic {
    std::string host, device;
    std::optional<int> rank;
    std::array<double, 2> bits_per_s{};  ///< Payload, sent and received.
  };

  std::int64_t unix_ns = 0;
  int attempt = 1;
  bool is_running = false;
  int ranks = 0, reporting = 0;
  std::optional<StepTime> step;
  std::vector<Collective> collectives;
  std::vector<Nic> nics;
  std::vector<Finding> findings;
};

class Watcher {
 public:
  explicit Watcher(std::filesystem::path run_folder) : run_folder_{std::move(run_folder)} {}

  /// Of the newest attempt.
  Window look();

 private:
  struct Process {
    spool::Status status;
    std::vector<std::array<double, 2>> bits_per_s;  ///< By port.
    std::int64_t renewed_ns = 0;
  };
  /// By kind and number of ranks: bytes and nanoseconds.
  using Sums = std::map<std::pair<std::string, int>, std::pair<std::int64_t, std::int64_t>>;

  static void renew(Process& process, spool::Status status, Sums& sums);

  std::filesystem::path run_folder_;
  int attempt_ = 0;
  std::map<std::filesystem::path, Process> processes_;
};

std::string to_text(const Window& window);
/// On one line.
std::string to_json(const Window& window);

inline constexpr std::string_view prometheus_signature = "# HELP fabscope_";
/// In the text format. Its series do not grow with the ranks or with time.
std::string to_prometheus(const Window& window, std::string_view run);

}  // namespace fabscope::watch
