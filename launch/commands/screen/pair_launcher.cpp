#include "launch/commands/screen/pair_launcher.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>

#include "analysis/hosts/answers.h"
#include "analysis/render/table.h"
#include "launch/process/mpirun.h"

namespace fabscope::screen {
namespace {

namespace fs = std::filesystem;

/// What a layer changes of the job.
Options options_of(Layer layer, const Options& job) {
  Options own;
  const auto set = [&](const char* key, const char* value) { own.set(key, value, "the layer"); };
  if (layer == Layer::job) return job;
  set("backend", layer == Layer::nccl ? "nccl" : "host");
  set("memory", layer == Layer::host_memory ? "host" : "gpu");
  if (job.has("require")) set("require", ",");  // An empty list: each layer runs as it can.
  if (layer == Layer::host_memory) set("share-gpus", "0");
  if (layer == Layer::nccl) {
    set("transport", "native");
  } else if (job.text("transport") == "native") {
    set("transport", "auto");
  }
  return own.over(job);
}

}  // namespace

Command PairLauncher::on_hosts(std::initializer_list<int> hosts, int ranks_on_each,
                               const Command& program) const {
  Command words = site_.for_mpirun;
  std::string list;
  for (const int host : hosts) {
    list += fmt::format("{}{}:{}", list.empty() ? "" : ",", site_.hosts[host].name, ranks_on_each);
  }
  if (!site_.is_local) words.insert(words.end(), {"--host", list});
  return Mpirun{std::ssize(hosts) * ranks_on_each, words}.command(program);
}

std::vector<std::string> PairLauncher::reach() {
  std::vector<std::string> reasons(site_.hosts.size());
  if (site_.is_local) return reasons;
  fmt::print(stderr, "fabscope: starting a process on each of {} hosts\n", reasons.size());
  std::vector<Subprocess> subprocesses;
  subprocesses.reserve(reasons.size());
  for (int host = 0; host < std::ssize(reasons); ++host) {
    const fs::path log = site_.out / "hosts" / (site_.hosts[host].name + ".log");
    fs::create_directories(log.parent_path());
    subprocesses.push_back(
        {on_hosts({host}, 1, {sibling_program("fabscope-emulator"), "--version"}), log, log});
  }
  const std::size_t width = std::max<std::size_t>(2 * site_.pairs_at_once, 16);
  run_subprocesses(subprocesses, width, site_.patience, [&](std::size_t host, SubprocessEnd end) {
    if (end.status == 0 && !end.fell_silent) return;
    reasons[host] = failure_of(subprocesses[host], end, site_.patience);
    fmt::print(stderr, "fabscope: {}: unreachable: {}\n", site_.hosts[host].name,
               printable(reasons[host]));
  });
  return reasons;
}

Command PairLauncher::emulator_for(Pair pair, Layer layer, const fs::path& out) const {
  Command words{sibling_program("fabscope-emulator"), "--launched", "--pair-summary",
                "--out=" + fs::absolute(out).string()};
  // Pairs that run here at the same time would take the same cores.
  if (!site_.is_local || site_.pairs_at_once == 1) words.emplace_back("--bind");
  words.insert(words.end(), site_.for_lab.begin(), site_.for_lab.end());
  if (!site_.for_lab.empty()) {
    std::vector<int> ranks;
    for (const int host : {pair.first, pair.second}) {
      for (int rail = 0; rail < site_.ranks_per_host; ++rail)
        ranks.push_back(host * site_.ranks_per_host + rail);
    }
    words.push_back(fmt::format("--lab-ranks={}", fmt::join(ranks, ",")));
  }
  std::ranges::copy(options_of(layer, site_.job).arguments(), std::back_inserter(words));
  words.emplace_back(site_.ranks_per_host > 1 ? "--split=rail" : "--split=none");
  words.emplace_back(layer == Layer::nccl ? "allreduce" : "sendrecv");
  return words;
}

std::vector<Trial> PairLauncher::test(const std::vector<Pair>& pairs, Layer layer) {
  std::vector<Subprocess> subprocesses;
  std::vector<Trial> trials;
  fs::create_directories(site_.out / "pairs");
  for (const Pair pair : pairs) {
    const std::string name = fmt::format("pairs/{:04}", ++started_);
    const fs::path log = site_.out / (name + ".log");
    subprocesses.push_back({on_hosts({pair.first, pair.second}, site_.ranks_per_host,
                                     emulator_for(pair, layer, site_.out / name)),
                            log, log});
    trials.push_back({.pair = pair,
                      .layer = layer,
                      .ran_alone = std::min(pairs.size(), site_.pairs_at_once) == 1,
                      .log = name + ".log"});
  }
  run_subprocesses(subprocesses, site_.pairs_at_once, site_.patience,
                   [&](std::size_t index, SubprocessEnd end) {
                     read_result(subprocesses[index], end, trials[index]);
                     fmt::print(stderr, "fabscope: {}\n", progress_line(trials[index], site_));
                   });
  return trials;
}

void PairLauncher::read_result(const Subprocess& subprocess, SubprocessEnd end, Trial& trial) {
  std::ifstream log{subprocess.output};
  const std::string text{std::istreambuf_iterator{log}, {}};
  for (std::size_t at = 0; (at = text.find("fabscope: ports", at)) != text.npos; ++at) {
    const std::string line = printable(text.substr(at, text.find('\n', at) - at));
    if (!port_choices_.insert(line).second) continue;
    fmt::print(stderr, "{} (first on {})\n", line, names_of(trial.pair, site_));
  }
  const auto answers = read_answers(std::ifstream{subprocess.output}, "pair");
  if (end.status == 0 && !answers.empty()) trial.summary = answers.front().get<PairSummary>();
  if (trial.summary) return;
  trial.reason = failure_of(subprocess, end, site_.patience);
  const auto says = [&](const char* words) {
    return trial.reason.find(words) != std::string::npos;
  };
  trial.outcome = says("timed out")    ? Outcome::hung
                  : says("WRONG DATA") ? Outcome::wrong_data
                  : end.status == 2    ? Outcome::cannot_run
                                       : Outcome::failed;
}

}  // namespace fabscope::screen
