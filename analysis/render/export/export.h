// A run in other programs' formats. Each trace is read a batch of rows at a time.
#pragma once

#include <filesystem>
#include <functional>

#include "analysis/report.h"
#include "analysis/trace/hdf5_file.h"
#include "analysis/windows/stretch.h"

namespace fabscope::exports {

/// The traces that are to be exported.
class Traces {
 public:
  Traces() = default;
  /// Seals what is unsealed. `ranks` is like "0,4-7", or empty for all. Throws InputError.
  Traces(const std::filesystem::path& folder, const std::string& ranks, const Stretch& stretch = {},
         const std::filesystem::path& scratch = {});

  /// The trace has only its set-up, and `span` is the stretch on its clock.
  using Visitor =
      std::function<void(int rank, const trace::RankTrace&, const trace::Hdf5File&, TimeSpan span)>;
  void visit(const Visitor& visitor) const;

  std::vector<std::string> problems;  ///< Of traces that are left out.

 private:
  /// Reads each as the analysis does, in a process that damage may kill, and keeps those of the run
  /// that it would take. Returns how many ranks that had.
  std::int64_t keep_sound_ones(const Stretch& stretch);

  std::map<int, std::filesystem::path> files_;
  TimeSpan span_{0, open_end_ns};
};

/// Whether any of the known times from `start_ns` to `end_ns` lies in the span, or none is known.
inline bool touches(TimeSpan span, std::int64_t start_ns, std::int64_t end_ns) {
  return (start_ns == trace::unknown && end_ns == trace::unknown) ||
         ((start_ns == trace::unknown ? end_ns : start_ns) < span.end_ns &&
          (std::max(start_ns, end_ns) >= span.start_ns || span.start_ns == 0));
}

/// One file in the JSON trace format, which Perfetto opens. It replaces only an earlier one.
void write_perfetto(Traces& traces, const std::filesystem::path& out);

/// A new folder, with a file for each table of the traces and for each list in the report's JSON.
void write_csv(Traces& traces, const std::function<Report()>& analyze,
               const std::filesystem::path& out);

}  // namespace fabscope::exports
