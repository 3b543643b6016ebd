#include "emulator/simulated/rank_files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>

#include "analysis/planned_trace.h"
#include "analysis/trace/trace_file.h"

namespace fabscope::simulated {
namespace {

using trace::unknown;

void add_totals(trace::RankTrace& trace, const std::vector<trace::TransferRow>& transfers) {
  std::map<std::tuple<int, std::int64_t, int>, trace::TotalRow> totals;
  for (const trace::TransferRow& row : transfers) {
    if (row.completed_ns == unknown) continue;
    const trace::TotalRow first{row.origin, row.operation, row.connection,  0, 0, row.posted_ns,
                                unknown,    row.ready_ns,  row.completed_ns};
    trace::TotalRow& total =
        totals.try_emplace({row.origin, row.operation, row.connection}, first).first->second;
    ++total.transfers;
    total.bytes += row.bytes;
    total.last_completed_ns = row.completed_ns;
  }
  for (const auto& entry : totals) trace.totals.push_back(entry.second);
}

std::vector<trace::HistogramRow> histograms_of(const std::vector<trace::TransferRow>& transfers) {
  std::map<std::pair<int, std::int64_t>, std::int64_t> buckets;
  for (const trace::TransferRow& row : transfers) {
    if (row.completed_ns == unknown) continue;
    const auto time_ns =
        static_cast<std::uint64_t>(std::max<std::int64_t>(row.completed_ns - row.posted_ns, 0));
    ++buckets[{row.connection, std::int64_t{1} << std::bit_width(time_ns)}];
  }
  std::vector<trace::HistogramRow> rows;
  rows.reserve(buckets.size());
  for (const auto& [key, count] : buckets) rows.push_back({key.first, key.second, count});
  return rows;
}

class TraceMaker {
 public:
  TraceMaker(const RankPlan& plan, const DescribedJob& described, const Faults& faults)
      : plan_{plan},
        described_{described},
        scenario_{*described.scenario},
        faults_{faults},
        host_{described.job->cluster.hosts()[plan.rank]},
        trace_{trace_of(plan)} {
    // Two hosts' clocks can be off in opposite directions.
    const std::int64_t bound_ns = host_ == 0 ? 0 : to_ns(scenario_.queueing.clock_error) / 2;
    Random random{static_cast<std::int64_t>(scenario_.seed), 2, host_};
    offset_ns_ = origin_ns + static_cast<std::int64_t>(random.below(2 * bound_ns + 1)) - bound_ns;
    trace_.clock = {{0, 0, bound_ns}, {INT64_MAX / 4, 0, bound_ns}};
  }

  trace::RankTrace take(const PacketCarrier& carrier, const std::string& workloads) && {
    for (std::size_t i = 0; i < plan_.operations.size(); ++i) {
      if (const auto algorithm = plan_.operations[i].algorithm)
        trace_.operations[i].algorithm = name_of(*algorithm);
    }
    trace::time_phases(trace_);
    describe(workloads);
    auto [transfers, shares] = carrier.connections.describe(plan_.rank, trace_);
    carrier.counters.describe(plan_.rank, trace_);
    for (trace::TransferRow& row : transfers) {
      if (row.origin == plan_.rank) row.phase = trace_.operations[row.operation].phase;
      for (std::int64_t* time :
           {&row.ready_ns, &row.posted_ns, &row.completed_ns, &row.nic_completed_ns})
        *time = on_own_clock(*time);
    }
    name_phases(shares, transfers);
    std::ranges::stable_sort(transfers, {}, [](const auto& row) {
      return static_cast<std::uint64_t>(row.completed_ns);
    });
    trace::move_times(trace_, [&](std::int64_t time_ns) { return on_own_clock(time_ns); });
    add_totals(trace_, transfers);
    trace_.attributes["timestamp_source"] = trace::StampSources{}.add(trace_.connections).name();
    trace_.read_transfers = [transfers = std::move(transfers), shares = std::move(shares)](
                                const auto& on_transfer, const auto& on_share) {
      std::ranges::for_each(transfers, on_transfer);
      std::ranges::for_each(shares, on_share);
    };
    return std::move(trace_);
  }

