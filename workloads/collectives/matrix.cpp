#include "workloads/collectives/matrix.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "workloads/core/sweep_steps.h"
#include "workloads/input/csv.h"
#include "workloads/input/text.h"
#include "workloads/input/text_file.h"
#include "workloads/model/model_options.h"

namespace fabscope {
namespace {

using Sizes = std::vector<std::vector<std::uint64_t>>;

bool is_size(std::string_view cell) {
  try {
    parse_size(cell);
    return true;
  } catch (const InputError&) {
    const std::vector<std::string> parts = split(cell, '.');
    const bool is_address = parts.size() == 4 && cell.size() - parts[0].size() != 12;
    return !is_address && !cell.empty() && cell.find_first_not_of("0123456789+-.,' ") == cell.npos;
  }
}

std::uint64_t read_size(const CsvReader& row, std::size_t column) {
  const std::string_view cell = row.cell(column);
  if (cell.empty() || cell == "-") return 0;
  const double bytes = is_size(cell) && std::isalpha(static_cast<unsigned char>(cell.back()))
                           ? static_cast<double>(parse_size(cell).count)
                           : row.number(column, "the size", true);
  if (bytes > 0x1p40) row.reject(fmt::format("'{:.60}' is over the limit of 1T.", cell));
  return static_cast<std::uint64_t>(bytes);
}

/// Whether the row's cells from `first` on count the ranks, as a heading does.
bool counts_ranks(const CsvReader& row, std::size_t first, std::size_t ranks) {
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    if (row.cell(first + rank) != fmt::to_string(rank)) return false;
  }
  return row.cells().size() == first + ranks && (first == 0 || !is_size(row.cell(0)));
}

/// The rank of each name, if they differ only in numbers, as do rank0 and rank10 or gpu1 and gpu2.
/// Otherwise their places in `fallback`, if that has the same names; otherwise their own.
std::vector<std::size_t> ranks_of(const std::vector<std::string>& names,
                                  const std::vector<std::string>& fallback) {
  std::set<std::string> stems;
  std::map<std::string, std::size_t> by_number;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const std::string& name = names[i];
    std::string stem, padded;
    for (std::size_t at = 0; at < name.size();) {
      const std::size_t end = std::min(name.find_first_not_of("0123456789", at), name.size());
      stem += end > at ? '0' : name[at];
      padded += end > at ? fmt::format("{:0>20}", name.substr(at, end - at)) : "";
      at = std::max(end, at + 1);
    }
    stems.insert(stem);
    by_number[stem + padded] = i;
  }
  const bool are_distinct = by_number.size() == names.size();
  std::vector<std::size_t> ranks(names.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  if (are_distinct && stems.size() == 1) {
    for (std::size_t rank = 0; const auto& [name, place] : by_number) ranks[place] = rank++;
  } else if (are_distinct && std::ranges::is_permutation(names, fallback)) {
    for (std::size_t i = 0; i < names.size(); ++i)
      ranks[i] = std::ranges::find(fallback, names[i]) - fallback.begin();
  }
  return ranks;
}

Sizes in_rank_order(const Sizes& saved, std::vector<std::string> heading,
                    std::vector<std::string> names) {
  if (heading.size() == saved.size() + 1) heading.erase(heading.begin());
  // Rows and columns are in one order, if only one of them has names.
  if (names.size() != saved.size()) names = heading;
  if (names.size() != saved.size()) return saved;
  if (heading.size() != saved.size()) heading = names;
  const std::vector<std::size_t> rows = ranks_of(names, names);
  const std::vector<std::size_t> columns = ranks_of(heading, names);
  Sizes sizes = saved;
  for (std::size_t from = 0; from < saved.size(); ++from) {
    for (std::size_t to = 0; to < saved.size(); ++to)
      sizes[rows[from]][columns[to]] = saved[from][to];
  }
  return sizes;
}

/// It may have titles, a heading and a first column of names.
Sizes read_sizes(const std::string& path, std::size_t ranks) {
  CsvReader row{path, read_text_file(path, 256)};
  Sizes sizes;
  std::vector<std::string> heading, names;
  bool may_be_heading = false;  // A first row of 0, 1, 2 is one only if a row is left over.
  while (row.next()) {
    const std::vector<std::string>& cells = row.cells();
    const bool has_names = heading.size() == ranks + 1;
    if (sizes.empty() && (std::ranges::none_of(cells, is_size) ||
                          (!has_names && cells.size() == ranks + 1 && cells[0].empty()) ||
                          (!has_names && counts_ranks(row, 1, ranks)))) {
      if (row.find({"src", "source", "from"}) && row.find({"dst", "destination", "to"}))
        row.reject(
            "this is a list of pairs. Pivot it to a row for each sender and a column for each "
            "receiver.");
      if (row.find({"total", "grand total", "sum", "all"}) > 0)
        row.reject("totals are no rank. Remove their row and their column.");
      heading = cells;
      continue;
    }
    if (sizes.empty()) may_be_heading = counts_ranks(row, 0, ranks);
    if (sizes.size() == ranks && std::exchange(may_be_heading, false)) sizes.erase(sizes.begin());
    const std::size_t first =
        has_names || (!cells[0].empty() && cells[0] != "-" && !is_size(cells[0]));
    if (cells.size() > first + ranks || sizes.size() == ranks) {
      row.reject(fmt::format("the table has over {} {}. Give --np for as many ranks as it has.",
                             ranks, sizes.size() == ranks ? "rows" : "columns"));
    }
    // Only the diagonal may be left empty at a row's end, so that a lost cell is noticed.
    if (cells.size() + (sizes.size() + 1 == ranks) < first + ranks) {
      row.reject(fmt::format(
          "this row has {} sizes for {} ranks{}. Write 0 where nothing is sent, or change --np.",
          cells.size() - first, ranks,
          first ? fmt::format(", after its name '{:.40}'", cells[0]) : ""));
    }
    if (first) names.push_back(cells[0]);
    auto& line = sizes.emplace_back(ranks);
    for (std::size_t to = 0; to < ranks; ++to) line[to] = read_size(row, first + to);
  }
  if (sizes.size() < ranks) {
    throw InputError{fmt::format("{} has {} rows of sizes for {} ranks. Give a row per sender.",
                                 path, sizes.size(), ranks)};
  }
  return in_rank_order(sizes, std::move(heading), std::move(names));
}

class Matrix final : public Workload {
 public:
  explicit Matrix(const WorkloadInput& input)
      : name_{input.name},
        repeats_{input.options},
        scale_{input.options},
        sizes_{*input.options.get(
            option::matrix.name,
            [&](const std::string& path) { return read_sizes(path, input.ranks); })},
        sent_(input.ranks),
        received_(input.ranks) {
    repeats_.compute = scale_.factor * input.options[option::compute];
    repeats_.graph_launches = input.options[option::cudagraph];
    for (int from = 0; from < input.ranks; ++from) {
      sizes_[from][from] = 0;
      for (int to = 0; to < input.ranks; ++to) {
        sizes_[from][to] = scale_.of(static_cast<double>(sizes_[from][to])).count;
        sent_[from] += sizes_[from][to];
        received_[to] += sizes_[from][to];
      }
    }
    if (std::ranges::max(sent_) == 0)
      input.options.reject(option::matrix, "no rank sends to another. Give a size above 0.");
  }

