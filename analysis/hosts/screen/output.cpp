#include "analysis/hosts/screen/output.h"

#include <array>

#include "analysis/render/format.h"
#include "analysis/render/json_values.h"
#include "analysis/render/table.h"
#include "workloads/input/json_text.h"

namespace fabscope::screen {
namespace {

struct LayerWords {
  const char* key;
  const char* name;
  const char* runs;
  const char* suspects;
};

const LayerWords& words_for(Layer layer) {
  static constexpr std::array<LayerWords, 4> all{
      {{"job", "", "", ""},
       {"host_memory", "host memory", "the transport alone on host memory, with no GPU and no NCCL",
        "the cable, the port, the NIC or its PCIe slot"},
       {"gpu_memory", "GPU memory",
        "the transport alone on GPU memory, with GPUDirect RDMA and no NCCL",
        "GPUDirect, PCIe ACS, or the path from the GPU to the NIC"},
       {"nccl", "NCCL", "NCCL's AllReduce over the transport that NCCL picks by itself",
        "NCCL's settings, or its net plugin"}}};
  return all.at(static_cast<std::size_t>(layer));
}

std::string name_of(Outcome outcome) {
  constexpr std::array names{"passed", "slow",   "fell_back", "wrong_data",
                             "hung",   "failed", "cannot_run"};
  return names.at(static_cast<std::size_t>(outcome));
}

std::string name_of(const Verdict& verdict, const Screening& screening) {
  if (verdict.health == Health::bad) return name_of(screening.trials[*verdict.trial].outcome);
  return verdict.health == Health::healthy       ? "healthy"
         : verdict.health == Health::unreachable ? "unreachable"
                                                 : "undecided";
}

std::string spaced(std::string key) {
  std::ranges::replace(key, '_', ' ');
  return key;
}

std::string rate_of(const Trial& trial) {
  return trial.summary ? to_text(trial.summary->rate) : absent;
}

/// Of a host that the trial found slow.
std::string slow_port_of(int host, const Trial& trial) {
  if (trial.outcome != Outcome::slow) return "";
  return trial.summary->slowest_ports[host == trial.pair.first ? 0 : 1];
}

std::string result_of(const Trial& trial) {
  if (!trial.summary) return spaced(name_of(trial.outcome)) + ": " + printable(trial.reason);
  const PairSummary& summary = *trial.summary;
  const bool is_staged =
      summary.backend == "nccl" && summary.transport != "native" && !summary.uses_gpudirect;
  return fmt::format("{} on the {} backend, over {}{}", rate_of(trial), summary.backend,
                     summary.transport,
                     is_staged                ? ", without GPUDirect"
                     : summary.uses_gpudirect ? ", with GPUDirect"
                                              : "");
}

std::int64_t count_healthy(const Screening& screening) {
  return std::ranges::count(screening.verdicts, Health::healthy, &Verdict::health);
}

/// What a reader must know before trusting the list.
std::vector<std::string> notes_on(const Screening& screening, const Site& site,
                                  const Standard& standard) {
  std::vector<std::string> notes;
  if (site.is_local) {
    notes.emplace_back(!site.in_lab
                           ? "No hosts were given, so these are ranks on this machine's loopback. "
                             "Give --hostfile, or --lab."
                           : "These hosts are the lab's, so their names are of no use to mpirun.");
  }
  const auto is_healthy = [&](int host) {
    return screening.verdicts[host].health == Health::healthy;
  };
  double port_rate = 0;
  for (const Trial& trial : screening.trials) {
    if (trial.summary) port_rate = std::max(port_rate, trial.summary->line_rate_bits_per_s);
    if (trial.outcome == Outcome::passed || !is_healthy(trial.pair.first) ||
        !is_healthy(trial.pair.second)) {
      continue;
    }
    notes.push_back(fmt::format(
        "{} each passed with another host, but not together: {} ({}). Suspect the path between "
        "them, other traffic on it, or a fault that comes and goes.",
        names_of(trial.pair, site), result_of(trial), trial.log));
  }
  notes.emplace_back(
      "These pairs cross few of the links between switches, or none. `fabscope accept` tests all.");
  if (count_healthy(screening) == 0) {
    notes.emplace_back("No pair passed, so no host can be told from its partner.");
  } else if (!standard.line_rate) {
    const double best = screening.reference->bits_per_s;
    notes.push_back(fmt::format(
        "Pairs were held against the best one, so what slows them all goes unseen.{} Give "
        "--line-rate to hold them against that.",
        best < standard.share * port_rate
            ? fmt::format(" The best has only {} of its port's {}.", percent(best / port_rate),
                          to_text(BitRate{port_rate}))
            : ""));
  }
  return notes;
}

std::string hosts_text(const Screening& screening, const Site& site) {
  Table table{3};
  table.add_row({"host", "verdict", "beside", "slowest rail", "of reference"});
  std::string reasons;
  for (int host = 0; host < std::ssize(site.hosts); ++host) {
    const Verdict& verdict = screening.verdicts[host];
    const std::string& name = site.hosts[host].name;
    if (!verdict.trial) {
      table.add_row({name, name_of(verdict, screening), absent, absent, absent});
      if (!verdict.reason.empty())
        reasons += wrapped("  ", name + ": " + printable(verdict.reason));
      continue;
    }
    const Trial& trial = screening.trials[*verdict.trial];
    table.add_row({name, spaced(name_of(verdict, screening)),
                   site.hosts[trial.pair.other_than(host)].name, rate_of(trial),
                   trial.summary
                       ? percent(trial.summary->rate.bits_per_s / screening.reference->bits_per_s)
                       : absent});
    if (const std::string port = slow_port_of(host, trial); !port.empty())
      reasons += wrapped("  ", fmt::format("{}: its slowest port is {}.", name, printable(port)));
    if (trial.outcome == Outcome::passed || trial.outcome == Outcome::slow) continue;
    reasons += wrapped("  ", fmt::format("{}: {} ({})", name, result_of(trial), trial.log));
  }
  return table.render() + (reasons.empty() ? "" : "\n" + reasons);
}

std::string descent_text(const Descent& descent, const Screening& screening, const Site& site) {
  Table table{2};
  table.add_row({"layer", "result", "slowest rail", "a healthy pair's"});
  std::string legend;
  for (std::size_t i = 0; i < descent.layers.size(); ++i) {
    const Trial& trial = descent.layers[i];
    const LayerWords& words = words_for(trial.layer);
    table.add_row(
        {words.name, spaced(name_of(trial.outcome)), rate_of(trial),
         screening.healthy_layers.empty() ? absent : rate_of(screening.healthy_layers[i])});
    legend +=
        wrapped("  ", fmt::format("{} is {}. Here: {}", words.name, words.runs, result_of(trial)));
  }
  const std::string conclusion =
      descent.losing
          ? fmt::format("the loss first shows on {}. Suspect {}.", words_for(*descent.losing).name,
                        words_for(*descent.losing).suspects)
          : "no layer that ran was slow this time.";
  return "\n" + wrapped("", names_of(descent.pair, site) + ": " + conclusion) + table.render() +
         legend;
}

Json trial_json(const Trial& trial, const Site& site) {
  const auto& summary = trial.summary;
  return {{"hosts",
           Json::array({site.hosts[trial.pair.first].name, site.hosts[trial.pair.second].name})},
          {"layer", words_for(trial.layer).key},
          {"outcome", name_of(trial.outcome)},
          {"rate_bits_per_s", summary ? json(summary->rate) : Json{}},
          {"backend", summary ? json(summary->backend) : Json{}},
          {"transport", summary ? json(summary->transport) : Json{}},
          {"gpudirect",
           summary && summary->transport != "native" ? Json(summary->uses_gpudirect) : Json{}},
          {"reason", json(trial.reason)},
          {"log", trial.log}};
}

Json trials_json(const std::vector<Trial>& trials, const Site& site) {
  Json all = Json::array();
  for (const Trial& trial : trials) all.push_back(trial_json(trial, site));
  return all;
}

}  // namespace

std::string names_of(Pair pair, const Site& site) {
  return site.hosts[pair.first].name + " and " + site.hosts[pair.second].name;
}

std::string progress_line(const Trial& trial, const Site& site) {
  return fmt::format("{}{}{}: {}", names_of(trial.pair, site),
                     trial.layer == Layer::job ? "" : ", ", words_for(trial.layer).name,
                     result_of(trial));
}

std::string text_report(const Screening& screening, const Site& site, const Standard& standard) {
  std::string text =
      fmt::format("{} of {} hosts are healthy, and are listed in {}\n", count_healthy(screening),
                  site.hosts.size(), printable((site.out / healthy_file).string()));
  if (screening.reference) {
    text += wrapped(
        "", fmt::format("A pair sends both ways at once, with {} on each host. It must reach "
                        "{} of the reference, which is the {}: {}.",
                        counted(site.ranks_per_host, "rank"), percent(standard.share),
                        standard.line_rate ? "line rate" : "best pair's rate",
                        to_text(*screening.reference)));
  }
  text += "\n" + hosts_text(screening, site);
  for (const Descent& descent : screening.descents) text += descent_text(descent, screening, site);
  for (const std::string& note : notes_on(screening, site, standard))
    text += "\n" + wrapped("", note);
  return text;
}

std::string json_report(const Screening& screening, const Site& site, const Standard& standard) {
  Json hosts = Json::array();
  for (int host = 0; host < std::ssize(site.hosts); ++host) {
    const Verdict& verdict = screening.verdicts[host];
    const Trial* trial = verdict.trial ? &screening.trials[*verdict.trial] : nullptr;
    hosts.push_back(
        {{"host", site.hosts[host].name},
         {"verdict", name_of(verdict, screening)},
         {"partner", trial ? json(site.hosts[trial->pair.other_than(host)].name) : Json{}},
         {"rate_bits_per_s", trial && trial->summary ? json(trial->summary->rate) : Json{}},
         {"slowest_port", trial ? json(slow_port_of(host, *trial)) : Json{}},
         {"reason", json(trial ? trial->reason : verdict.reason)}});
  }
  Json slow_pairs = Json::array();
  for (const Descent& descent : screening.descents) {
    const Json layers = trials_json(descent.layers, site);
    slow_pairs.push_back(
        {{"hosts", layers[0]["hosts"]},
         {"losing_layer", descent.losing ? Json(words_for(*descent.losing).key) : Json{}},
         {"layers", layers}});
  }
  const Json report{{"suite", "screen"},
                    {"healthy", count_healthy(screening)},
                    {"host_file", (site.out / healthy_file).string()},
                    {"ranks_per_host", site.ranks_per_host},
                    {"observation_point", "endpoint"},
                    {"reference_bits_per_s", json(screening.reference)},
                    {"reference_source", standard.line_rate ? "line_rate" : "best_pair"},
                    {"slow_below", standard.share},
                    {"hosts", hosts},
                    {"pairs", trials_json(screening.trials, site)},
                    {"slow_pairs", slow_pairs},
                    {"healthy_layers", trials_json(screening.healthy_layers, site)},
                    {"notes", notes_on(screening, site, standard)}};
  return json_document(report);
}

std::string host_file_of_healthy(const Screening& screening, const Site& site) {
  std::string text;
  for (std::size_t i = 0; i < site.hosts.size(); ++i) {
    if (screening.verdicts[i].health == Health::healthy) text += site.hosts[i].line();
  }
  return text;
}

}  // namespace fabscope::screen
