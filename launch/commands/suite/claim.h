#pragma once

#include <filesystem>

#include "analysis/render/json_values.h"
#include "plugin/os/descriptor.h"

namespace fabscope::suite {

/// A suite's folder, which one process holds and only the same settings may resume. Throws
/// InputError.
class Claim {
 public:
  Claim(const std::filesystem::path& folder, const Json& settings);

  std::string started;

 private:
  void wait_for_orphans(const std::filesystem::path& folder);

  Descriptor lock_;
  Descriptor inherited_lock_;  ///< Our launchers hold it too, until they end.
};

/// A file of the suites and pass marks that come with fabscope.
std::filesystem::path built_in(const std::string& file);

}  // namespace fabscope::suite
