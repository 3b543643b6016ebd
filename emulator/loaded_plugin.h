#pragma once

#include <map>
#include <string>

#include "plugin/abi/any_net.h"
#include "plugin/abi/profiler.h"
#include "plugin/driver_api.h"

namespace fabscope {

/// libnccl-net-fabscope.so, loaded as NCCL would load it. It stays loaded, so NCCL finds the same
/// copy by its bare name.
class LoadedPlugin {
 public:
  /// From ../lib beside this program, or else from the library path. Throws on failure.
  LoadedPlugin();

  [[nodiscard]] const DriverApi& driver() const { return *driver_; }
  /// Throws if it has no version that we know, as around an old plugin.
  [[nodiscard]] abi::AnyNet net() const;
  [[nodiscard]] const abi::ProfilerV5& profiler() const { return *profiler_; }

  void attribute(const char* key, const std::string& value) const {
    driver_->attribute(key, value.c_str());
  }
  spool::Name name(std::string_view text);

 private:
  void* library_;
  const DriverApi* driver_;
  const abi::ProfilerV5* profiler_;
  std::map<std::string, spool::Name, std::less<>> names_;
};

}  // namespace fabscope
