#include "launch/commands/accept/stages.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/hosts/answers.h"
#include "analysis/hosts/doctor/output.h"
#include "analysis/hosts/links/output.h"
#include "analysis/render/format.h"
#include "analysis/render/whole_file.h"
#include "emulator/simulated/surveyed_fabric.h"
#include "launch/commands/suite/claim.h"
#include "launch/lab/namespaces.h"
#include "launch/links/request.h"
#include "launch/probe/gather.h"
#include "launch/process/mpirun.h"
#include "launch/process/subprocesses.h"

namespace fabscope::acceptance {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t launchers_at_once = 128;
constexpr Seconds patience{60};
/// With few, ECMP collisions would fail sound hosts.
constexpr const char* many_flows = "--queue-pairs=16";
/// What two cores carry through the lab's routers, packet by packet.
constexpr double lab_bits_per_s = 2e9;

/// Null if it is not there, or not whole.
Json saved(const fs::path& file) {
  const Json value = Json::parse(std::ifstream{file}, nullptr, false);
  return value.is_discarded() ? Json{} : value;
}

bool takes_part(const Tally::Host& host) { return host.takes_part; }

}  // namespace

Stages::Stages(const Site& site, fs::path out)
    : tally{site.hosts, site.marks},
      site_{site},
      out_{std::move(out)},
      ranks_per_host_{site.ranks_per_host.value_or(1)},
      rails_{ranks_per_host_},
      line_rate_{site.line_rate},
      cabling_{site.cabling} {
  if (!site.lab) return;
  std::vector<Fault> faults = site.lab->faults;
  for (Fault& fault : faults) fault.from.reset();
  faults_.emplace(lab_.emplace(site.lab->ranks, site.lab->rate, site.lab->shape, true, rails_),
                  faults);
  if (cabling_.empty()) cabling_ = lab_->cabling();
}

Json Stages::probe_hosts() {
  Json all = Json::array();
  for (std::size_t host = 0; lab_ && host < lab_->hosts().size(); ++host) {
    const lab::Visit visit{lab_->hosts()[host].space};
    all.push_back({{"facts", doctor::serialize(doctor::gather(
                                 {"/",
                                  *doctor::running_kernel(),
                                  {{"NCCL_SOCKET_IFNAME", "rail"}, {"NCCL_IB_DISABLE", "1"}},
                                  [] { return Seconds{0}; }}))}});
  }
  if (lab_) return all;
  fs::create_directories(out_ / "hosts");
  std::vector<Subprocess> probes;
  for (const ListedHost& host : site_.hosts) {
    Command words = site_.arguments.after_dashes;
    words.insert(words.end(), {"--host", host.name});
    const fs::path log = out_ / "hosts" / (host.name + ".log");
    probes.push_back(
        {Mpirun{1, words}.command({sibling_program("fabscope-probe"), "--facts"}), log, log});
  }
  run_subprocesses(probes, launchers_at_once, patience, [&](std::size_t host, SubprocessEnd end) {
    const auto answers = read_answers(std::ifstream{probes[host].output}, "hosts");
    all[host] = answers.empty() ? Json{{"reason", failure_of(probes[host], end, patience)}}
                                : Json{{"facts", answers[0].at(0)}};
  });
  return all;
}

void Stages::doctor() {
  if (site_.simulated)
    return tally.add_stage(
        "doctor", "skipped",
        "a simulation has only links to test, and so no screen or suite either.");
  fmt::print(stderr, "fabscope: doctor, on {}\n", counted(std::ssize(site_.hosts), "host"));
  Json all = saved(out_ / "doctor.json");
  if (all.is_null()) write_whole(out_ / "doctor.json", json_document(all = probe_hosts()));
  std::vector<std::string> reasons;
  std::vector<doctor::Host> facts;
  std::vector<double> ports, rates;
  for (Tally::Host& host : tally.hosts) {
    const Json& own = all.at(reasons.size());
    reasons.push_back(own.value("reason", ""));
    if (!own.contains("facts")) continue;
    host.facts = doctor::deserialize(own["facts"].get<std::string>());
    facts.emplace_back(*host.facts).name = host.listed.name;
    ports.push_back(static_cast<double>(host.facts->ports.size()));
    for (const doctor::Port& port : host.facts->ports)
      rates.push_back(port.rate_bits_per_s.value_or(0));
  }
  tally.add_doctor(reasons, cabling_);
  if (facts.empty()) return;
  write_whole(out_ / "doctor.txt", text_report(facts, diagnose(facts)));
  rails_ = std::max(1, static_cast<int>(median(ports)));
  ranks_per_host_ = site_.ranks_per_host.value_or(
      facts[0].gpus.empty() ? rails_ : static_cast<int>(facts[0].gpus.size()));
  if (!line_rate_ && !rates.empty() && median(rates) > 0) line_rate_ = BitRate{median(rates)};
  tally.require_rails(rails_);
}

