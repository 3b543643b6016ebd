#include "launch/lab/experiment.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/analyze.h"
#include "workloads/input/text.h"

namespace fabscope::lab {
namespace {

using Kind = Fault::Kind;

bool has(const std::vector<Fault>& faults, Kind kind) {
  return std::ranges::count(faults, kind, &Fault::kind) > 0;
}

bool stops_the_job(const Fault& fault) {
  const bool stops_traffic = fault.kind == Kind::hang || fault.kind == Kind::link_down ||
                             (fault.kind == Kind::loss && fault.percent == 100);
  return stops_traffic && !fault.until;
}

}  // namespace

std::optional<Design> Design::read(const Options& flags, const std::vector<std::string>& specs,
                                   int ranks) {
  const auto rate = flags.get("lab", parse_rate);
  const auto shape = flags.text("leaf-spine");
  if (!rate) {
    for (const char* key : {"leaf-spine", "ranks-per-host", "idle-hosts"}) {
      if (flags.has(key)) flags.reject(key, "this works only in the lab. Add --lab 1G.");
    }
    if (!specs.empty()) flags.reject("fault", "this works only in the lab. Add --lab 1G.");
    return std::nullopt;
  }
  const auto rails =
      static_cast<int>(flags.integer("ranks-per-host", 1, Lab::max_rails).value_or(1));
  if (ranks % rails != 0) {
    flags.reject("ranks-per-host",
                 fmt::format("{} ranks do not fill hosts of {}. Make --np a multiple of that.",
                             ranks, rails));
  }
  const std::vector<std::string> listed = split(flags.text("idle-hosts").value_or(""));
  const std::set<std::string> idle{listed.begin(), listed.end()};
  const int job_ranks = std::exchange(ranks, ranks + rails * static_cast<int>(idle.size()));
  Design design{ranks, rails, *rate, std::nullopt, specs, {}, {}};
  for (int rank = 0; rank < ranks; ++rank) {
    if (!idle.contains(fmt::format("host{}", rank / rails))) design.job_ranks.push_back(rank);
  }
  if (std::ssize(design.job_ranks) != job_ranks || ranks > Lab::max_ranks)
    flags.reject("idle-hosts", fmt::format("name hosts from host0 to host{}, for {} ranks at most.",
                                           ranks / rails - 1, Lab::max_ranks));
  if (shape) design.shape = LeafSpine::parse(*shape, ranks, rails);
  design.faults.reserve(specs.size());
  for (const std::string& spec : specs) {
    require_place(design.faults.emplace_back(parse_fault(spec, ranks)), spec, *rate, design.shape);
    if (const Fault& fault = design.faults.back(); fault.kind == Kind::swap) {
      const int one = design.shape->plug_of(*fault.rank),
                other = design.shape->plug_of(*fault.other_rank);
      design.shape->swapped[*fault.rank] = other;
      design.shape->swapped[*fault.other_rank] = one;
    }
  }
  return design;
}

Options Design::complete(const Options& job) const {
  Options needed;
  if (std::ranges::any_of(faults, stops_the_job) && !job.has("timeout")) {
    needed.set("timeout", "10", "--fault");
  }
  if (has(faults, Kind::slow_receiver)) {
    const auto backend = job.text("backend");
    if (backend == "nccl") {
      job.reject("backend", "only the host backend can be a slow receiver. Give --backend host.");
    }
    if (backend.value_or("auto") == "auto") needed.set("backend", "host", "--fault");
  }
  return needed.over(job);
}

Experiment::Experiment(Design design)
    : design_{std::move(design)},
      lab_{design_.ranks, design_.rate, design_.shape, has(design_.faults, Kind::loss),
           design_.ranks_per_host},
      injector_{lab_, design_.faults},
      telemetry_{lab_} {
  // As a site whose rails are not joined must tell NCCL.
  if (!design_.shape && design_.ranks_per_host > 1) ::setenv("NCCL_CROSS_NIC", "0", 0);
}

Command Experiment::arguments() const {
  Command words{fmt::format("--lab-namespaces={}", fmt::join(lab_.namespaces(), ",")),
                fmt::format("--lab-burst={}", Lab::burst.count)};
  if (design_.has_idle_hosts())
    words.push_back(fmt::format("--lab-ranks={}", fmt::join(design_.job_ranks, ",")));
  for (const std::string& spec : design_.specs) words.push_back("--lab-fault=" + spec);
  if (const std::string pipe = injector_.start_pipe(); !pipe.empty()) {
    words.push_back("--lab-start=" + pipe);
  }
  return words;
}

void Experiment::finish(const std::filesystem::path& out) {
  injector_.finish();
  // The switches' files go by the lab's ranks, which are then not the job's.
  if (design_.has_idle_hosts()) return;
  telemetry_.finish(out / FabricFacts::counters_file);
  if (design_.shape) describe_fabric(lab_, out);
  if (design_.ranks_per_host == 1) return;
  const Bytes strayed = lab_.management_bytes();
  if (strayed.count == 0)
    return fmt::print(stderr, "fabscope: the management ports stayed idle.\n");
  throw std::runtime_error{fmt::format(
      "{} left by the management ports, so this run did not measure the rails alone. Keep the "
      "transport to the interfaces that NCCL_SOCKET_IFNAME names.",
      to_text(strayed))};
}

std::vector<std::string> Experiment::idle_faults() const {
  std::vector<std::string> idle;
  for (std::size_t i = 0; i < design_.faults.size(); ++i) {
    const Fault& fault = design_.faults[i];
    if (stops_the_job(fault) || (fault.from && !injector_.has_reached(*fault.from))) {
      idle.push_back(design_.specs[i]);
    }
  }
  return idle;
}

}  // namespace fabscope::lab
