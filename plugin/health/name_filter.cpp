#include "plugin/health/name_filter.h"

#include <algorithm>
#include <charconv>
#include <sstream>

namespace fabscope::plugin {

NameFilter::NameFilter(std::string_view text) : text_{text} {
  exclude_ = text.starts_with('^');
  text.remove_prefix(exclude_ ? 1 : 0);
  exact_ = text.starts_with('=');
  text.remove_prefix(exact_ ? 1 : 0);
  std::istringstream list{std::string{text}};
  for (std::string item; std::getline(list, item, ',');) {
    const std::size_t colon = item.find(':');
    Entry entry{item.substr(0, colon), std::nullopt};
    // NCCL 2.30 takes a rail and a plane after the port, which may then be empty.
    if (int port = 0;
        colon != std::string::npos &&
        std::from_chars(&item[colon + 1], &item[item.size()], port).ec == std::errc{}) {
      entry.port = port;
    }
    if (!entry.name.empty()) entries_.push_back(entry);
  }
}

bool NameFilter::lists(std::string_view name, int port, bool whole) const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    return (whole ? name == entry.name : name.starts_with(entry.name)) &&
           entry.port.value_or(port) == port;
  });
}

bool NameFilter::admits(std::string_view name, int port) const {
  return empty() || lists(name, port, exact_) != exclude_;
}

bool NameFilter::names(std::string_view name, int port) const {
  return !exclude_ && lists(name, port, true);
}

}  // namespace fabscope::plugin
