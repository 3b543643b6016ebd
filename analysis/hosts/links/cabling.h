// The cables that a fabric was meant to have.
#pragma once

#include <array>
#include <filesystem>

#include "analysis/hosts/links/fabric.h"

namespace fabscope::links {

struct PlannedCable {
  std::array<End, 2> ends;
  double rate = 0;  ///< Bit/s; 0 if not given.
};
using Cabling = std::vector<PlannedCable>;

/// docs/acceptance.md has the format. Throws InputError.
Cabling read_cabling(const std::filesystem::path& file);

/// A host's or a switch's name as it is compared: in lower case, and without its domain.
std::string short_name(const std::string& name);
/// A cable's end as it is compared.
using Plug = std::pair<std::string, std::string>;
Plug plug_of(const End& end);

}  // namespace fabscope::links