 private:
  [[nodiscard]] std::int64_t on_own_clock(std::int64_t time_ns) const {
    if (time_ns == unknown) return unknown;
    return std::max<std::int64_t>(0, time_ns + offset_ns_ + faults_.skew_ns(plan_.rank, time_ns));
  }

  /// A relayed transfer's operation is another rank's, and has no phase here.
  void name_phases(std::vector<trace::ShareRow>& shares,
                   const std::vector<trace::TransferRow>& transfers) const {
    std::vector<bool> is_own(trace_.connections.size());
    for (const trace::TransferRow& row : transfers)
      is_own[row.connection] = row.origin == plan_.rank;
    for (trace::ShareRow& row : shares) {
      if (is_own[row.connection]) row.phase = trace_.operations[row.operation].phase;
      row.completed_ns = on_own_clock(row.completed_ns);
      row.nic_completed_ns = on_own_clock(row.nic_completed_ns);
    }
  }

  void describe(const std::string& workloads) {
    const Cluster& cluster = described_.job->cluster;
    trace_.devices = {
        {.name = trace_.pool(fmt::format("rail{}", cluster.rail_of(plan_.rank))),
         .pci_path = "simulated",
         .port = 1,
         .mtu = static_cast<int>(scenario_.packets.payload_bytes),
         .line_rate_bits_per_s = std::llround(scenario_.topology.line_rate->bits_per_s),
         .model = "simulated",
         .link = scenario_.queueing.is_infiniband ? "InfiniBand" : "RoCE v2",
         .clock_error_ns = 0,
         .counter_refresh_ns = 0}};
    trace_.attributes = {
        {"fabscope_version", FABSCOPE_VERSION},
        {"run", fmt::format("simulated-{:08x}",
                            mix(std::hash<std::string>{}(workloads) + scenario_.seed) >> 32)},
        {"format_version", std::int64_t{trace::format_version}},
        {"rank", std::int64_t{plan_.rank}},
        {"ranks", std::int64_t{cluster.ranks()}},
        {"host", fmt::format("host{}", host_)},
        {"complete", std::int64_t{plan_.has_ended}},
        {"workloads", workloads},
        {"backend", "simulated"},
        {"simulated_fabric", fmt::to_string(fmt::join(scenario_.keys, " "))},
        {"line_rate_bits_per_s", scenario_.topology.line_rate->bits_per_s},
        {"line_rate_source", "flag"},
        {"library", "fabscope simulator"},
        {"library_version", FABSCOPE_VERSION},
        {"transport", "verbs"},
        {"gpu", std::string{described_.gpu->name}},
        {"nvlink_rate_bits_per_s", cluster.hardware.nvlink_rate->bits_per_s},
        {"clock_zero_unix_ns", clock_zero_unix_ns},
        {"started_unix_ns", clock_zero_unix_ns + origin_ns}};
  }

  const RankPlan& plan_;
  const DescribedJob& described_;
  const Scenario& scenario_;
  const Faults& faults_;
  int host_;
  std::int64_t offset_ns_;
  trace::RankTrace trace_;
};

}  // namespace

TraceSource traces_of(std::span<const RankPlan> plans, const DescribedJob& described,
                      const PacketCarrier& carrier, const Faults& faults) {
  TraceSource source;
  for (const RankPlan& plan : plans) source.ranks.push_back(plan.rank);
  source.load = [&, plans, workloads = described.job->describe()](int rank,
                                                                  bool /*with_operations*/) {
    return TraceMaker{plans[rank], described, faults}.take(carrier, workloads);
  };
  return source;
}

void write_trace(trace::RankTrace trace, const std::filesystem::path& path) {
  std::vector<trace::TransferRow> transfers;
  std::vector<trace::ShareRow> shares;
  trace.read_transfers([&](const auto& row) { transfers.push_back(row); },
                       [&](const auto& row) { shares.push_back(row); });
  const std::filesystem::path partial = path.parent_path() / "sealing.h5";
  {
    trace::Hdf5File file = trace::Hdf5File::create(partial);
    file.append(transfers);
    file.append(shares);
    file.append(trace.totals);
    file.append(histograms_of(transfers));
    trace::finish_file(file, trace);
  }
  std::filesystem::rename(partial, path);
}

}  // namespace fabscope::simulated
