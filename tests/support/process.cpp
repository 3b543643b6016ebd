#include "tests/support/process.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>
#include <utility>

namespace fabscope::testing {
namespace {

void redirect(int target, const std::filesystem::path& path) {
  ::dup2(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644), target);
}

pid_t start(const std::filesystem::path& folder, const std::function<void()>& body) {
  std::fflush(nullptr);
  if (const pid_t child = ::fork()) return child;
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  redirect(STDOUT_FILENO, folder / "out");
  redirect(STDERR_FILENO, folder / "err");
  int status = 0;
  try {
    body();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    status = 1;
  }
  std::fflush(nullptr);
  std::_Exit(status);
}

}  // namespace

Process::Process(const Command& command) : Process{[&] { become(command); }} {}

Process::Process(const std::function<void()>& body) : pid_{start(folder_.path(), body)} {}

Process::~Process() {
  if (pid_ <= 0) return;
  ::kill(pid_, SIGTERM);
  ::waitpid(pid_, nullptr, 0);
}

std::string Process::err_so_far() const { return read_file(folder_.path() / "err"); }

Finished Process::wait(std::chrono::seconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  int status = 0;
  // Slower and slower, so that waiting does not disturb a benchmark.
  for (std::chrono::milliseconds pause{1}; ::waitpid(pid_, &status, WNOHANG) == 0;
       pause = std::min(pause * 2, std::chrono::milliseconds{50})) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error{"the process did not end in time. It said: " + err_so_far()};
    }
    std::this_thread::sleep_for(pause);
  }
  pid_ = 0;
  return {exit_status(status), read_file(folder_.path() / "out"), err_so_far()};
}

std::string program(const std::string& name) { return FABSCOPE_BIN_DIR "/" + name; }

Command join(std::initializer_list<Command> parts) {
  Command all;
  for (const Command& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream{path, std::ios::binary}.rdbuf();
  return text.str();
}

void eventually(const std::function<bool()>& condition, std::chrono::seconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error{"waited in vain"};
    ::sched_yield();
  }
}

}  // namespace fabscope::testing
