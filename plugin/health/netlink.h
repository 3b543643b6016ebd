// Questions to the kernel over rtnetlink, and the attributes in its answers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plugin/os/bytes.h"
#include "plugin/os/descriptor.h"

namespace fabscope::plugin::netlink {

using View = std::span<const std::byte>;
using Buffer = std::vector<std::byte>;

/// Empty if there are too few bytes.
template <typename Value>
std::optional<Value> value_of(View bytes) {
  if (bytes.size() < sizeof(Value)) return std::nullopt;
  Value value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

using plugin::bytes_of;

/// Up to the first NUL.
std::string text_of(View bytes);

struct Attribute {
  int type;
  View payload;
};

/// The attributes before the first that is malformed.
std::vector<Attribute> attributes(View bytes);

/// The payload of the first attribute of a type; empty if there is none.
View find(View bytes, int type);

void append(Buffer& message, int type, View payload);

/// The body of a request about one interface: its fixed header, and the name as an attribute.
Buffer request_about(View header, int name_type, const std::string& interface);

struct Answer {
  int error = 0;                 ///< An errno.
  std::vector<Buffer> messages;  ///< Without their netlink headers.
};

/// It asks about the network namespace of the thread that made it.
class Socket {
 public:
  Socket();
  Answer ask(int type, View body, bool dump = false);
  [[nodiscard]] int descriptor() const { return socket_.get(); }

 private:
  Descriptor socket_;
  std::uint32_t sequence_ = 0;
  Buffer received_;
};

}  // namespace fabscope::plugin::netlink
