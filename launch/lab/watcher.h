#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <thread>

#include "plugin/os/descriptor.h"
#include "workloads/core/units.h"

namespace fabscope::lab {

/// A thread that works on the lab while the main one waits for mpirun. It takes no signals.
class Watcher {
 public:
  /// `body` returns once `wait` has said to.
  explicit Watcher(std::function<void(const Watcher&)> body);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

  /// Waits for that long, or until `file` can be read. False if the thread is to end.
  [[nodiscard]] bool wait(std::optional<Seconds> time, int file = -1) const;

  /// Ends the thread, and throws std::runtime_error if `body` has thrown.
  void finish();

 private:
  void stop() noexcept;

  Descriptor stop_;
  std::string failure_;
  std::thread thread_;
};

}  // namespace fabscope::lab
