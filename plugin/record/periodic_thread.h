#pragma once

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <functional>
#include <mutex>
#include <thread>

#include "plugin/error.h"

namespace fabscope::plugin {

/// Takes a step again and again until it is destroyed. A step that throws ends it, with a warning.
class PeriodicThread {
 public:
  /// Returns how long to wait before the next.
  using Step = std::function<std::chrono::nanoseconds()>;

  PeriodicThread(const char* name, std::chrono::nanoseconds first_wait, Step step) {
    // The host program's signals must not land on our thread.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    thread_ = std::thread{[this, name, first_wait, step = std::move(step)] {
      guarded(name, [&] {
        for (auto wait = first_wait; !is_stopped_within(wait);) wait = step();
      });
    }};
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    pthread_setname_np(thread_.native_handle(), name);
  }

  ~PeriodicThread() {
    std::unique_lock lock{mutex_};
    stopped_ = true;
    lock.unlock();
    signal_.notify_one();
    thread_.join();
  }

 private:
  bool is_stopped_within(std::chrono::nanoseconds wait) {
    std::unique_lock lock{mutex_};
    return signal_.wait_for(lock, wait, [&] { return stopped_; });
  }

  std::mutex mutex_;
  std::condition_variable signal_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace fabscope::plugin
