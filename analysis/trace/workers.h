// Processes that answer questions. HDF5 lets one thread of a process work at a time, and a damaged
// file can crash it, so files are read in these.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "plugin/os/descriptor.h"

namespace fabscope::reading {

/// One end of a socket that carries whole messages.
class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_{std::move(socket)} {}

  /// If the other end has gone, the next `receive` shows it.
  void send(std::string_view message) const;
  /// Empty once the other end has gone.
  [[nodiscard]] std::optional<std::string> receive() const;
  [[nodiscard]] int descriptor() const { return socket_.get(); }

 private:
  Descriptor socket_;
};

/// A fork of this process, and the channel to it.
class Fork {
 public:
  /// The child ends when `body` does, which must be when the channel closes, at the latest.
  explicit Fork(const std::function<void(const Channel&)>& body);
  Fork(const Fork&) = delete;
  Fork& operator=(const Fork&) = delete;
  /// Closes the channel, and waits.
  ~Fork();

  [[nodiscard]] const Channel& channel() const { return *channel_; }

 private:
  std::optional<Channel> channel_;
  pid_t pid_;
};

/// Each has one question at a time.
class Workers {
 public:
  virtual ~Workers() = default;

  [[nodiscard]] virtual std::size_t count() const = 0;
  virtual void ask(std::size_t worker, std::string_view question) = 0;
  /// Waits for it. Empty if the worker died of the question.
  virtual std::optional<std::string> answer(std::size_t worker) = 0;

  /// Deals `questions` questions out in turn, and hands over their answers in order.
  void spread(std::size_t questions, const std::function<std::string(std::size_t)>& question,
              const std::function<void(std::size_t, std::optional<std::string>)>& take);

 private:
  /// There are no more questions for now.
  virtual void dismiss() {}
};

/// Forks, each made when it is first asked, and again if it has died.
class LocalWorkers final : public Workers {
 public:
  using Work = std::function<std::string(std::string_view question)>;

  explicit LocalWorkers(Work work, std::size_t count = enough_for_this_host())
      : work_{std::move(work)}, forks_(count) {}

  /// One more than our CPUs, since one waits while its answer is taken; but no more than 32.
  static std::size_t enough_for_this_host();

  [[nodiscard]] std::size_t count() const override { return forks_.size(); }
  void ask(std::size_t worker, std::string_view question) override;
  std::optional<std::string> answer(std::size_t worker) override;

 private:
  void dismiss() override;

  Work work_;
  std::vector<std::optional<Fork>> forks_;
};

}  // namespace fabscope::reading
