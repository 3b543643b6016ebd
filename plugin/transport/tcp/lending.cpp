#include "plugin/transport/tcp/lending.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <csignal>

namespace fabscope::plugin {
namespace {

/// Pages reach a socket by way of a pipe. A thread has one, which is empty between calls, since
/// pipes count against a limit that all of a user's processes share.
struct PagePipe {
  static constexpr int capacity = 512 << 10;

  static PagePipe open() {
    std::array<int, 2> ends{-1, -1};
    if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return {};
    PagePipe pipe{Descriptor{ends[0]}, Descriptor{ends[1]}, ::getpid()};
    return ::fcntl(ends[0], F_SETPIPE_SZ, capacity) < 0 ? PagePipe{} : std::move(pipe);
  }

  Descriptor out, in;
  pid_t process = 0;  ///< A forked child must not share it.
};

/// `splice` has no MSG_NOSIGNAL, and SIGPIPE would end the host program.
ssize_t splice_quietly(int pipe, int socket, ssize_t bytes) {
  sigset_t broken_pipe;
  sigset_t before;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  const ssize_t moved = ::splice(pipe, nullptr, socket, nullptr, static_cast<std::size_t>(bytes),
                                 SPLICE_F_NONBLOCK | SPLICE_F_MORE);
  if (sigismember(&before, SIGPIPE)) return moved;
  if (const timespec at_once{}; moved < bytes) sigtimedwait(&broken_pipe, nullptr, &at_once);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return moved;
}

}  // namespace

std::size_t lend(Socket& socket, std::span<std::byte> data) {
  thread_local PagePipe pipe;
  if (!socket.has_room()) return 0;
  if (pipe.process != ::getpid()) pipe = PagePipe::open();
  const iovec pages{data.data(), data.size()};
  if (const ssize_t held = ::vmsplice(pipe.in.get(), &pages, 1, SPLICE_F_NONBLOCK); held > 0) {
    const ssize_t moved = splice_quietly(pipe.out.get(), socket.descriptor(), held);
    if (moved < held) pipe = {};
    if (moved > 0) return static_cast<std::size_t>(moved);
  }
  // This also finds out whether the socket is full or has failed.
  return socket.write({&pages, 1}, {}, MSG_MORE);
}

}  // namespace fabscope::plugin
