#include "analysis/hosts/screen/output.h"
#include "analysis/render/whole_file.h"
#include "analysis/trace/run_folder.h"
#include "launch/commands/commands.h"
#include "launch/commands/screen/pair_launcher.h"
#include "launch/lab/experiment.h"
#include "workloads/job/job.h"

namespace fabscope::screen {
namespace {

namespace fs = std::filesystem;

void choose_hosts(const Options& own, const std::optional<lab::Design>& design, Site& site) {
  const bool in_lab = site.in_lab = own.has("lab");
  if (in_lab && (own.has("hostfile") || own.has("host"))) {
    own.reject("lab", "the lab is on this machine alone. Leave out the hosts.");
  }
  if (!in_lab) site.hosts = read_hosts(own);
  site.is_local = site.hosts.empty();
  const auto ranks = own.integer("np", 2, site.is_local ? Lab::max_ranks : max_ranks);
  if (site.is_local) {
    if (!ranks) throw InputError{"the screen needs hosts. Give --hostfile, or --lab and --np."};
    site.ranks_per_host = design ? design->ranks_per_host : 1;
    for (int host = 0; host < *ranks / site.ranks_per_host; ++host) {
      site.hosts.push_back({fmt::format("{}{}", in_lab ? "host" : "rank", host)});
    }
    if (site.hosts.size() < 2) own.reject("np", "the screen tests hosts in pairs. Raise this.");
    return;
  }
  const auto hosts = std::ssize(site.hosts);
  if (hosts < 2) throw InputError{"the screen tests hosts in pairs. Give two or more."};
  if (ranks && *ranks % hosts != 0) {
    own.reject("np", fmt::format("each of the {0} hosts needs as many ranks. Give a multiple of "
                                 "{0}, or leave this out to use the slots.",
                                 hosts));
  }
  const int slots = std::ranges::min(site.hosts, {}, &ListedHost::slots).slots.value_or(1);
  site.ranks_per_host = ranks ? static_cast<int>(*ranks / hosts) : slots;
}

/// The job's flags over the screen's own defaults.
Options pair_job(const Options& flags, bool is_full) {
  for (const char* key : {"minbytes", "maxbytes", "split"}) {
    if (flags.has(key)) flags.reject(key, "the screen runs one size on each rail. Leave this out.");
  }
  // 50 ms at the line rate, which dwarfs both latency and the lab's burst.
  const auto rate = flags.get("line-rate", parse_rate);
  const double mib = rate ? std::clamp(0.05 * rate->bits_per_s / 8 / (1 << 20), 1.0, 256.0) : 64;
  Options defaults;
  const auto set = [&](const char* key, std::string text) {
    defaults.set(key, std::move(text), "the screen");
  };
  set("size", fmt::format("{:.0f}M", mib));
  set("iters", is_full ? "200" : "10");
  set("timeout", "10");
  // NCCL's send and receive do not fill a fast link, so the plugin is driven directly.
  if (flags.text("backend").value_or("auto") == "auto") set("memory", "auto");
  return flags.over(defaults);
}

void require_new_folder(const fs::path& out) {
  trace::require_free_folder(out);
  for (const char* name : {"hosts", "pairs", "screen.json", healthy_file}) {
    if (!fs::exists(out / name)) continue;
    throw InputError{
        fmt::format("{} already has `{}`, and a screen always starts afresh. Choose another --out.",
                    out.string(), name)};
  }
}

int run(const Arguments& arguments) {
  const Options& own = arguments.own;
  if (!arguments.list("expect").empty()) {
    own.reject("expect",
               "the screen's pass marks are --line-rate, --slow-below and --min-healthy.");
  }
  LaunchSite site;
  site.for_mpirun = arguments.after_dashes;
  site.out = own.text("out").value();
  if (own.has("lab") && !own.has("np")) own.reject("lab", "how many ranks has it? Give --np.");
  const auto design = lab::Design::read(
      own, arguments.list("fault"), static_cast<int>(own.integer("np", 2, max_ranks).value_or(0)));
  choose_hosts(own, design, site);
  const auto hosts = static_cast<int>(site.hosts.size());
  site.job = pair_job(design ? design->complete(job_options(arguments)) : job_options(arguments),
                      own.choice("profile", {"quick", "full"}) == "full");
  site.pairs_at_once = own.integer("pairs-at-once", 1, 1024).value_or(site.is_local ? 1 : 16);
  const Job job{"sendrecv", site.job, 2};
  site.patience = own.time("patience").value_or(Seconds{50} + job.timeout.value_or(Seconds{10}));
  if (site.patience < Seconds{1}) own.reject("patience", "no job starts so soon. Give 1s or more.");
  const Standard standard{job.line_rate, own.real("slow-below", 0, 1).value_or(0.8)};
  const auto minimum =
      own.text("min-healthy") == "all" ? hosts : own.integer("min-healthy", 1, hosts).value_or(0);
  require_new_folder(site.out);

  std::optional<lab::Experiment> experiment;
  if (design) site.for_lab = experiment.emplace(*design).arguments();
  PairLauncher launcher{site};
  const Screening screening = screen_hosts(launcher, standard);

  const std::string json = json_report(screening, site, standard);
  write_whole(site.out / healthy_file, host_file_of_healthy(screening, site));
  write_whole(site.out / "screen.json", json);
  if (!arguments.json) fmt::print(stderr, "\n");
  fmt::print("{}", arguments.json ? json : text_report(screening, site, standard));
  const auto healthy = std::ranges::count(screening.verdicts, Health::healthy, &Verdict::health);
  return healthy < minimum ? 3 : healthy == 0 ? 1 : 0;
}

}  // namespace
}  // namespace fabscope::screen

namespace fabscope {

int screen_command(const Arguments& arguments) try {
  return screen::run(arguments);
} catch (const Interrupted& interruption) {
  fmt::print(stderr, "fabscope: interrupted; the ranks have stopped, and no host is judged.\n");
  return 128 + interruption.signal;
}

std::vector<Flag> screen_flags() {
  return {{"slow-below", "SHARE", "screen: of --line-rate, or else of the best pair", "80%"},
          {"min-healthy", "N", "screen: exit with 3 if fewer hosts are healthy; may be `all`"},
          {"pairs-at-once", "N", "screen: how many pairs run together", "16; on one machine 1"},
          {"patience", "TIME", "screen: give up on hosts that say nothing for this long", "60s"}};
}

}  // namespace fabscope
