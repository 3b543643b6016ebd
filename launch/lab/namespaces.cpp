#include "launch/lab/namespaces.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include "launch/process/child.h"
#include "workloads/input/input_error.h"

namespace fabscope::lab {

void refuse(const std::string& cause) {
  throw InputError{fmt::format(
      "--lab: {} Run it as root on a machine with iproute2, or leave --lab out to use loopback.",
      cause)};
}

void refuse_namespace() {
  refuse(
      fmt::format("cannot make a network namespace: {}.", std::generic_category().message(errno)));
}

Descriptor own_namespace() {
  Descriptor handle{::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC)};
  if (!handle) refuse_namespace();
  return handle;
}

Visit::Visit(const Descriptor& target) {
  if (::setns(target.get(), CLONE_NEWNET) != 0) refuse_namespace();
}

Visit::~Visit() { ::setns(home_.get(), CLONE_NEWNET); }

Descriptor new_namespace() {
  const Visit comes_back{own_namespace()};
  if (::unshare(CLONE_NEWNET) != 0) refuse_namespace();
  return own_namespace();
}

std::string path_of(const Descriptor& handle) {
  return fmt::format("/proc/{}/fd/{}", ::getpid(), handle.get());
}

std::string configure(const Descriptor& where, const std::string& tool, const std::string& batch) {
  const auto program = find_program(tool);
  if (!program) refuse(fmt::format("`{}` is not installed.", tool));
  const Visit visit{where};
  const Output output = capture({*program, "-batch", "-"}, batch);
  if (output.status == 0) return output.text;
  refuse(fmt::format("`{}` failed: {}", tool, output.text.substr(0, output.text.find('\n'))));
}

bool set_ipv4(const Descriptor& where, const std::string& name, const std::string& value) {
  const Visit visit{where};
  return static_cast<bool>(std::ofstream{"/proc/sys/net/ipv4/" + name} << value << std::flush);
}

}  // namespace fabscope::lab
