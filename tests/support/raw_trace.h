// Reads a trace with HDF5's own calls, and none of the analysis's code.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace fabscope::testing {

class RawTrace {
 public:
  RawTrace(const std::filesystem::path& folder, int rank);
  RawTrace(const RawTrace&) = delete;
  RawTrace& operator=(const RawTrace&) = delete;
  ~RawTrace();

  /// Like "transfers/bytes".
  [[nodiscard]] std::vector<std::int64_t> numbers(const std::string& column) const;
  [[nodiscard]] std::vector<std::string> texts(const std::string& column) const;
  [[nodiscard]] std::int64_t attribute(const std::string& name) const;

  struct Transfer {
    std::int64_t bytes, direction, peer, origin, operation, phase, ready_ns, posted_ns,
        completed_ns;
  };
  [[nodiscard]] std::vector<Transfer> transfers() const;

 private:
  std::int64_t file_;
};

}  // namespace fabscope::testing
