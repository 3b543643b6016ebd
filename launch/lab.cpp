#include "launch/lab.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include "launch/child.h"
#include "workloads/input_error.h"

namespace fabscope {
namespace {

/// Headers then take 0.7% of the line rate, where at 1500 they would take 4.4%.
constexpr int mtu = 9000;

[[noreturn]] void refuse(const std::string& cause) {
  throw InputError{fmt::format(
      "--lab: {} Run it as root on a machine with iproute2, or leave --lab out to use loopback.",
      cause)};
}

[[noreturn]] void refuse_namespace() {
  refuse(
      fmt::format("cannot make a network namespace: {}.", std::generic_category().message(errno)));
}

/// Runs `ip` or `tc` on a batch of commands, in this process's namespace.
void configure(const std::string& tool, const std::string& batch) {
  const auto program = find_program(tool);
  if (!program) refuse(fmt::format("`{}` is not installed.", tool));
  const Output output = capture({*program, "-batch", "-"}, batch);
  if (output.status == 0) return;
  refuse(fmt::format("`{}` failed: {}", tool, output.text.substr(0, output.text.find('\n'))));
}

Descriptor own_namespace() {
  Descriptor handle{::open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC)};
  if (!handle) refuse_namespace();
  return handle;
}

void enter(const Descriptor& target) {
  if (::setns(target.get(), CLONE_NEWNET) != 0) refuse_namespace();
}

std::string path_of(const Descriptor& handle) {
  return fmt::format("/proc/{}/fd/{}", ::getpid(), handle.get());
}

/// The queue holds what several senders have in flight to one receiver; a short one halves
/// AllToAll.
std::string shaper(const std::string& device, BitRate rate) {
  return fmt::format("qdisc replace dev {} root tbf rate {:.0f}bit burst {} limit 8m\n", device,
                     rate.bits_per_s, Lab::burst.count);
}

}  // namespace

void isolate_network() {
  if (::unshare(CLONE_NEWNET) != 0) {
    const uid_t user = ::geteuid();
    const gid_t group = ::getegid();
    if (::unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) refuse_namespace();
    std::ofstream{"/proc/self/setgroups"} << "deny";
    std::ofstream{"/proc/self/uid_map"} << "0 " << user << " 1";
    std::ofstream{"/proc/self/gid_map"} << "0 " << group << " 1";
  }
  configure("ip", "link set lo up\n");
}

Lab::Lab(int ranks, BitRate rate) {
  isolate_network();
  const Descriptor hub = own_namespace();
  configure("ip", fmt::format("link add br0 mtu {} up type bridge\n", mtu));
  std::string ports;
  std::string port_shapers;
  for (int rank = 0; rank < ranks; ++rank) {
    if (::unshare(CLONE_NEWNET) != 0) refuse_namespace();
    namespaces_.push_back(own_namespace());
    // 198.18.0.0/15 is set aside for benchmarks.
    configure("ip",
              fmt::format("link set lo up\n"
                          "link add lab0 mtu {0} type veth peer name port{1} mtu {0} netns {2}\n"
                          "address add 198.18.{3}.{4}/16 dev lab0\n"
                          "link set lab0 up\n",
                          mtu, rank, path_of(hub), (rank + 1) / 256, (rank + 1) % 256));
    configure("tc", shaper("lab0", rate));
    ports += fmt::format("link set port{} master br0 up\n", rank);
    port_shapers += shaper(fmt::format("port{}", rank), rate);
  }
  enter(hub);
  configure("ip", ports);
  configure("tc", port_shapers);
}

std::vector<std::string> Lab::namespaces() const {
  std::vector<std::string> paths;
  paths.reserve(namespaces_.size());
  for (const Descriptor& handle : namespaces_) paths.push_back(path_of(handle));
  return paths;
}

}  // namespace fabscope