bool Stages::begin(const char* stage, const std::vector<ListedHost>& hosts) {
  if (hosts.size() < 2) {
    tally.add_stage(stage, "skipped", "fewer than two hosts were left.");
  } else {
    fmt::print(stderr, "fabscope: {}, on {}\n", stage, counted(std::ssize(hosts), "host"));
  }
  return hosts.size() >= 2;
}

std::string Stages::host_file(const char* stage, std::vector<ListedHost> hosts, int slots) const {
  std::string text;
  for (ListedHost& host : hosts) {
    host.slots = slots;
    text += host.line();
  }
  const fs::path file = out_ / (std::string{stage} + ".hosts");
  write_whole(file, text);
  return file;
}

Json Stages::run_suite(const std::string& name, const char* stage,
                       const std::vector<ListedHost>& hosts, Command flags) {
  const Options& own = site_.arguments.own;
  flags.insert(flags.begin(), {sibling_program("fabscope"), "suite", name, "--json",
                               "--out=" + (out_ / stage).string(),
                               fmt::format("--np={}", std::ssize(hosts) * ranks_per_host_)});
  for (const std::string key : {"lab", "ranks-per-host", "leaf-spine", "transport"}) {
    if (own.has(key)) flags.push_back(fmt::format("--{}={}", key, *own.text(key)));
  }
  for (const std::string& fault : site_.arguments.list("fault"))
    flags.push_back("--fault=" + fault);
  if (!lab_) flags.push_back("--hostfile=" + host_file(stage, hosts, ranks_per_host_));
  if (!lab_ && line_rate_) {
    // Ranks that share a NIC share its rate.
    flags.push_back(fmt::format(
        "--line-rate={}", line_rate_->bits_per_s * std::min(1.0, 1.0 * rails_ / ranks_per_host_)));
  }
  flags.emplace_back("--");
  std::ranges::copy(site_.arguments.after_dashes, std::back_inserter(flags));
  const Ending ending = supervise(flags, Capture::output);
  if (ending.interrupted_by) throw Interrupted{ending.interrupted_by};
  Json printed = Json::parse(ending.output, nullptr, false);
  if (printed.is_object()) return printed;
  tally.add_stage(
      stage, "failed",
      fmt::format("`fabscope suite` ended with status {}, and said why above.", ending.status));
  return {};
}

void Stages::screen() {
  // The screen numbers the lab's hosts itself, so there it takes all.
  const std::vector<ListedHost> hosts = lab_ ? site_.hosts : tally.those(takes_part);
  if (site_.simulated || !begin("screen", hosts)) return;
  Json result = saved(out_ / "screen/screen.json");
  if (result.is_null()) {
    fs::remove_all(out_ / "screen");  // The logs of one that was interrupted.
    const links::Marks& marks = site_.marks;
    result = run_suite(
        "screen", "screen", hosts,
        {fmt::format("--slow-below={}", std::max(marks.pair_of_line_rate, marks.pair_of_peers)),
         many_flows, lab_ ? "--timeout=3" : fmt::format("--pairs-at-once={}", launchers_at_once)});
  }
  if (!result.is_null()) tally.add_screen(std::move(result));
}

