// Finds the runs in nccl-tests' standard output, among whatever else the job printed.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <deque>
#include <utility>

#include "analysis/importers/logs/table_lines.h"
#include "workloads/input/text.h"

namespace fabscope::logs {
namespace {

/// A run prints these in this order, though any may be missing.
enum class Stage { version, name, settings, devices, header, rows, footer };

using Settings = std::map<std::string, std::string>;

bool contains(std::string_view line, std::string_view part) { return line.find(part) != line.npos; }

/// Trimmed; empty if the line lacks `marker`.
std::string_view after(std::string_view line, std::string_view marker) {
  const std::size_t at = line.find(marker);
  return at == line.npos ? "" : trim(line.substr(at + marker.size()));
}

std::string_view word_after(std::string_view line, std::string_view marker) {
  const std::string_view rest = after(line, marker);
  return rest.substr(0, rest.find_first_of(" \t"));
}

/// Without colours, tabs and no-break spaces, and with a space after mpirun's tag, which it repeats
/// wherever the program flushed.
std::string cleaned(std::string_view raw) {
  std::string line{raw};
  for (std::size_t at = 0; (at = line.find("\x1b[", at)) != line.npos;) {
    const std::size_t last = line.find_first_not_of("0123456789;?", at + 2);
    line.erase(at, last == line.npos ? last : last + 1 - at);
  }
  for (std::size_t at = 0; (at = line.find("\u00a0", at)) != line.npos;) line.replace(at, 2, " ");
  std::ranges::replace(line, '\t', ' ');
  const std::size_t end = line.find(">:");
  if (end == line.npos) return line;
  if (const std::size_t start = line.rfind('[', end); start != line.npos) {
    const std::string tag = line.substr(start, end + 2 - start);
    for (std::size_t at = end; (at = line.find(tag, at)) != line.npos;) line.erase(at, tag.size());
  }
  line.insert(end + 2, " ");
  return line;
}

/// A launcher's label for the process that printed the line, such as `node1:` or `[1,0]<stdout>:`.
std::string label_of(Words words) {
  const bool is_label = !words.empty() && words[0].ends_with(':') &&
                        (words[0].ends_with(">:") || std::ranges::count(words[0], ':') == 1);
  return std::string{is_label ? words[0] : ""};
}

/// Where NCCL's own `host:pid:tid [gpu] NCCL INFO` starts, at the colon after the host.
std::size_t find_debug_text(std::string_view line) {
  const std::size_t nccl = line.find(" NCCL ");
  const std::size_t gpu = nccl == line.npos ? nccl : line.rfind(" [", nccl);
  if (gpu == line.npos || gpu == 0) return line.npos;
  const std::size_t host_end = line.find_last_not_of("0123456789:", gpu - 1);
  const std::size_t pid = line.find(':', host_end + 1);
  return pid < gpu ? pid : line.npos;
}

/// nccl-tests prints a row in three parts, so NCCL can start a line of its own inside one, with no
/// space between a cell and the host's name.
std::string_view before_debug_text(std::string_view line, const PrintedRun& run) {
  const std::size_t pid = find_debug_text(line);
  if (pid == line.npos) return line;
  line = line.substr(0, pid);
  const std::size_t start = line.rfind(' ') + 1;
  std::string_view glued = line.substr(start);
  std::size_t longest_host = 0;
  for (const auto& [rank, device] : run.devices) {
    if (glued.ends_with(device.host)) longest_host = std::max(longest_host, device.host.size());
  }
  glued.remove_suffix(longest_host);
  if (longest_host == 0) {
    while (!glued.empty() && !is_cell(glued)) glued.remove_suffix(1);
  }
  return line.substr(0, start + glued.size());
}

void read_settings(std::string_view line, Settings& settings) {
  constexpr std::array<std::pair<const char*, const char*>, 9> names{
      {{"nThread ", "threads"},
       {"nGpus ", "gpus_per_thread"},
       {"minBytes ", "min_bytes"},
       {"maxBytes ", "max_bytes"},
       {"warmup iters:", "warmup_iterations"},
       {"agg iters:", "aggregated_iterations"},
       {"validation:", "check"},
       {"graph:", "graph_launches"},
       {"unalign:", "unalign"}}};
  for (const auto& [marker, key] : names) {
    if (contains(line, marker)) settings[key] = word_after(line, marker);
  }
  settings["iterations"] = word_after(after(line, "warmup iters:"), " iters:");
}

/// From NCCL's debug lines, and from a shell's trace or `env`.
void read_environment(std::string_view line, Words words, Settings& settings) {
  if (const std::size_t at = line.find(" set by environment to "); at != line.npos) {
    std::string_view value = after(line, " set by environment to ");
    if (value.ends_with('.')) value.remove_suffix(1);
    const std::string_view before = line.substr(0, at);
    const std::string_view name = before.substr(before.rfind(' ') + 1);
    if (is_network_variable(name)) settings[std::string{name}] = value;
  } else if (contains(line, "NCCL INFO Using network ")) {
    settings["network"] = after(line, "Using network ");
  } else {
    for (const std::string_view word : words) {
      const std::size_t equals = word.find('=');
      if (equals == word.npos || !is_network_variable(word)) continue;
      std::string_view value = line.substr(word.data() - line.data() + equals + 1);
      const bool is_quoted = value.starts_with('\'') || value.starts_with('"');
      value = is_quoted ? value.substr(1, value.find(value[0], 1) - 1) : word.substr(equals + 1);
      settings[std::string{word.substr(0, equals)}] = value;
    }
  }
}

/// What one process printed.
class Stream {
 public:
  explicit Stream(std::deque<PrintedRun>& runs) : runs_{runs} {}

