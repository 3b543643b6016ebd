// Chrome's JSON trace format. A rank is a process, and its tracks are threads.
#include <fmt/format.h>

#include <algorithm>

#include "analysis/render/export/export.h"
#include "analysis/render/json_values.h"
#include "analysis/render/shared_clock.h"
#include "analysis/render/whole_file.h"
#include "workloads/input/input_error.h"
#include "workloads/input/json_text.h"

namespace fabscope::exports {
namespace {

using trace::unknown;

constexpr std::string_view perfetto_signature =
    R"({"otherData":{"written_by":"fabscope"},"displayTimeUnit":"ns","traceEvents":[)";

std::string json_string(std::string_view text) { return json_text(Json(text)); }

std::string microseconds_text(std::int64_t ns) {
  return fmt::format("{}{}.{:03}", ns < 0 ? "-" : "", std::abs(ns) / 1000, std::abs(ns) % 1000);
}

/// Like `,"bytes":8`, for those that are known.
std::string known(std::initializer_list<std::pair<const char*, std::int64_t>> numbers) {
  std::string members;
  for (const auto& [name, value] : numbers) {
    if (value != unknown) members += fmt::format(R"(,"{}":{})", name, value);
  }
  return members;
}

class RankEvents {
 public:
  /// Perfetto takes process 0 for the kernel's idle task.
  RankEvents(WholeFile& file, int rank, const trace::RankTrace& trace, TimeSpan span,
             std::int64_t offset_ns)
      : file_{file}, process_{rank + 1}, trace_{trace}, span_{span}, offset_ns_{offset_ns} {
    const std::string backend = trace.text("backend");
    file_.write(
        fmt::format(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":{}}}}})", process_,
                    json_string(fmt::format("rank {} on {}{}", rank, trace.text("host"),
                                            backend.empty() ? "" : ", backend " + backend))));
  }

  /// `next_thread` is the first id that no rank has used.
  void write(const trace::Hdf5File& file, int& next_thread) {
    next_thread_ = &next_thread;
    file.visit<trace::PhaseRow>([&](const trace::PhaseRow& phase) {
      slice("phases",
            json_string(phase.warmup ? fmt::format("{} ({})", phase.name, phase.kind)
                                     : std::string{phase.name}),
            phase.start_ns, phase.end_ns, known({{"iteration", phase.iteration}}));
    });
    trace::TextPool pool;
    const std::vector<trace::MarkRow> marks = file.read<trace::MarkRow>(pool);
    std::int64_t row = 0;
    file.visit<trace::OperationRow>([&](const trace::OperationRow& each) {
      if (!marks.empty()) operations_.push_back({each.start_ns, each.end_ns});
      slice(
          each.stream.empty() ? "operations" : fmt::format("stream {}", each.stream),
          json_string(each.kind), each.start_ns, each.end_ns,
          fmt::format(R"(,"group":{})", json_string(each.group)) +
              known(
                  {{"operation", row++}, {"size_bytes", each.size_bytes}, {"ranks", each.ranks}}));
    });
    file.visit<trace::TransferRow>([&](const trace::TransferRow& each) { transfer(each); });
    for (const trace::MarkRow& each : marks) mark(each);
    file.visit<trace::CounterRow>([&](const trace::CounterRow& each) { counter(each); });
  }

 private:
  struct Row {
    int thread;
    std::int64_t free_from_ns;
  };

  /// Slices on one thread must not cross, so a track has as many as it needs.
  int thread_for(const std::string& track, std::int64_t start_ns, std::int64_t end_ns) {
    std::vector<Row>& rows = tracks_[track];
    auto row =
        std::ranges::find_if(rows, [&](const Row& each) { return each.free_from_ns <= start_ns; });
    if (row == rows.end()) {
      row = rows.insert(row, {(*next_thread_)++, 0});
      event(fmt::format(R"("ph":"M","name":"thread_name","tid":{},"args":{{"name":{}}})",
                        row->thread, json_string(track)));
    }
    row->free_from_ns = end_ns;
    return row->thread;
  }

  void event(const std::string& members) {
    file_.write(fmt::format(",\n{{{},\"pid\":{}}}", members, process_));
  }