Ending Stages::launch_links(const std::vector<ListedHost>& hosts) {
  std::optional<lab::Lldp> lldp;
  if (lab_ && lab::Lldp::can_run()) lldp.emplace(*lab_);
  links::Request request{{},
                         {site_.marks, cabling_},
                         site_.arguments.own.text("transport").value_or("auto"),
                         line_rate_.value_or(BitRate{0}).bits_per_s,
                         site_.round_time.count(),
                         out_ / "links.json"};
  if (lab_)
    request.settings.max_flows =
        std::max(1, static_cast<int>(lab_bits_per_s / line_rate_->bits_per_s));
  for (int index = 0; const Tally::Host& host : tally.hosts) {
    const std::string& name = host.listed.name;
    if (host.takes_part) {
      request.hosts.push_back({name, lab_ ? "" : host.facts->name, index * rails_,
                               lab_ ? lab::path_of(lab_->hosts()[index].space) : "",
                               lldp ? lldp->socket_of(name) : ""});
    }
    ++index;
  }
  write_whole(out_ / "links.request", json_text(nlohmann::json(request)));
  Command words = site_.arguments.after_dashes;
  if (!lab_) words.insert(words.end(), {"--hostfile", host_file("links", hosts, rails_)});
  return Mpirun{std::ssize(hosts) * rails_, words}.run(
      {sibling_program("fabscope-links"), out_ / "links.request"});
}

void Stages::links() {
  const std::vector<ListedHost> hosts = tally.those(takes_part);
  if (!begin("links", hosts)) return;
  const fs::path file = out_ / "links.json";
  if (!exists(file) && site_.simulated) {
    simulated::SurveyedFabric fabric{*site_.simulated, site_.arguments.list("fault")};
    const links::Survey survey{
        fabric,
        {site_.marks, site_.cabling.empty() ? fabric.cabling() : site_.cabling},
        [](const std::string& line) { fmt::print(stderr, "fabscope: {}\n", line); }};
    write_whole(file, json_document(json_report(survey, fabric.nics())));
  } else if (!exists(file)) {
    const Ending ending = launch_links(hosts);
    if (ending.interrupted_by) throw Interrupted{ending.interrupted_by};
    const auto reasons = read_answers(std::istringstream{ending.output}, "failure");
    if (!exists(file)) {
      return tally.add_stage("links", "failed",
                             reasons.empty()
                                 ? fmt::format("mpirun ended with status {}.", ending.status)
                                 : reasons[0].get<std::string>());
    }
  }
  tally.add_links(saved(file));
}

void Stages::suite() {
  if (site_.simulated) return;
  tally.judge_screen();
  if (tally.has_dead_uplink())
    return tally.add_stage("suite", "skipped", "a dead link between switches can hang any job.");
  std::vector<ListedHost> hosts =
      tally.those([](const Tally::Host& host) { return host.failure.empty(); });
  if (!begin("suite", hosts)) return;
  // A ring then leaves each leaf once, whatever the host file's order.
  if (!lab_)
    std::ranges::stable_sort(hosts, {},
                             [&](const ListedHost& host) { return tally.leaf_of(host); });
  const double mib =
      std::clamp(0.2 * line_rate_.value_or(BitRate{1e9}).bits_per_s / 8 / (1 << 20), 1.0, 1024.0);
  Command flags{fmt::format("--size={:.0f}M", mib)}, idle;
  for (const ListedHost& host :
       tally.those([](const Tally::Host& host) { return !host.failure.empty(); }))
    idle.push_back(host.name);
  if (lab_ && !idle.empty()) flags.push_back(fmt::format("--idle-hosts={}", fmt::join(idle, ",")));
  const Json result = run_suite(suite::built_in("acceptance.toml"), "suite", hosts, flags);
  if (!result.is_null()) tally.add_suite(result, hosts);
}

std::vector<std::string> Stages::conditions() const {
  std::vector<std::string> all{fmt::format(
      "{} with {} each", counted(std::ssize(site_.hosts), "host"), counted(rails_, "NIC"))};
  if (line_rate_) all.push_back("line rate: " + to_text(*line_rate_));
  if (lab_) all.emplace_back("fabscope's lab: shaped links inside one machine");
  if (site_.simulated) all.emplace_back("simulated: every figure is a model's");
  return all;
}

}  // namespace fabscope::acceptance