  /// False if the line is none of nccl-tests' own.
  bool read(std::string_view line, Words words) {
    if (read_heading(line) || read_footer(line)) return true;
    if (const auto layout = parse_header(words)) {
      enter(Stage::header);
      layout_ = *layout;
      run_->has_redop_column = layout_.has_redop;
      run_->has_root_column = layout_.has_root;
      run_->counts_wrong = layout_.counts_wrong;
      return true;
    }
    if (find_row(words).empty() && pending_.empty()) return false;
    return read_cells(split_words(before_debug_text(line, run_ ? *run_ : PrintedRun{})));
  }

  /// Keeps what there is of an unfinished row.
  void end_row() {
    if (pending_.empty()) return;
    const std::string text = std::exchange(pending_, "");
    if (auto row = parse_row(split_words(text), layout_); !row) {
      ++run_->garbled_rows;
    } else {
      lacks_cells_ = row->halves < layout_.results;
      if (!row->results.empty()) run_->rows.push_back(std::move(*row));
    }
  }

  [[nodiscard]] PrintedRun* run() const { return run_; }
  [[nodiscard]] bool is_open() const { return run_ && stage_ < Stage::footer; }

 private:
  void enter(Stage stage) {
    end_row();
    const bool may_repeat = stage == Stage::rows || stage == Stage::footer;
    const bool is_interleaved =
        run_ && run_->other_jobs > 0 && (stage_ != Stage::footer || stage >= Stage::devices);
    const bool starts_run =
        !run_ || (!is_interleaved && (stage < stage_ || (stage == stage_ && !may_repeat)));
    // A row that the run outlived was not cut short, but broken up by other output.
    if (std::exchange(lacks_cells_, false) && !starts_run) ++run_->garbled_rows;
    if (starts_run) {
      run_ = &runs_.emplace_back();
      layout_ = {};
    }
    stage_ = stage;
  }

  bool read_heading(std::string_view line) {
    if (contains(line, "-tests version ") && contains(line, "cl-library=")) {
      enter(Stage::version);
      run_->settings["nccl_tests_version"] = word_after(line, "-tests version ");
      if (contains(line, "rccl")) run_->library = "RCCL";
      if (const auto code = parse_whole(word_after(line, "cl-library="))) {
        run_->library_version = version_text(static_cast<int>(*code));
      }
    } else if (contains(line, "Collective test starting:")) {
      enter(Stage::name);
      run_->program = word_after(line, "starting:");
    } else if (contains(line, "nThread ") && contains(line, "nGpus ")) {
      enter(Stage::settings);
      read_settings(line, run_->settings);
    } else if (is_open() && contains(line, "Measured by fabscope ")) {
      const std::string_view library = after(line, "Library:");
      run_->library = fmt::format("{}, run by fabscope-emulator", library);
    } else if (contains(line, "# Using devices")) {
      enter(Stage::devices);
    } else if (is_open() && contains(line, "Blocking Enabled")) {
      run_->settings["blocking"] = "true";
    } else {
      return read_device(after(line, "#"));
    }
    return true;
  }

  bool read_device(std::string_view line) {
    const auto rank = parse_whole(word_after(line, "Rank "));
    if (!line.starts_with("Rank ") || !rank || !is_rank(*rank) || !contains(line, " device "))
      return false;
    if (!run_ || stage_ != Stage::devices) enter(Stage::devices);
    // Each of several jobs that print at once lists a rank 0 of its own.
    if (*rank == 0 && run_->devices.contains(0)) ++run_->other_jobs;
    run_->devices[static_cast<int>(*rank)] = {
        static_cast<int>(parse_whole(word_after(line, "Group ")).value_or(0)),
        std::string{word_after(line, " on ")}, std::string{after(line, "] ")}};
    return true;
  }

