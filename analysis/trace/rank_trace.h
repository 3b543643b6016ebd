#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "analysis/trace/window_tables.h"
#include "plugin/os/time_span.h"

namespace fabscope::trace {

/// Keeps one copy of each string, at a fixed address.
class TextPool {
 public:
  Text operator()(std::string_view text) {
    const auto known = texts_->find(text);
    return known != texts_->end() ? *known : *texts_->emplace(text).first;
  }

 private:
  using Texts = std::set<std::string, std::less<>>;
  std::shared_ptr<Texts> texts_ = std::make_shared<Texts>();
};

using Attribute = std::variant<std::int64_t, double, std::string>;

/// One rank's trace, without its single transfers.
struct RankTrace {
  /// Empty if the attribute is absent or no text.
  [[nodiscard]] std::string text(const std::string& key) const;
  [[nodiscard]] std::optional<double> number(const std::string& key) const;
  [[nodiscard]] std::int64_t integer(const std::string& key, std::int64_t fallback = 0) const;
  /// It was made from another tool's records.
  [[nodiscard]] bool is_imported() const { return attributes.contains("imported_from"); }
  [[nodiscard]] bool may_lack_tables() const {
    return integer("format_version") < 3 || is_imported();
  }

  /// When its process last showed that it lived, or `unknown`.
  [[nodiscard]] std::int64_t last_seen_ns() const;
  /// What to add to its times for Unix times.
  [[nodiscard]] std::int64_t unix_offset_ns() const {
    return integer("clock_zero_unix_ns") - (clock.empty() ? 0 : clock.front().offset_ns);
  }

  std::map<std::string, Attribute> attributes;
  TextPool pool;
  std::vector<PhaseRow> phases;
  std::vector<OperationRow> operations;
  std::vector<TotalRow> totals;
  std::vector<ConnectionRow> connections;
  std::vector<DeviceRow> devices;
  std::vector<ClockRow> clock;
  std::vector<DetailRow> detail;  ///< Empty unless it has windows.
  /// These come only from `read_windows`.
  std::vector<OperationWindowRow> operation_windows;
  std::vector<ConnectionWindowRow> connection_windows;
  std::vector<CounterWindowRow> counter_windows;
  /// The rest come only with the operations.
  std::vector<CallCountRow> call_counts;
  std::vector<QueuePairRow> queue_pairs;
  std::vector<MarkRow> marks;
  std::vector<CounterRow> counters;
  std::vector<CounterDeltaRow> counter_deltas;
  /// Visits the single transfers, and then their shares, a batch at a time. May be empty.
  std::function<void(const std::function<void(const TransferRow&)>&,
                     const std::function<void(const ShareRow&)>&)>
      read_transfers;
};

/// Who timed the completions on some connections.
struct StampSources {
  StampSources& add(const std::vector<ConnectionRow>& connections);
  /// hardware, software or mixed. The kernel's timestamps are software's.
  [[nodiscard]] std::string name() const;

  bool hardware = false;
  bool kernel = false;
  bool polling = false;
};

/// Reads a sealed trace. Throws std::runtime_error, naming the file, if it is damaged or newer.
RankTrace read_rank_trace(const std::filesystem::path& path, bool with_operations = true);

class Hdf5File;
/// The same, where `read_rest` reads what grows with the run, or a part of that.
RankTrace read_rank_trace(const std::filesystem::path& path,
                          const std::function<void(const Hdf5File&, RankTrace&)>& read_rest);
void read_detail(const Hdf5File& file, RankTrace& trace, bool with_operations);
/// Adds them to a trace that came from that file, if it has any.
void read_windows(const std::filesystem::path& path, RankTrace& trace);

/// The stretches of which it has all `operations` or all `transfers`, in Unix time. One that
/// reaches an end of the run is open there.
std::vector<TimeSpan> kept_spans(const RankTrace& trace, Text of);

std::string rank_file_name(int rank);
/// The sealed traces in a folder, by rank.
std::map<int, std::filesystem::path> find_rank_files(const std::filesystem::path& folder);

using ReadTransfers = decltype(RankTrace::read_transfers);

/// Those of the file that `trace` came from, which is opened anew at each call. The `skipped`
/// columns of `transfers` are not read, and their names must outlive the result. Batches
/// that have no completion in `span` may be left out.
ReadTransfers single_transfers_of(const std::filesystem::path& path, const RankTrace& trace,
                                  std::span<const std::string_view> skipped = {},
                                  TimeSpan span = {0, open_end_ns});

/// A key for the connection and queue pair of a transfer or a share.
template <typename Row>
std::uint64_t queue_pair_key(const Row& row) {
  return static_cast<std::uint64_t>(row.connection) << 32 |
         static_cast<std::uint32_t>(row.queue_pair);
}

}  // namespace fabscope::trace
