#include "plugin/health/netlink.h"

#include <linux/netlink.h>
#include <sys/socket.h>

#include <cerrno>

namespace fabscope::plugin::netlink {
namespace {

View after(View bytes, std::size_t length) {
  return bytes.subspan(std::min<std::size_t>(NLA_ALIGN(length), bytes.size()));
}

void add_padded(Buffer& message, View bytes) {
  const std::size_t start = message.size();
  message.resize(start + NLA_ALIGN(bytes.size()));
  std::ranges::copy(bytes, message.data() + start);
}

/// Adds a datagram's messages to the answer, and says whether that completes it.
bool take(View datagram, std::uint32_t sequence, Answer& answer) {
  while (const auto header = value_of<nlmsghdr>(datagram)) {
    if (header->nlmsg_len < sizeof(nlmsghdr) || header->nlmsg_len > datagram.size()) {
      answer.error = EBADMSG;
      return true;
    }
    const View body = datagram.first(header->nlmsg_len).subspan(sizeof(nlmsghdr));
    datagram = after(datagram, header->nlmsg_len);
    if (header->nlmsg_seq != sequence) continue;
    if (header->nlmsg_type == NLMSG_ERROR || header->nlmsg_type == NLMSG_DONE) {
      answer.error = -value_of<int>(body).value_or(0);
      return true;
    }
    answer.messages.emplace_back(body.begin(), body.end());
    if (!(header->nlmsg_flags & NLM_F_MULTI)) return true;
  }
  return false;
}

}  // namespace

std::string text_of(View bytes) {
  const auto length = std::ranges::find(bytes, std::byte{0}) - bytes.begin();
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<std::size_t>(length)};
}

std::vector<Attribute> attributes(View bytes) {
  std::vector<Attribute> found;
  while (const auto header = value_of<nlattr>(bytes)) {
    if (header->nla_len < sizeof(nlattr) || header->nla_len > bytes.size()) break;
    found.push_back(
        {header->nla_type & NLA_TYPE_MASK, bytes.first(header->nla_len).subspan(sizeof(nlattr))});
    bytes = after(bytes, header->nla_len);
  }
  return found;
}

View find(View bytes, int type) {
  for (const Attribute& attribute : attributes(bytes)) {
    if (attribute.type == type) return attribute.payload;
  }
  return {};
}

void append(Buffer& message, int type, View payload) {
  add_padded(message, bytes_of(nlattr{static_cast<std::uint16_t>(sizeof(nlattr) + payload.size()),
                                      static_cast<std::uint16_t>(type)}));
  add_padded(message, payload);
}

Buffer request_about(View header, int name_type, const std::string& interface) {
  Buffer body;
  add_padded(body, header);
  append(body, name_type, std::as_bytes(std::span{interface.c_str(), interface.size() + 1}));
  return body;
}

Socket::Socket()
    : socket_{::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)}, received_(1 << 16) {}

Answer Socket::ask(int type, View body, bool dump) {
  nlmsghdr header{};
  header.nlmsg_len = sizeof header + body.size();
  header.nlmsg_type = type;
  header.nlmsg_flags = NLM_F_REQUEST | (dump ? NLM_F_DUMP : 0);
  header.nlmsg_seq = ++sequence_;
  Buffer request;
  add_padded(request, bytes_of(header));
  add_padded(request, body);
  if (::send(socket_.get(), request.data(), request.size(), 0) < 0) return {errno};

  // The kernel queues its answer inside our own calls, so there is never anything to wait for.
  for (Answer answer;;) {
    const ssize_t size = ::recv(socket_.get(), received_.data(), received_.size(), MSG_DONTWAIT);
    if (size < 0) return {errno};
    if (take(View{received_}.first(size), sequence_, answer)) return answer;
  }
}

}  // namespace fabscope::plugin::netlink
