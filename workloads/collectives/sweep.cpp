#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "workloads/collectives/matrix.h"
#include "workloads/core/collective.h"
#include "workloads/core/measurement.h"
#include "workloads/core/split.h"
#include "workloads/core/sweep_steps.h"
#include "workloads/core/workload.h"
#include "workloads/model/model_options.h"

namespace fabscope::option {

constexpr auto swept_datatype =
    datatype
        .meaning_here(
            "int8, uint8, int32, uint32, int64, uint64, half, float, double, bfloat16, f8e4m3, "
            "f8e5m2 or all. The last two types are not reduced")
        .by_default("float");
constexpr Option<Reduction> op{"op",
                               "The reduction: sum, prod, max, min, avg or all",
                               {.fallback = "sum", .short_flag = 'o'},
                               parse_reduction};

}  // namespace fabscope::option

namespace fabscope {
namespace {

/// One value, or with "all" every one up to `last`.
template <typename Enum>
std::vector<Enum> read_all(const Options& options, const Option<Enum>& option, Enum last) {
  const auto read = [&](const std::string& text) {
    if (text != "all") return std::vector{option.parse(text)};
    std::vector<Enum> all;
    for (int i = 0; i <= static_cast<int>(last); ++i) all.push_back(static_cast<Enum>(i));
    return all;
  };
  return options.get(option.name, read).value_or(std::vector{option.default_value()});
}

/// How many ranks the smallest and the largest group have.
std::pair<int, int> group_sizes(const std::vector<int>& colours) {
  std::map<int, int> sizes;
  for (const int colour : colours) ++sizes[colour];
  const auto [minimum, maximum] =
      std::ranges::minmax_element(sizes, {}, [](const auto& entry) { return entry.second; });
  return {minimum->second, maximum->second};
}

std::vector<int> members_like(int rank, const std::vector<int>& colours) {
  std::vector<int> members;
  for (int other = 0; other < std::ssize(colours); ++other) {
    if (colours[other] == colours[rank]) members.push_back(other);
  }
  return members;
}

class Sweep final : public Workload {
 public:
  explicit Sweep(const WorkloadInput& input)
      : workload_{input.workload},
        name_{input.name},
        kind_{find_collective(workload_)},
        repeats_{input.options},
        sizes_{read_size_sweep(input.options, option::size)},
        split_{Split::read(input.options)},
        root_{input.options[option::root.within(0, input.ranks - 1)]} {
    const Options& options = input.options;
    const bool reducing = kind_ && reduces(*kind_);
    repeats_.compute = options[option::compute];
    repeats_.graph_launches = options[option::cudagraph];
    datatypes_ =
        read_all(options, option::swept_datatype, reducing ? Datatype::bfloat16 : Datatype::f8e5m2);
    reductions_ = read_all(options, option::op, Reduction::avg);
    if (!reducing) reductions_.resize(1);
    if (reducing && !is_reducible(datatypes_.front())) {
      options.reject(option::datatype,
                     "8-bit floats are moved but not reduced. Use int8 for that size.");
    }
    // A group's size is known only once the ranks are placed.
    if (rounded(sizes_.back(), datatypes_.front(), split_ ? 1 : input.ranks).count == 0) {
      options.reject(options.has(option::size) ? option::size : option::maxbytes,
                     too_small(input.ranks));
    }
  }

  void require_placement(std::span<const int> hosts) const override {
    if (!split_) return;
    const auto [minimum, maximum] = group_sizes(split_->colours(hosts));
    if (split_->is_by_rail() && (minimum != maximum || maximum != std::ranges::max(hosts) + 1)) {
      throw InputError{"--split rail needs the same number of ranks on every host. Correct --np."};
    }
    if (root_ >= minimum) {
      throw InputError{fmt::format("--root lies outside the {}. Choose a lower one.",
                                   split_->is_by_rail() ? "rail" : "smallest group")};
    }
    if (rounded(sizes_.back(), datatypes_.front(), maximum).count == 0)
      throw InputError{too_small(maximum)};
  }

