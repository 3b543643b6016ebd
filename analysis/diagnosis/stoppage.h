#pragma once

#include "analysis/diagnosis/graph.h"

namespace fabscope::causes {

/// Finds why a job stopped moving, from what each rank was left waiting for.
class Stoppage {
 public:
  /// `last` is what LastTransfers has picked.
  void add_rank(int rank, const trace::RankTrace& trace,
                const std::vector<trace::TransferRow>& last);
  /// Empty for a job that was stopped or killed while it moved. With `links_only` it blames no
  /// rank's program.
  [[nodiscard]] std::optional<Finding> finish(const Report& report, const Places& places,
                                              const Graph& graph, bool links_only) const;

 private:
  /// A connection's pair and a tag.
  using Channel = std::pair<std::uint64_t, std::int32_t>;
  /// A communicator and a kind of collective.
  using Series = std::pair<std::uint64_t, std::string>;

  /// A channel's oldest transfer that is not done.
  struct Wait {
    Channel channel;
    std::int64_t sequence;
    int peer;
    bool sends;
    std::string operation;
    std::optional<std::pair<Series, std::int64_t>> collective;
    std::string phase;
  };

  struct Standing {
    std::vector<Wait> waits;
    /// The newest number that was posted on each channel, received and sent.
    std::array<std::map<Channel, std::int64_t>, 2> posted;
    std::map<Series, std::int64_t> called;  ///< The newest of each, in each communicator it is in.
    std::set<std::uint64_t> communicators;
    std::string computing;       ///< A compute that could start and never ended.
    bool has_work_left = false;  ///< Something was enqueued and could start, and never did.
    /// From its last progress until it was last seen, if that is known.
    std::optional<std::int64_t> silence_ns;
    std::int64_t progress_ns = 0;  ///< When that began.
    Signals in_silence;
    bool lost_its_link = false;  ///< About when it last moved, or since.
    bool has_exited = false;
  };
  class RankPass;

  [[nodiscard]] bool is_undelivered(const Wait& wait) const;
  [[nodiscard]] std::optional<Finding> find_absent(const Places& places) const;
  [[nodiscard]] std::optional<Finding> find_deadlock(const Places& places) const;
  [[nodiscard]] std::optional<Finding> find_dead_link(const Report& report, const Places& places,
                                                      const Graph& graph) const;

  std::map<int, Standing> ranks_;
  std::int64_t longest_compute_ns_ = 0;
};

}  // namespace fabscope::causes
