#include "workloads/builtin/sweep.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "workloads/builtin/matrix.h"
#include "workloads/builtin/measurement.h"
#include "workloads/builtin/sweep_steps.h"
#include "workloads/collective.h"

namespace fabscope {
namespace {

constexpr Bytes default_size{32 << 20};

/// One value, or with "all" every one up to `last`.
template <typename Enum>
std::vector<Enum> read_all(const Options& options, const std::string& key, Enum fallback, Enum last,
                           Enum (*parse)(std::string_view)) {
  const auto read = [&](const std::string& text) {
    if (text != "all") return std::vector{parse(text)};
    std::vector<Enum> all;
    for (int i = 0; i <= static_cast<int>(last); ++i) all.push_back(static_cast<Enum>(i));
    return all;
  };
  return options.get(key, read).value_or(std::vector{fallback});
}

/// Each rank's place among those of its host.
std::vector<int> places_on_hosts(std::span<const int> hosts) {
  std::vector<int> seen_on_host(hosts.size());
  std::vector<int> places;
  places.reserve(hosts.size());
  for (const int host : hosts) places.push_back(seen_on_host[host]++);
  return places;
}

/// The ranks that have the same place on their hosts as this one.
Group rail_of(Rank& rank) {
  const std::vector<int> places = places_on_hosts(rank.hosts());
  std::vector<int> members;
  for (int other = 0; other < std::ssize(places); ++other) {
    if (places[other] == places[rank.world().index]) members.push_back(other);
  }
  return rank.group("rail", members);
}

class Sweep final : public Workload {
 public:
  Sweep(std::string workload, const WorkloadInput& input)
      : workload_{std::move(workload)},
        name_{input.name},
        kind_{find_collective(workload_)},
        repeats_{input.options},
        sizes_{read_size_sweep(input.options, default_size)},
        by_rail_{input.options.choice("split", {"rail", "none"}) == "rail"},
        root_{static_cast<int>(input.options.integer("root", 0, input.ranks - 1).value_or(0))} {
    const Options& options = input.options;
    const bool reducing = kind_ && reduces(*kind_);
    repeats_.compute = options.time("compute").value_or(Seconds{0});
    repeats_.graph_launches = options.integer("cudagraph", 0, 1'000'000).value_or(0);
    datatypes_ = read_all(options, "datatype", Datatype::float32,
                          reducing ? Datatype::bfloat16 : Datatype::f8e5m2, parse_datatype);
    reductions_ = read_all(options, "op", Reduction::sum, Reduction::avg, parse_reduction);
    if (!reducing) reductions_.resize(1);
    if (reducing && !is_reducible(datatypes_.front())) {
      options.reject("datatype", "8-bit floats are moved but not reduced. Use int8 for that size.");
    }
    // A rail's size is known only once the ranks are placed.
    if (rounded(sizes_.back(), datatypes_.front(), by_rail_ ? 1 : input.ranks).count == 0) {
      options.reject(options.has("size") ? "size" : "maxbytes", too_small(input.ranks));
    }
  }

  void require_placement(std::span<const int> hosts) const override {
    if (!by_rail_) return;
    const std::vector<int> places = places_on_hosts(hosts);
    const auto rail = static_cast<int>(std::ranges::count(places, 0));
    if (rail * (std::ranges::max(places) + 1) != std::ssize(places)) {
      throw InputError{"--split rail needs the same number of ranks on every host. Correct --np."};
    }
    if (root_ >= rail) throw InputError{"--root lies outside the rail. Choose a lower one."};
    if (rounded(sizes_.back(), datatypes_.front(), rail).count == 0)
      throw InputError{too_small(rail)};
  }

  Task run(Rank& rank) const override {
    const Group group = by_rail_ ? rail_of(rank) : rank.world();
    const Stream stream = rank.stream("main");
    const Allocation input = rank.allocate(sizes_.back());
    const Allocation output = rank.allocate(sizes_.back());
    for (const SweepPoint& point : points(group.size)) {
      const auto step = make_sweep_step(
          {rank, group, stream, input.buffer(), output.buffer(), repeats_.compute}, point);
      const std::string label = fmt::format("{} {}", name_, to_text(point.size));
      co_await measure(rank, stream, *step, repeats_, name_, label);
    }
  }

  [[nodiscard]] Bytes memory_per_rank() const override { return {2 * sizes_.back().count}; }

  [[nodiscard]] nlohmann::ordered_json describe() const override {
    return {{"phase", name_},
            {"workload", workload_},
            {"compute_s", repeats_.compute.count()},
            {"warmup_iterations", repeats_.warmups},
            {"graph_launches", repeats_.graph_launches}};
  }

 private:
  [[nodiscard]] bool is_shared_out() const { return kind_ && fabscope::is_shared_out(*kind_); }

  /// As nccl-tests rounds: to whole elements, and a rank's share to 16 bytes if it has that many.
  [[nodiscard]] Bytes rounded(Bytes size, Datatype datatype, int ranks) const {
    const std::uint64_t shares = is_shared_out() ? static_cast<std::uint64_t>(ranks) : 1;
    const std::uint64_t share = size.count / shares;
    const std::uint64_t unit = is_shared_out() && share >= 16 ? 16 : size_of(datatype);
    return {share / unit * unit * shares};
  }

  [[nodiscard]] std::string too_small(int ranks) const {
    const std::uint64_t least = size_of(datatypes_.front()) * (is_shared_out() ? ranks : 1);
    return fmt::format("{} of {} on {} ranks needs a size of at least {} bytes.", workload_,
                       name_of(datatypes_.front()), ranks, least);
  }

  /// Without sizes that round to nothing, or to the one before.
  [[nodiscard]] std::vector<SweepPoint> points(int ranks) const {
    std::vector<SweepPoint> points;
    for (const Datatype datatype : datatypes_) {
      for (const Reduction reduction : reductions_) {
        std::uint64_t previous = 0;
        for (const Bytes wanted : sizes_) {
          const Bytes size = rounded(wanted, datatype, ranks);
          if (std::exchange(previous, size.count) == size.count) continue;
          points.push_back({kind_, size, datatype, reduction, root_});
        }
      }
    }
    return points;
  }

  std::string workload_;
  std::string name_;
  std::optional<Collective> kind_;
  Repeats repeats_;
  std::vector<Bytes> sizes_;
  bool by_rail_;
  int root_;
  std::vector<Datatype> datatypes_;
  std::vector<Reduction> reductions_;
};

}  // namespace

std::unique_ptr<Workload> make_sweep(const std::string& workload, const WorkloadInput& input) {
  if (workload == "alltoall" && input.options.has("matrix")) return make_matrix(input);
  return std::make_unique<Sweep>(workload, input);
}

}  // namespace fabscope
