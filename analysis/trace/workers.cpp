#include "analysis/trace/workers.h"

#include <malloc.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <thread>

namespace fabscope::reading {
namespace {

/// Calls `step(done)` until `size` bytes have moved. Returns false if they cannot.
template <typename Step>
bool move_all(std::size_t size, const Step& step) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t moved = step(done);
    if (moved == 0 || (moved < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(moved, 0);
  }
  return true;
}

/// Or the buffers for each question go back to the kernel, and the next faults them in again.
void keep_freed_memory() {
  constexpr int bytes = 32 << 20;
  ::mallopt(M_MMAP_THRESHOLD, bytes);
  ::mallopt(M_TRIM_THRESHOLD, bytes);
}

[[noreturn]] void throw_cannot_fork() {
  throw std::system_error{errno, std::generic_category(), "cannot start a process to read with"};
}

}  // namespace

void Channel::send(std::string_view message) const {
  const auto put = [&](const void* data, std::size_t size) {
    return move_all(size, [&](std::size_t done) {
      return ::send(descriptor(), static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL);
    });
  };
  const std::size_t size = message.size();
  if (put(&size, sizeof size)) put(message.data(), size);
}

std::optional<std::string> Channel::receive() const {
  const auto get = [&](void* data, std::size_t size) {
    return move_all(size, [&](std::size_t done) {
      return ::recv(descriptor(), static_cast<char*>(data) + done, size - done, MSG_WAITALL);
    });
  };
  std::size_t size = 0;
  if (!get(&size, sizeof size)) return std::nullopt;
  std::string message(size, '\0');
  if (!get(message.data(), size)) return std::nullopt;
  return message;
}

Fork::Fork(const std::function<void(const Channel&)>& body) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_cannot_fork();
  channel_.emplace(Descriptor{ends[0]});
  const Channel theirs{Descriptor{ends[1]}};
  pid_ = ::fork();
  if (pid_ < 0) throw_cannot_fork();
  if (pid_ > 0) return;
  channel_.reset();
  try {
    body(theirs);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fabscope: %s\n", error.what());
    ::_exit(1);
  }
  ::_exit(0);
}

Fork::~Fork() {
  // Later forks hold copies of our end, so closing it would not tell the child.
  ::shutdown(channel_->descriptor(), SHUT_RDWR);
  while (::waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) continue;
}

void Workers::spread(std::size_t questions, const std::function<std::string(std::size_t)>& question,
                     const std::function<void(std::size_t, std::optional<std::string>)>& take) {
  const std::size_t workers = count();
  for (std::size_t i = 0; i < std::min(workers, questions); ++i) ask(i, question(i));
  for (std::size_t i = 0; i < questions; ++i) {
    std::optional<std::string> answered = answer(i % workers);
    if (i + workers < questions) ask(i % workers, question(i + workers));
    take(i, std::move(answered));
  }
  dismiss();
}

std::size_t LocalWorkers::enough_for_this_host() {
  constexpr std::size_t maximum =
      32;  // More would wait for the one process that takes the answers.
  cpu_set_t allowed;
  const std::size_t cpus = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                               ? CPU_COUNT(&allowed)
                               : std::thread::hardware_concurrency();
  return std::min(cpus + 1, maximum);
}

void LocalWorkers::ask(std::size_t worker, std::string_view question) {
  if (!forks_[worker]) {
    forks_[worker].emplace([this](const Channel& channel) {
      keep_freed_memory();
      while (const auto next = channel.receive()) channel.send(work_(*next));
    });
  }
  forks_[worker]->channel().send(question);
}

std::optional<std::string> LocalWorkers::answer(std::size_t worker) {
  std::optional<std::string> message = forks_[worker]->channel().receive();
  if (!message) forks_[worker].reset();
  return message;
}

void LocalWorkers::dismiss() {
  for (std::optional<Fork>& fork : forks_) fork.reset();
}

}  // namespace fabscope::reading
