#include "launch/lab/lldp.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <fstream>
#include <thread>

#include "launch/lab/namespaces.h"
#include "launch/process/child.h"

namespace fabscope::lab {

bool Lldp::can_run() { return ::geteuid() == 0 && find_program("lldpd"); }

Lldp::Lldp(const Lab& lab) {
  // Debian's lldpcli runs as lldpd's own user.
  permissions(folder_.path(),
              std::filesystem::perms::group_exec | std::filesystem::perms::others_exec,
              std::filesystem::perm_options::add);
  for (const Lab::Node& host : lab.hosts()) start(host, "rail*");
  for (const Lab::Node& node : lab.switches()) {
    if (node.name.starts_with("leaf")) start(node, "port*");
  }
  // A cable that is down or loses everything stays silent.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{6};
  for (const Lab::Link& link : lab.links()) {
    if (!link.lower.name.starts_with("rail")) continue;
    const Command ask{find_program("lldpcli").value_or("lldpcli"),
                      "-u",
                      socket_of(link.lower.node->name),
                      "show",
                      "neighbors",
                      "ports",
                      link.lower.name};
    while (capture(ask).text.find(link.upper.node->name) == std::string::npos &&
           std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(Seconds{0.1});
  }
}

void Lldp::start(const Lab::Node& node, const char* ports) {
  const std::string settings = socket_of(node.name) + ".conf";
  std::ofstream{settings} << "configure system hostname " << node.name
                          << "\nconfigure lldp portidsubtype ifname\nconfigure lldp tx-interval 1\n"
                             "configure lldp tx-hold 100\n";
  const Visit visit{node.space};
  const BlockedSignals signals{SIGCHLD};
  daemons_.push_back(spawn_launcher(
      {*find_program("lldpd"), "-d", "-u", socket_of(node.name), "-O", settings, "-I", ports},
      signals.before, [] {
        const int nowhere = ::open("/dev/null", O_WRONLY | O_CLOEXEC);
        ::dup2(nowhere, STDOUT_FILENO);
        ::dup2(nowhere, STDERR_FILENO);
      }));
}

Lldp::~Lldp() {
  for (const pid_t daemon : daemons_) ::kill(daemon, SIGTERM);
  for (const pid_t daemon : daemons_) ::waitpid(daemon, nullptr, 0);
}

}  // namespace fabscope::lab