  /// One that never ended stays open.
  void slice(const std::string& track, std::string_view name, std::int64_t start_ns,
             std::int64_t end_ns, const std::string& arguments) {
    if (start_ns == unknown || !touches(span_, start_ns, end_ns == unknown ? open_end_ns : end_ns))
      return;
    const bool is_open = end_ns == unknown;
    end_ns = is_open ? INT64_MAX : std::max(start_ns, end_ns);
    event(fmt::format(R"("ph":{},"name":{},"ts":{},"tid":{},"args":{{"observed_at":"endpoint"{}}})",
                      is_open ? R"("B")" : R"("X","dur":)" + microseconds_text(end_ns - start_ns),
                      name, microseconds_text(start_ns + offset_ns_),
                      thread_for(track, start_ns, end_ns), arguments));
  }

  void transfer(const trace::TransferRow& row) {
    const bool sends = row.direction == trace::sending;
    const bool was_posted = row.posted_ns != unknown;
    slice(
        fmt::format("{} rank {}", sends ? "to" : "from",
                    row.peer == unknown ? "?" : fmt::to_string(row.peer)),
        !was_posted ? R"("not posted")"
        : sends     ? R"("send")"
                    : R"("receive")",
        was_posted ? row.posted_ns : row.ready_ns, row.completed_ns,
        known({{"bytes", row.bytes},
               {"operation", row.operation},
               {"connection", row.connection},
               {"ready_before_ns",
                was_posted && row.ready_ns != unknown ? row.posted_ns - row.ready_ns : unknown}}));
  }

  /// Those that an operation times name it, and stand at its start or its end.
  void mark(const trace::MarkRow& row) {
    std::int64_t time_ns = row.time_ns;
    if (time_ns == unknown && row.operation != unknown) {
      const TimeSpan operation = operations_.at(row.operation);
      time_ns = row.name.ends_with("_start") ? operation.start_ns : operation.end_ns;
    }
    if (time_ns == unknown || !touches(span_, time_ns, time_ns)) return;
    event(fmt::format(R"("ph":"i","s":"t","name":{},"ts":{},"tid":{},"args":{{"subject":{}{}}})",
                      json_string(row.name), microseconds_text(time_ns + offset_ns_),
                      thread_for("marks", INT64_MAX, 0), row.subject,
                      known({{"value", row.value}})));
  }

  void counter(const trace::CounterRow& row) {
    if (row.value == UINT64_MAX || !touches(span_, row.time_ns, row.time_ns) || row.device < 0 ||
        row.device >= std::ssize(trace_.devices))
      return;
    const trace::DeviceRow& device = trace_.devices[row.device];
    const std::uint64_t first =
        first_values_.try_emplace({row.device, std::string{row.name}}, row.value).first->second;
    event(fmt::format(R"("ph":"C","name":{},"ts":{},"args":{{"rise":{}}})",
                      json_string(fmt::format("{}:{} {} ({})", device.name, device.port, row.name,
                                              device.observation_point())),
                      microseconds_text(row.time_ns + offset_ns_),
                      row.value - std::min(first, row.value)));
  }

  WholeFile& file_;
  int process_;
  const trace::RankTrace& trace_;
  TimeSpan span_;
  std::int64_t offset_ns_;
  std::vector<TimeSpan> operations_;  ///< For the marks, if there are any.
  int* next_thread_ = nullptr;
  std::map<std::string, std::vector<Row>> tracks_;
  std::map<std::pair<int, std::string>, std::uint64_t> first_values_;
};

}  // namespace

void write_perfetto(Traces& traces, const std::filesystem::path& out) {
  WholeFile file{out, perfetto_signature};
  file.write(perfetto_signature);
  SharedClock clock;
  int next_thread = 1 << 20;  // Above any process's id.
  const char* separator = "\n";
  traces.visit(
      [&](int rank, const trace::RankTrace& trace, const trace::Hdf5File& tables, TimeSpan span) {
        file.write(std::exchange(separator, ",\n"));
        RankEvents{file, rank, trace, span, clock.offset_ns(trace)}.write(tables, next_thread);
      });
  if (*separator != ',') throw InputError{traces.problems.back()};
  file.write("\n]}\n");
  file.finish();
}

}  // namespace fabscope::exports
