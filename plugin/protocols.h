// NCCL_PROTO, as far as it bears on a transport.
#pragma once

#include <algorithm>
#include <cctype>
#include <optional>
#include <sstream>
#include <string>

namespace fabscope::plugin {

/// NCCL takes LL128 only where it is safe, unless NCCL_PROTO allows it: by naming it, or by a list
/// after ^ that does not. Its parts, between semicolons, may each be for one collective.
inline bool forces_ll128(std::string protocols) {
  std::ranges::transform(protocols, protocols.begin(),
                         [](unsigned char letter) { return std::toupper(letter); });
  std::istringstream parts{protocols};
  for (std::string part; std::getline(parts, part, ';');) {
    const std::string list = part.substr(part.find(':') + 1);
    if (!list.empty() && list.starts_with('^') == (list.find("LL128") == list.npos)) return true;
  }
  return false;
}

/// Why NCCL must not send over TCP under this NCCL_PROTO; empty if it may.
inline std::optional<std::string> why_not_over_tcp(const std::string& protocols) {
  if (!forces_ll128(protocols)) return std::nullopt;
  return "NCCL_PROTO=" + protocols +
         " forces LL128 on, which can corrupt data over TCP: a GPU may read half of a 128-byte "
         "line. Unset it, or set it to ^LL128.";
}

}  // namespace fabscope::plugin
