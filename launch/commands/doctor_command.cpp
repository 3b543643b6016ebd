// `fabscope doctor`: here, on the hosts that it is given, or as a rank of someone else's launcher.

#include <sstream>

#include "analysis/hosts/answers.h"
#include "analysis/hosts/doctor/output.h"
#include "launch/commands/commands.h"
#include "launch/probe/gather.h"
#include "launch/probe/request.h"
#include "launch/process/mpirun.h"
#include "plugin/os/launcher.h"
#include "workloads/job/job.h"

namespace fabscope {
namespace {

bool is_one_of_several_ranks() {
  const auto size = launcher::first_set(launcher::mpi_size);
  return size && size->value > 1;
}

Command probe_command(const Arguments& arguments) {
  Command probe = arguments.own.arguments();
  probe.insert(probe.begin(), sibling_program("fabscope-probe"));
  return probe;
}

int across_hosts(const Arguments& arguments, const doctor::Request& request) {
  Mpirun mpirun{arguments.own.integer("np", 1, max_ranks),
                mpirun_arguments(arguments.own, arguments.after_dashes)};
  mpirun.spread_over_hosts();
  Command probe = probe_command(arguments);
  probe.emplace_back("--facts");
  const Ending ending = mpirun.run(probe);
  const auto answers = read_answers(std::istringstream{ending.output}, "hosts");
  if (ending.interrupted_by) return 128 + ending.interrupted_by;
  if (ending.status == 2) return 2;
  if (ending.status != 0) {
    throw std::runtime_error{
        "mpirun could not probe every host. Check that `mpirun hostname` works with these hosts, "
        "and that fabscope has the same path on each."};
  }
  if (answers.empty()) {
    throw std::runtime_error{
        "the probes' answers did not arrive whole. Leave out mpirun's options that tag or "
        "redirect output, and use one version of fabscope on all hosts."};
  }
  std::vector<doctor::Host> hosts;
  for (const std::string facts : answers.front())
    hosts.insert(hosts.end(), doctor::deserialize(facts));
  return request.answer(hosts);
}

int examine(const Arguments& arguments) {
  const Options& own = arguments.own;
  const doctor::Request request{own, arguments.json};
  const bool has_hosts =
      own.has("np") || own.has("hostfile") || own.has("host") || !arguments.after_dashes.empty();
  if (is_one_of_several_ranks()) {
    if (has_hosts) {
      throw InputError{"a launcher has already chosen the hosts. Leave out --np and the hosts."};
    }
    Command probe = probe_command(arguments);
    if (arguments.json) probe.emplace_back("--json");
    become(probe);
  }
  if (has_hosts) return across_hosts(arguments, request);
  return request.answer({doctor::gather_here(request.root, request.watch)});
}

}  // namespace

CommandSpec doctor_command() {
  return {.name = "doctor",
          .help = "Check the network's set-up, here or across hosts, changing nothing",
          .body = examine,
          .flags = {host_flags(),
                    {{"np", "N", "How many ranks to deal out over the hosts", "one on each"},
                     {"watch", "TIME", "How long to watch the error counters", "1s"},
                     {"fail-on", "LEVEL", "Exit with 3 on a finding this grave: warning or error"},
                     {"root", "DIR", "Read sys, proc and etc under this folder", "/"}}},
          .after_dashes = mpirun_follows};
}

}  // namespace fabscope
