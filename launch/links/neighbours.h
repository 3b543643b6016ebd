// What the usual tools tell of a NIC's cable, and of the switches beyond it.
#pragma once

#include "analysis/hosts/links/fabric.h"

namespace fabscope::links {

/// From lldpd, at its usual socket if none is given. Empty unless it knows of one switch.
End lldp_neighbour(const std::string& interface, const std::string& socket);
/// Adds its module's serial number and optical power, if `ethtool -m` may read them.
void read_module(Nic& nic);
/// By the subnet manager's routes, between two LIDs.
Path infiniband_path(const std::string& device, int port, const std::string& from,
                     const std::string& to);

// What those make of the tools' output.
End parse_lldp(const std::string& json);
void parse_module(const std::string& text, Nic& nic);
Path parse_ibtracert(const std::string& text);

}  // namespace fabscope::links
