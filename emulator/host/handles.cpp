#include "emulator/host/handles.h"

#include <cstring>
#include <utility>

namespace fabscope::host {

void Handles::send(int to, const LinkId& link, std::string_view handle) {
  const std::string letter =
      std::string{reinterpret_cast<const char*>(&link), sizeof link}.append(handle);
  world_.post(to, World::Tag::connection, std::as_bytes(std::span{letter}));
}

void Handles::collect() {
  while (const auto letter = world_.take(World::Tag::connection)) {
    LinkId link{};
    std::memcpy(&link, letter->bytes.data(), sizeof link);
    arrived_[link].assign(reinterpret_cast<const char*>(letter->bytes.data()) + sizeof link,
                          letter->bytes.size() - sizeof link);
    if (link.sender != world_.rank()) to_relay_.push_back(link);
  }
}

std::optional<std::string> Handles::take(const LinkId& link) {
  collect();
  const auto entry = arrived_.extract(link);
  return entry ? std::optional{entry.mapped()} : std::nullopt;
}

std::vector<LinkId> Handles::take_requests_to_relay() {
  collect();
  return std::exchange(to_relay_, {});
}

}  // namespace fabscope::host
