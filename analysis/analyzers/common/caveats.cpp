#include "analysis/analyzers/common/caveats.h"

#include <fmt/format.h>

#include <algorithm>

namespace fabscope {
namespace {

bool any_row(const Report& report, auto&& holds) {
  return std::ranges::any_of(report.collectives, holds);
}

void add_warnings(Report& report, const Survey& survey) {
  auto& warnings = report.warnings;
  if (report.has_no_fabric_bytes()) {
    warnings.insert(warnings.begin(),
                    "No bytes crossed the fabric, so these figures say nothing about it. A group "
                    "must have ranks on more than one host.");
  }
  if (report.setup.is_simulated())
    warnings.insert(warnings.begin(), "SIMULATED: every time and counter here is a model's.");
  if (report.wrong() > 0) {
    warnings.push_back(
        fmt::format("WRONG DATA: {} elements differ from what was sent.", report.wrong()));
  }
  if (report.lost_records > 0) {
    warnings.push_back(fmt::format(
        "{} records were lost to a slow or full disk, so S_fabric is unknown. Put --out on a "
        "faster disk, or raise FABSCOPE_RING_RECORDS.",
        report.lost_records));
  }
  if (survey.unattributed_bytes > 0) {
    warnings.push_back(fmt::format(
        "{} of the {} bytes sent belong to no known operation, so S_fabric is unknown. That takes "
        "NCCL 2.27 or later, or 2.28 for grouped sends, with fabscope as NCCL_PROFILER_PLUGIN.",
        survey.unattributed_bytes, survey.recorded_bytes));
  }
  if (report.coverage.is_from_windows) return;
  if (report.collectives.empty() && !report.complete) {
    warnings.emplace_back("No measured iteration finished on every rank, so there is no table.");
  } else if (report.collectives.empty() && report.job.compute > Seconds{0}) {
    warnings.emplace_back("The job only computes, so there is no table. Give it more ranks.");
  } else if (report.collectives.empty() && survey.recorded_bytes == 0) {
    warnings.emplace_back("No operation was recorded in this time, so there is no table.");
  } else if (report.collectives.empty()) {
    warnings.push_back(
        fmt::format("The traces hold {} bytes of sends but no operation, so there is no table. "
                    "Read them with h5py or h5dump.",
                    survey.recorded_bytes));
  }
}

void add_rate_notes(Report& report, const Network& network) {
  auto& notes = report.notes;
  if (network.is_loopback() ||
      (report.run.is_measured() && network.hosts() == 1 && report.setup.line_rate_source != "lab" &&
       report.setup.transport != "verbs" && report.setup.transport != "tcp" &&
       !report.setup.nics.empty())) {
    notes.emplace_back(
        network.is_loopback()
            ? "The traffic stayed inside one host, so this measures the host and no wire."
            : "All ranks were on one host, so their traffic may have crossed no wire.");
  }
  const auto rates = network.line_rates();
  if (!rates) {
    if (!report.open_loops().empty()) return;  // It would have no Roofline anyway.
    notes.push_back(
        fmt::format("The line rate is unknown, so there is no Roofline. Give --line-rate{}.",
                    network.is_loopback() ? ", or run with --lab 1G for a true one on this host"
                                          : ", like 400G"));
  } else if (rates->second.bits_per_s > rates->first.bits_per_s * 1.001) {
    notes.push_back(fmt::format(
        "The ranks' line rates differ, from {} to {}. The Roofline takes the lowest; check for a "
        "link that came up slow.",
        to_text(rates->first), to_text(rates->second)));
  }
}

/// Why a figure can beat the line rate, or the Roofline.
void add_limit_notes(Report& report, const Circumstances& circumstances) {
  auto& notes = report.notes;
  const Setup& setup = report.setup;
  const auto burst_share = [&](const CollectiveRow& row) {
    if (!setup.lab_burst || !row.busiest_nic_time) return 0.0;
    return (*setup.lab_burst / *setup.line_rate) / *row.busiest_nic_time;
  };
  const auto burst_matters = [&](const CollectiveRow& row) {
    return row.line_rate_fraction() > 1.0 || burst_share(row) > 0.01;
  };
  const auto beats_the_link = [&](const CollectiveRow& row) {
    return row.line_rate_fraction().value_or(0) * (1 - burst_share(row)) > 1;
  };
  const auto only_average_beats_it = [](const CollectiveRow& row) {
    return row.average_time && row.average_time < row.busiest_nic_time &&
           row.line_rate_fraction() <= 1.0;
  };
  const bool off_fabric = any_row(report, &CollectiveRow::bypasses_fabric);
  if (any_row(report, beats_the_link)) {
    notes.emplace_back(
        "A NIC carried more than its line rate, so that rate is not the true limit of this path.");
  }
  if (setup.lab_burst && any_row(report, burst_matters)) {
    notes.push_back(fmt::format(
        "The lab's shaper lets a burst of {} through an idle link at once. That much of an "
        "iteration's bytes can go free, so small sizes can read above the line rate.",
        to_text(*setup.lab_burst)));
  }
  if (setup.transport == "tcp" && any_row(report, only_average_beats_it)) {
    notes.emplace_back(
        "A TCP send ends once the kernel has its data, so nccl-tests' average over ranks can read "
        "high. Go by the slowest rank.");
  }
  if (off_fabric && !report.coverage.is_from_windows) {
    notes.emplace_back(
        "The Roofline assumes that every byte crosses the fabric, but fewer did (NVLink, shared "
        "memory, in-network reduction). So BusBW and the JCT ratio flatter the fabric: judge it by "
        "the busiest NIC's share of line rate, and by JCT over the fabric bound.");
  }
  if (circumstances.has_overlap && report.job.roofline) {
    notes.emplace_back(
        "Compute overlaps communication and the Roofline is serial, so the ratio can be below 1; "
        "the fabric bound allows for it. An overlapped row's time includes waiting for compute.");
  }
}

void add_fallback_notes(Report& report, const SetupSums& sums) {
  const Setup& setup = report.setup;
  const auto note = [&](const char* attribute, const std::string& lead, const char* end = "") {
    if (const std::string why = sums.reason(attribute); !why.empty()) {
      report.notes.push_back(lead + why + end);
    }
  };
  note("backend_fallback", "Ran on host memory, without NCCL: ");
  if (setup.transport != "native") {
    note("transport_fallback", "Ran over TCP, not verbs: ");
  } else if (const std::string why = sums.reason("transport_fallback"); !why.empty()) {
    report.warnings.push_back("Ran on NCCL's own transport: " + why);
  }
  note("timestamp_fallback", setup.timestamp_source == "mixed"
                                 ? "Some completions were timed in software, not by the NIC: "
                                 : "Completions were timed in software, not by the NIC: ");
  note("clock_fallback", "Did not align the clocks by PTP: ");
  note("nic_clock_fallback", "Aligned the clocks in software, not by the NICs' timestamps: ");
  note("ignored_settings", "The verbs transport has no use for ", ".");
  if (setup.backend == "nccl" && setup.gpudirect.empty() && !setup.nics.empty() &&
      setup.transport != "native" && setup.connections > 0) {
    report.notes.emplace_back("NCCL staged the data in host memory: GPUDirect RDMA was not used.");
  } else if (!setup.gpudirect.empty() && setup.gpu_memory_connections < setup.connections) {
    report.notes.push_back(fmt::format(
        "{} of {} connections carried only host memory. NCCL stages data there for a NIC that is "
        "far from its GPU, and sends its LL protocol from there.",
        setup.connections - setup.gpu_memory_connections, setup.connections));
  }
  const auto is_underused = [&](const Nic& nic) { return nic.bonded_ports > setup.queue_pairs; };
  if (setup.queue_pairs && std::ranges::any_of(setup.nics, is_underused)) {
    report.notes.emplace_back(
        "A queue pair uses one port of a bond, and a connection had fewer than the bond has ports. "
        "Raise NCCL_IB_QPS_PER_CONNECTION to reach its line rate.");
  }
}

/// What the ports sent beyond the recorded transfers and their headers, if that is much.
std::optional<Bytes> unrecorded_on_ports(const Report& report, const Survey& survey) {
  std::uint64_t sent = 0;
  for (const PortHealth& port : report.ports) {
    if (port.phase.empty()) sent += port.count("rdma_tx_bytes").value_or(0);
  }
  const auto recorded = static_cast<std::uint64_t>(survey.recorded_bytes);
  const bool has_all = report.complete && report.sample == 1 && !survey.lacks_transfers;
  if (!has_all || sent < recorded + recorded / 4 + (64 << 20)) return std::nullopt;
  return Bytes{sent - recorded};
}

/// What the trace does not show.
void add_coverage_notes(Report& report, const Circumstances& circumstances) {
  auto& notes = report.notes;
  const Survey& survey = circumstances.survey;
  if (const std::string names = circumstances.setup.reason("unseen"); !names.empty()) {
    report.warnings.push_back(
        fmt::format("The job loaded {}, whose traffic bypasses NCCL and is unseen here.", names));
  }
  if (circumstances.first_rank.attributes.contains("graphs")) {
    report.warnings.emplace_back(
        "The job captured CUDA graphs, and each of its communicators is within a host. To cost it "
        "nothing, their replays are left out and later calls are not timed on the GPU. "
        "FABSCOPE_KERNEL_TIMES=1 records all.");
  }
  if (!survey.unreported.empty()) {
    report.warnings.push_back(fmt::format(
        "Some rows ({}) have no time and no S_fabric, and leave out replays from a CUDA graph. "
        "NCCL "
        "reports only the call of a collective on symmetric memory or the copy engines, and of a "
        "broadcast under NCCL_ALLGATHERV_ENABLE=1.",
        survey.unreported));
  }
  if (const auto bytes = unrecorded_on_ports(report, survey)) {
    notes.push_back(fmt::format(
        "The ports sent {} more by RDMA than was recorded. That is unseen here: GPU-initiated "
        "networking, NVSHMEM, CollNet, storage or another job.",
        to_text(*bytes)));
  }
  if (report.sample > 1) {
    notes.push_back(fmt::format("One operation in {} was recorded, so counts are of that sample.",
                                report.sample));
  }
  if (survey.lacks_transfers)
    notes.emplace_back(
        "Transfers were not recorded, so S_fabric is unknown, as is any time that NCCL's kernels "
        "did not give.");
  if (report.setup.transport == "native" && !survey.lacks_transfers) {
    const bool was_chosen = circumstances.setup.reason("transport_fallback").empty();
    notes.push_back(fmt::format(
        "NCCL's own transport carried the data, so transfers are as its proxy reports them, "
        "without their NIC{}.{}",
        survey.may_lack_messages ? ", and in this release without some sends and receives" : "",
        was_chosen ? " For the NIC's own timestamps use --transport verbs." : ""));
  }
  if (any_row(report, [](const CollectiveRow& row) { return row.timed_by == "transfers"; })) {
    notes.emplace_back(
        "Rows timed by transfers run from the first send to the last completion, and leave out "
        "what NVLink adds at either end. NCCL gave no kernel times for them, or wrong ones, as it "
        "does before 2.32 once a rank has sent to itself or mixed direct calls with a graph's "
        "replays.");
  }
}

void add_method_notes(Report& report, const trace::RankTrace& first) {
  auto& notes = report.notes;
  const Setup& setup = report.setup;
  if (setup.tcp_congestion.starts_with("bbr")) {
    notes.emplace_back(
        "TCP used BBR, which paces below the link's rate. For CUBIC, run as root or add it to "
        "net.ipv4.tcp_allowed_congestion_control.");
  }
  if (any_row(report, &CollectiveRow::has_padding)) {
    notes.emplace_back(
        "In some rows under NCCL's LL or LL128 protocol S_fabric includes padding, since the bytes "
        "fit neither a ring nor a tree.");
  }
  if (const auto launched = first.integer("ranks"); launched > 1 && setup.ranks > launched) {
    report.warnings.push_back(fmt::format(
        "The folder holds {} processes, but their launcher started {}. If two jobs wrote to it, "
        "give each a FABSCOPE_OUT of its own.",
        setup.ranks, launched));
  }
  if (first.integer("ranks_on_host") > first.integer("cpus_for_job")) {
    notes.push_back(fmt::format("{} ranks shared {} CPUs, so times include waiting for one.",
                                first.integer("ranks_on_host"), first.integer("cpus_for_job")));
  }
  if (report.capped_transfers > 0 && !report.coverage.is_from_windows) {
    notes.push_back(fmt::format(
        "The traces keep only the newest single transfers; {} older ones are in the totals alone. "
        "One-way times and arrival rates cover the newest; the rest is exact. "
        "FABSCOPE_MAX_TRANSFERS sets the cap{}.",
        report.capped_transfers, report.run.is_traced() ? ", and `trace --keep`" : ""));
  }
}

}  // namespace

void add_caveats(Report& report, const Circumstances& circumstances) {
  add_warnings(report, circumstances.survey);
  add_rate_notes(report, circumstances.survey.network);
  add_limit_notes(report, circumstances);
  add_fallback_notes(report, circumstances.setup);
  add_coverage_notes(report, circumstances);
  add_method_notes(report, circumstances.first_rank);
  // The kernel counts it in hundredths of a second.
  if (const auto stolen = report.setup.stolen;
      report.job.jct && stolen > std::max(Seconds{0.02}, 0.02 * *report.job.jct)) {
    report.notes.push_back(
        fmt::format("A hypervisor stopped a CPU for {} in all, so the times include stalls that "
                    "are not the fabric's.",
                    to_text(*stolen)));
  }
}

std::optional<std::string> unmet_requirement(const trace::RankTrace& trace) {
  if (trace.text("require").find("gpudirect") == std::string::npos) return std::nullopt;
  for (const trace::ConnectionRow& connection : trace.connections) {
    if (connection.bytes <= 0 || !connection.gpu_memory.empty()) continue;
    return fmt::format(
        "gpudirect is required, but NCCL staged rank {}'s data {} rank {} in host memory. It does "
        "so where the NIC is far from the GPU; see `fabscope doctor` and NCCL_NET_GDR_LEVEL.",
        trace.integer("rank"), connection.direction == trace::sending ? "for" : "from",
        connection.peer);
  }
  return std::nullopt;
}

}  // namespace fabscope
