#include "launch/lab/watcher.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <csignal>
#include <system_error>

namespace fabscope::lab {

Watcher::Watcher(std::function<void(const Watcher&)> body) : stop_{::eventfd(0, EFD_CLOEXEC)} {
  if (!stop_) throw std::system_error{errno, std::generic_category(), "cannot watch the lab"};
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, &before);
  thread_ = std::thread{[this, body = std::move(body)] {
    try {
      body(*this);
    } catch (const std::exception& error) {
      failure_ = error.what();
    }
  }};
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

Watcher::~Watcher() { stop(); }

bool Watcher::wait(std::optional<Seconds> time, int file) const {
  std::array<pollfd, 2> wanted{{{stop_.get(), POLLIN, 0}, {file, POLLIN, 0}}};
  const std::int64_t ns = std::max<std::int64_t>(0, to_ns(time.value_or(Seconds{0})));
  const timespec limit{ns / 1'000'000'000, ns % 1'000'000'000};
  ::ppoll(wanted.data(), wanted.size(), time ? &limit : nullptr, nullptr);
  return wanted[0].revents == 0;
}

void Watcher::stop() noexcept {
  ::eventfd_write(stop_.get(), 1);
  if (thread_.joinable()) thread_.join();
}

void Watcher::finish() {
  stop();
  if (!failure_.empty()) throw std::runtime_error{failure_};
}

}  // namespace fabscope::lab
