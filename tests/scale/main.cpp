// fabscope-scale: makes large runs, and reads them as the peer of `analyze`. See measure.py.
#include <fmt/format.h>
#include <hdf5.h>

#include "analysis/reading/reading.h"
#include "analysis/trace/hdf5_file.h"
#include "analysis/trace/run_folder.h"
#include "analysis/trace/seal.h"
#include "analysis/trace/workers.h"
#include "tests/scale/generator.h"
#include "workloads/input/options.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;

constexpr const char* usage =
    "usage: fabscope-scale generate DIR [--pattern=ring|alltoall] [--ranks=N] [--iterations=N]\n"
    "                                   [--pieces=N] [--slow-rank=N]\n"
    "       fabscope-scale read DIR";

void generate(const fs::path& folder, const Options& options) {
  const auto number = [&](const char* key, int low, int high) -> std::optional<int> {
    return options.integer(key, low, high);
  };
  const int ranks = number("ranks", 2, 1 << 16).value_or(1024);
  const SyntheticRun run =
      lifelike_run(options.choice("pattern", {"ring", "alltoall"}) == "alltoall", ranks,
                   number("iterations", 1, 1'000'000).value_or(50),
                   number("pieces", 1, 4000).value_or(1000), number("slow-rank", 0, ranks - 1));
  options.reject_unused("generate");
  trace::require_free_folder(folder);
  const std::string name = fmt::format("synthetic-{}", ::getpid());
  for (int rank = 0; rank < ranks; ++rank) trace::seal(record_rank(run, rank, name, folder));
}

/// With HDF5's own calls, a whole column at a time. Returns the number of transfers.
template <typename Row>
std::size_t read_columns(hid_t file, std::span<const std::string_view> skipped = {}) {
  static std::vector<char> cells;
  const trace::Hdf5Id table{H5Gopen2(file, Row::table, H5P_DEFAULT)};
  std::size_t rows = 0;
  Row::columns([&](const char* name, auto /*member*/) {
    if (std::ranges::count(skipped, name) > 0) return;
    const trace::Hdf5Id column{H5Dopen2(table, name, H5P_DEFAULT)};
    const trace::Hdf5Id type{H5Dget_type(column)};
    rows = H5Sget_simple_extent_npoints(trace::Hdf5Id{H5Dget_space(column)});
    cells.resize(std::max(cells.size(), rows * H5Tget_size(type)));
    if (H5Dread(column, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, cells.data()) < 0)
      throw std::runtime_error{fmt::format("cannot read {}/{}", Row::table, name)};
  });
  return rows;
}

template <typename... Rows>
void read_tables(hid_t file) {
  (read_columns<Rows>(file), ...);
}

/// Reads once each column that the analysis needs, and answers with the number of transfers.
std::string read_needed_columns(std::string_view path) {
  using namespace trace;
  const Hdf5Id file{H5Fopen(std::string{path}.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT)};
  read_tables<PhaseRow, OperationRow, MarkRow, TotalRow, ConnectionRow, DeviceRow, ClockRow,
              QueuePairRow, CounterRow, CounterDeltaRow, ShareRow>(file);
  return std::to_string(read_columns<TransferRow>(file, reading::unused_columns));
}

/// In as many processes as the analysis has.
void read_run(const fs::path& folder) {
  std::vector<std::string> paths;
  for (const auto& entry : trace::find_rank_files(folder)) paths.push_back(entry.second);
  std::uint64_t transfers = 0;
  reading::LocalWorkers{read_needed_columns}.spread(
      paths.size(), [&](std::size_t i) { return paths[i]; },
      [&](std::size_t, const auto& answer) { transfers += std::stoull(answer.value()); });
  fmt::print("{}\n", transfers);
}

void perform(const std::vector<std::string>& arguments) {
  if (arguments.size() == 2 && arguments[0] == "read") return read_run(arguments[1]);
  if (arguments.size() < 2 || arguments[0] != "generate") throw InputError{usage};
  Options options;
  for (const std::string& argument : std::span{arguments}.subspan(2)) {
    const std::size_t equals = argument.find('=');
    if (!argument.starts_with("--") || equals == std::string::npos) throw InputError{usage};
    options.set(argument.substr(2, equals - 2), argument.substr(equals + 1),
                argument.substr(0, equals));
  }
  generate(arguments[1], options);
}

}  // namespace
}  // namespace fabscope::testing

int main(int argc, char** argv) try {
  fabscope::testing::perform({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fabscope-scale: %s\n", error.what());
  return dynamic_cast<const fabscope::InputError*>(&error) ? 2 : 1;
}