  Task run(Rank& rank) const override {
    const Group world = rank.world();
    const Allocation input = rank.allocate({sent_[world.index]});
    const Allocation output = rank.allocate({received_[world.index]});
    Exchange exchange{"matrix", Datatype::uint8};
    const auto add = [](std::vector<Message>& messages, int peer, Buffer buffer,
                        std::uint64_t bytes) {
      const Buffer last = messages.empty() ? Buffer{} : messages.back().buffer;
      if (bytes > 0) messages.push_back({peer, buffer.slice(last.offset + last.bytes, bytes)});
    };
    for (int distance = 1; distance < world.size; ++distance) {
      const int to = (world.index + distance) % world.size;
      const int from = (world.index + world.size - distance) % world.size;
      add(exchange.sends, to, input.buffer(), sizes_[world.index][to]);
      add(exchange.receives, from, output.buffer(), sizes_[from][world.index]);
    }
    const Stream stream = rank.stream("main");
    const auto step =
        make_exchange_step({rank, world, stream, {}, {}, repeats_.compute}, std::move(exchange));
    co_await measure(rank, stream, *step, repeats_, name_, name_);
  }

  [[nodiscard]] Bytes memory_per_rank() const override {
    return {std::ranges::max(sent_) + std::ranges::max(received_)};
  }
  [[nodiscard]] std::optional<double> scale() const override { return scale_.factor; }

  [[nodiscard]] nlohmann::ordered_json describe() const override {
    return {{"phase", name_},
            {"workload", "alltoall"},
            {"matrix", true},
            {"scale", scale_.factor},
            {"compute_s", repeats_.compute.count()},
            {"warmup_iterations", repeats_.warmups},
            {"graph_launches", repeats_.graph_launches}};
  }

 private:
  std::string name_;
  Repeats repeats_;
  Scale scale_;
  Sizes sizes_;
  std::vector<std::uint64_t> sent_, received_;
};

}  // namespace

std::unique_ptr<Workload> make_matrix(const WorkloadInput& input) {
  return std::make_unique<Matrix>(input);
}

}  // namespace fabscope