  Task run(Rank& rank) const override {
    Group group = rank.world();
    int largest = group.size;
    if (split_) {
      const std::vector<int> colours = split_->colours(rank.hosts());
      group =
          rank.group(split_->is_by_rail() ? "rail" : "split", members_like(group.index, colours));
      largest = group_sizes(colours).second;
    }
    const Stream stream = rank.stream("main");
    const Allocation input = rank.allocate(sizes_.back());
    const Allocation output = rank.allocate(sizes_.back());
    for (const SweepPoint& point : points(group.size, largest)) {
      const auto step = make_sweep_step(
          {rank, group, stream, input.buffer(), output.buffer(), repeats_.compute}, point);
      const std::string label = fmt::format("{} {}", name_, to_text(point.size));
      co_await measure(rank, stream, *step, repeats_, name_, label);
    }
  }

  [[nodiscard]] Bytes memory_per_rank() const override { return {2 * sizes_.back().count}; }

  /// The first host stands for all. That is not exact for the rows of a tree or a broadcast, so a
  /// plan takes it only for many ranks.
  [[nodiscard]] std::optional<Symmetry> symmetry(std::span<const int> hosts) const override {
    constexpr std::size_t max_followed = 4096;
    if (hosts.size() <= max_followed) return std::nullopt;
    const auto per_host = static_cast<int>(std::ranges::count(hosts, 0));
    const std::vector<int> colours =
        split_ ? split_->colours(hosts) : std::vector<int>(hosts.size());
    std::vector<int> stand_ins(hosts.size());
    for (int rank = 0; int& stand_in : stand_ins) stand_in = rank++ % per_host;
    const auto [smallest, largest] = group_sizes(colours);
    if (smallest != largest) return std::nullopt;
    return Symmetry{stand_ins, [colours](int rank, std::string_view /*group*/, int /*index*/) {
                      return members_like(rank, colours);
                    }};
  }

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
    const std::uint64_t minimum = size_of(datatypes_.front()) * (is_shared_out() ? ranks : 1);
    return fmt::format("{} of {} on {} ranks needs a size of at least {} bytes.", workload_,
                       name_of(datatypes_.front()), ranks, minimum);
  }

  /// Without sizes that round to nothing, or to the one before. All groups share the barriers, so
  /// the largest decides that for all.
  [[nodiscard]] std::vector<SweepPoint> points(int ranks, int largest) const {
    std::vector<SweepPoint> points;
    for (const Datatype datatype : datatypes_) {
      for (const Reduction reduction : reductions_) {
        std::uint64_t previous = 0;
        for (const Bytes wanted : sizes_) {
          const Bytes size = rounded(wanted, datatype, largest);
          if (std::exchange(previous, size.count) == size.count) continue;
          points.push_back({kind_, rounded(wanted, datatype, ranks), datatype, reduction, root_});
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
  std::optional<Split> split_;
  int root_;
  std::vector<Datatype> datatypes_;
  std::vector<Reduction> reductions_;
};

std::unique_ptr<Workload> make_alltoall(const WorkloadInput& input) {
  return input.options.has(option::matrix) ? make_matrix(input) : make<Sweep>(input);
}

}  // namespace

/// A collective, or `sendrecv` round a ring, over nccl-tests' sweep of sizes, types and reductions.
WorkloadSpecs sweep_workloads() {
  const OptionSpecs options = size_sweep_options(option::size) + Repeats::specs() +
                              OptionSpecs{option::swept_datatype, option::op,      option::root,
                                          option::cudagraph,      option::compute, option::split};
  return {{"allreduce", "AllReduce, as a ring or as NCCL chooses", options, make<Sweep>},
          {"allgather", "AllGather", options, make<Sweep>},
          {"reducescatter", "ReduceScatter", options, make<Sweep>},
          {"alltoall", "AllToAll, of equal shares or by a table of sizes",
           options + OptionSpecs{option::matrix, option::scale.needing("--matrix")}, make_alltoall},
          {"broadcast", "Broadcast from one rank", options, make<Sweep>},
          {"sendrecv", "Each rank sends to the next, and receives from the one before", options,
           make<Sweep>}};
}

}  // namespace fabscope
