// A run in other programs' formats. Each trace is read a batch of rows at a time.
#pragma once

#include <filesystem>
#include <functional>

#include "analysis/report.h"
#include "analysis/trace/hdf5_file.h"

namespace fabscope::exports {

/// The traces that are to be exported.
class Traces {
 public:
  Traces() = default;
  /// Seals what is unsealed. `ranks` is like "0,4-7", or empty for all. Throws InputError.
  Traces(const std::filesystem::path& folder, const std::string& ranks);

  using Visitor = std::function<void(int rank, const trace::RankTrace&, const trace::Hdf5File&)>;
  void visit(const Visitor& visitor) const;

  std::vector<std::string> problems;  ///< Of traces that are left out.

 private:
  /// Reads each as the analysis does, in a process that damage may kill, and keeps those of the run
  /// that it would take. Returns how many ranks that had.
  std::int64_t keep_sound_ones();

  std::map<int, std::filesystem::path> files_;
};

/// One file in the JSON trace format, which Perfetto opens. It replaces only an earlier one.
void write_perfetto(Traces& traces, const std::filesystem::path& out);

/// A new folder, with a file for each table of the traces and for each list in the report's JSON.
void write_csv(Traces& traces, const std::function<Report()>& analyze,
               const std::filesystem::path& out);

}  // namespace fabscope::exports
