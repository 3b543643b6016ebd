#include "plugin/transport/tcp/socket_stamps.h"

#include <linux/errqueue.h>
#include <linux/net_tstamp.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <limits>

#include "plugin/os/clock.h"

namespace fabscope::plugin {
namespace {

/// Stamps are collected this many to a system call.
constexpr std::size_t batch = 16;

/// Room for a stamp, and for the report with the address that comes with it on the error queue.
struct alignas(cmsghdr) Control : std::array<std::byte, 160> {};

bool set_flags(int socket, unsigned flags) {
  return ::setsockopt(socket, SOL_SOCKET, SO_TIMESTAMPING, &flags, sizeof flags) == 0;
}

/// The control message that asks for a stamp when what is sent with it has been acknowledged.
std::span<std::byte> ask_for_stamp(Control& control) {
  constexpr std::uint32_t wish = SOF_TIMESTAMPING_TX_ACK;
  auto& header = reinterpret_cast<cmsghdr&>(control);
  header.cmsg_len = CMSG_LEN(sizeof wish);
  header.cmsg_level = SOL_SOCKET;
  header.cmsg_type = SO_TIMESTAMPING;
  std::memcpy(CMSG_DATA(&header), &wish, sizeof wish);
  return std::span{control}.first(CMSG_SPACE(sizeof wish));
}

template <typename T>
std::optional<T> find(std::span<std::byte> control, int level, int type) {
  msghdr message{};
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  for (cmsghdr* part = CMSG_FIRSTHDR(&message); part; part = CMSG_NXTHDR(&message, part)) {
    if (part->cmsg_level != level || part->cmsg_type != type) continue;
    T value{};
    std::memcpy(&value, CMSG_DATA(part), sizeof value);
    return value;
  }
  return std::nullopt;
}

std::int64_t stamp_in(std::span<std::byte> control) {
  const auto time = find<timespec>(control, SOL_SOCKET, SO_TIMESTAMPING);
  return time && time->tv_sec > 0 ? to_ns(*time) : -1;
}

int unacknowledged_bytes(int socket) {
  int bytes = 0;
  ::ioctl(socket, SIOCOUTQ, &bytes);
  return bytes;
}

}  // namespace

bool has_socket_stamps() {
  const Descriptor probe{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (!set_flags(probe.get(), SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_TX_ACK)) return false;
  // gVisor takes the option and refuses the control message. Linux only misses the connection.
  Control control{};
  const msghdr message{.msg_control = control.data(),
                       .msg_controllen = ask_for_stamp(control).size()};
  return ::sendmsg(probe.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0 || errno != EINVAL;
}

DeviceClock socket_stamp_clock() {
  return {[] { return static_cast<std::uint64_t>(unix_ns()); }, 1e9,
          std::numeric_limits<std::int64_t>::max()};
}

void ArrivalStamp::enable(Socket& socket) {
  set_flags(socket.descriptor(), SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_RX_SOFTWARE);
}

std::size_t ArrivalStamp::read(Socket& socket, std::span<const iovec> parts) {
  Control control{};
  const std::size_t count = socket.read(parts, control);
  if (count > 0) unix_ns_ = stamp_in(control);
  return count;
}

AcknowledgementStamps::AcknowledgementStamps(Socket& socket) : socket_{&socket} {
  // The kernel numbers bytes from the first that is unacknowledged when it is told to.
  const int fd = socket.descriptor();
  do {
    set_flags(fd, 0);
    written_ = static_cast<std::uint32_t>(unacknowledged_bytes(fd));
    set_flags(fd,
              SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_OPT_ID | SOF_TIMESTAMPING_OPT_TSONLY);
  } while (written_ != static_cast<std::uint32_t>(unacknowledged_bytes(fd)));
}

std::size_t AcknowledgementStamps::write(std::span<const iovec> parts, Completion& completion) {
  if (asked_ >= batch) collect();
  const bool asks = completion.late_stamps > 0 && awaited_.size() < max_awaited;
  if (completion.late_stamps > 0 && !asks) ++asked_;

  Control control{};
  // A buffer in the kernel has one stamp, so the next piece must start another.
  const std::size_t count =
      asks ? socket_->write(parts, ask_for_stamp(control), MSG_EOR) : socket_->write(parts);
  written_ += static_cast<std::uint32_t>(count);
  if (!asks || count == 0) return count;

  ++asked_;
  std::size_t whole = 0;
  for (const iovec& part : parts) whole += part.iov_len;
  if (count == whole) awaited_.push({written_ - 1, completion.use, &completion});
  return count;
}

void AcknowledgementStamps::collect() {
  asked_ = 0;
  for (int count = 2 * batch; count == 2 * batch;) {
    std::array<Control, 2 * batch> controls;
    std::array<mmsghdr, 2 * batch> messages{};
    for (std::size_t i = 0; i < messages.size(); ++i) {
      messages[i].msg_hdr.msg_control = controls[i].data();
      messages[i].msg_hdr.msg_controllen = controls[i].size();
    }
    count =
        ::recvmmsg(socket_->descriptor(), messages.data(), messages.size(), MSG_ERRQUEUE, nullptr);
    for (int i = 0; i < count; ++i) {
      const auto control = std::span{controls[i]}.first(messages[i].msg_hdr.msg_controllen);
      auto report = find<sock_extended_err>(control, SOL_IP, IP_RECVERR);
      if (!report) report = find<sock_extended_err>(control, SOL_IPV6, IPV6_RECVERR);
      if (report && report->ee_origin == SO_EE_ORIGIN_TIMESTAMPING) {
        enter(report->ee_data, stamp_in(control));
      }
    }
  }
}

void AcknowledgementStamps::enter(std::uint32_t last_byte, std::int64_t unix_ns) {
  // One that is passed over has lost its stamp, and its transfer stays without.
  for (;
       !awaited_.empty() && static_cast<std::int32_t>(last_byte - awaited_.front().last_byte) >= 0;
       awaited_.pop()) {
    const Awaited& piece = awaited_.front();
    if (piece.last_byte != last_byte || piece.use != piece.completion->use || unix_ns < 0) continue;
    std::int64_t& stamp = piece.completion->parts[0].delivery.stamp;
    stamp = std::max(stamp, unix_ns);
    --piece.completion->late_stamps;
  }
}

}  // namespace fabscope::plugin
