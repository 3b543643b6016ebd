#pragma once

#include "analysis/analyzers/common/operation_bytes.h"

namespace fabscope {

/// The table of a program other than the emulator, a rank at a time.
///
/// A collective's parts are joined by communicator and sequence number, and it takes its slowest
/// member's time. Sends and receives have nothing in common across ranks, so there a sample is what
/// one rank launched together, unless it is every member's part of an AllToAll.
class TracedRows {
 public:
  explicit TracedRows(const Survey& survey) : survey_{survey} {}

  void add_rank(int rank, const trace::RankTrace& trace);
  [[nodiscard]] std::vector<CollectiveRow> finish(bool bytes_known);

 private:
  /// What one member did: its part of a collective, or the messages of one launch.
  struct Part;

  /// What samples of one row share.
  struct Kind {
    std::uint64_t communicator;
    trace::Text phase, collective;
    std::int64_t size_class;  ///< S; for messages, its power of two.
    trace::Text datatype, algorithm, protocol;

    auto operator<=>(const Kind&) const = default;
  };

  struct Times {
    void add(std::int64_t time_ns);

    int members = 0;
    std::int64_t fastest_ns = INT64_MAX;
    std::int64_t slowest_ns = 0;
    std::int64_t sum_ns = 0;
  };

  /// Of all samples of one kind.
  struct NicSums {
    NicBytes bytes;
    /// S x algo_factor, by rank and member.
    std::map<std::pair<int, int>, double> bus_bytes;
  };

  struct Sample {
    const Kind* kind = nullptr;
    NicSums* nics = nullptr;
    int members = 0;
    std::int64_t size = 0;
    std::uint64_t offered = 0;
    Times kernel{}, transfers{};
    Payload fabric_bytes{};
    std::uint64_t max_fabric_bytes = 0;
    int count = 1;  ///< Of AllToAlls in one launch. The sizes and times are of all together.
    /// It is the first of its sort, for which NCCL connects and CUDA loads a kernel.
    bool sets_up = false;
    bool has_only_its_call = false;
  };

  /// Launches in which a member sent every other one the same, and received as much.
  struct Exchanges {
    std::vector<Sample> samples;  ///< In each member's order.
    std::map<int, std::size_t> seen_by_member;
  };

  struct Communicator {
    std::string name;
    int ranks;
    std::size_t order;        ///< Of its first use.
    std::set<int> members{};  ///< Those whose traces are there.
    /// By kind, sequence number, and how often that number has come before.
    std::map<std::tuple<trace::Text, std::int64_t, int>, Sample> collectives{};
    std::vector<Sample> messages{};
    /// By the bytes that a member sent, and in how many messages to each peer.
    std::map<std::pair<std::int64_t, int>, Exchanges> exchanges{};
  };

  static std::vector<Part> parts_of(const trace::RankTrace& trace,
                                    std::span<const PortBytes> bytes);
  static void drop_unfinished(const trace::RankTrace& trace, std::vector<Part>& parts);
  static void share_launches(std::vector<Part>& parts);
  Sample& sample_of(const Part& part, int repeat);
  void add(int rank, const Part& part, trace::Text phase, int repeat);
  Sample as_alltoall(Sample sample, int ranks, int count);
  [[nodiscard]] CollectiveRow row_of(const Communicator& communicator,
                                     const std::vector<const Sample*>& samples,
                                     trace::Text timed_by, bool bytes_known) const;

  const Survey& survey_;
  trace::TextPool pool_;
  std::set<Kind> kinds_;
  std::map<const Kind*, NicSums> nics_;
  std::map<std::uint64_t, Communicator> communicators_;
};

}  // namespace fabscope