  bool read_footer(std::string_view line) {
    if (!run_) return false;
    if (const std::string_view rest = after(line, "Out of bounds values"); !rest.empty()) {
      enter(Stage::footer);
      run_->out_of_bounds = parse_whole(word_after(rest, ":"));
    } else if (const auto mean = parse_printed(word_after(after(line, "Avg bus bandwidth"), ":"))) {
      run_->average_busbw = mean->value;
      run_->is_too_slow = contains(line, "FAILED");
    } else if (contains(line, "Collective test concluded:")) {
      run_->program = word_after(line, "concluded:");
    } else {
      return false;
    }
    return true;
  }

  bool read_cells(Words words) {
    Words cells = find_row(words);
    if (!cells.empty()) {
      enter(Stage::rows);
      prefix_words_ = words.size() - cells.size();
    } else {
      cells = words.subspan(std::min(prefix_words_, words.size()));
      if (pending_.empty() || cells.size() < layout_.width ||
          !std::ranges::all_of(cells.first(layout_.width), is_cell)) {
        return false;
      }
    }
    for (const std::string_view cell : cells) pending_.append(cell).push_back(' ');
    const auto row = parse_row(split_words(pending_), layout_);
    if (!row || row->halves == layout_.results) end_row();
    return true;
  }

  std::deque<PrintedRun>& runs_;
  PrintedRun* run_ = nullptr;
  Stage stage_ = Stage::version;
  Layout layout_;
  std::string pending_;  ///< A row whose other cells may follow.
  std::size_t prefix_words_ = 0;
  bool lacks_cells_ = false;
};

class TextLog {
 public:
  void read(std::string_view line) {
    const std::vector<std::string_view> words = split_words(line);
    Stream& stream = streams_.try_emplace(label_of(words), runs_).first->second;
    const std::size_t runs_before = runs_.size();
    const bool is_own = stream.read(line, words);
    if (runs_.size() > runs_before) {
      runs_.back().command = std::exchange(command_, "");
      runs_.back().settings.merge(std::exchange(environment_, {}));
    }
    if (stream.run()) latest_ = &stream;
    if (!is_own) read_other(line, words);
    if (latest_) note_failure(line, *latest_->run());
  }

  std::vector<PrintedRun> finish() {
    for (auto& [label, stream] : streams_) stream.end_row();
    // Those jobs' first lines began runs that have nothing else.
    for (auto run = runs_.begin(); run != runs_.end(); ++run) {
      for (int left = run->other_jobs;
           left > 0 && run != runs_.begin() && run[-1].rows.empty() && run[-1].failure.empty();
           --left)
        run = runs_.erase(run - 1);
    }
    return {std::move_iterator{runs_.begin()}, std::move_iterator{runs_.end()}};
  }

 private:
  void read_other(std::string_view line, Words words) {
    PrintedRun* open = latest_ && latest_->is_open() ? latest_->run() : nullptr;
    read_environment(line, words, open ? open->settings : environment_);
    for (const std::string library : {"NCCL", "RCCL"}) {
      std::string_view version = word_after(line, library + " version ");
      if (version == ":") version = word_after(after(line, library + " version "), ":");
      if (!open || version.empty() || !parse_whole(version.substr(0, 1))) continue;
      open->library = library;
      open->library_version = version.substr(0, version.find('+'));
    }
    // Only between runs, since a backtrace names the program too.
    for (const std::string_view word : open ? Words{} : words) {
      if (contains(word, "_perf")) command_ = word;
    }
  }

  static void note_failure(std::string_view line, PrintedRun& run) {
    if (!run.failure.empty() || run.out_of_bounds) return;
    for (const char* sign : {"Test NCCL failure", "Test CUDA failure", "Test HIP failure",
                             "Test failure", "Test timeout", "NCCL failure ", "Cuda failure ",
                             "Invalid number of GPUs", "Segmentation fault"}) {
      // NCCL warns of failures that it then works round.
      if (contains(line, sign) && !contains(line, "NCCL WARN") && !contains(line, "NCCL INFO")) {
        run.failure = trim(line.substr(line.find(sign))).substr(0, 200);
        return;
      }
    }
  }

  std::deque<PrintedRun> runs_;
  std::map<std::string, Stream> streams_;
  const Stream* latest_ = nullptr;
  /// For the next run.
  std::string command_;
  Settings environment_;
};

}  // namespace

std::vector<PrintedRun> read_text_log(std::string_view text) {
  TextLog log;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    log.read(cleaned(text.substr(start, end - start)));
    start = end + 1;
  }
  return log.finish();
}

}  // namespace fabscope::logs
