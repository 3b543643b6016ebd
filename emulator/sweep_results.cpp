#include "emulator/sweep_results.h"

#include <fmt/format.h>

#include <sstream>

#include "analysis/analyze.h"
#include "analysis/analyzers/common/formulas.h"

namespace fabscope {

SweepResults::SweepResults(const World& world, const std::filesystem::path& out) {
  std::string figures;
  world.together([&] {
    const auto load = [&](int rank, bool with_operations) {
      return trace::read_rank_trace(out / trace::rank_file_name(rank), with_operations);
    };
    const Report report = analyze({.ranks = {world.rank()}, .load = load});
    setup = report.setup;
    const trace::RankTrace heading = load(world.rank(), false);
    gpu_bus_id = heading.text("gpu_bus_id");
    gpu_device = heading.integer("gpu_device", -1);
    rows.reserve(report.collectives.size());
    for (const CollectiveRow& row : report.collectives) {
      if (!row.average_time || !row.time) continue;
      rows.push_back({row});
      figures += fmt::format("{} {} {} {} ", row.ranks, row.average_time->count(),
                             row.time->p50.count(), row.wrong.value_or(-1));
    }
  });
  ports = world.gather(setup.nics.size() == 1 ? setup.nics.front().name : "");
  const std::vector<std::string> everyones = world.gather(figures);
  world.together([&] {
    for (const std::string& text : everyones) {
      std::istringstream numbers{text};
      for (Row& row : rows) {
        double average = 0, median = 0;
        std::int64_t wrong = 0;
        int ranks = 0;
        numbers >> ranks >> average >> median >> wrong;
        if (wrong >= 0) row.wrong = row.wrong.value_or(0) + wrong;
        if (ranks != row.own.ranks) continue;
        row.averages.emplace_back(average);
        row.medians.emplace_back(median);
      }
      if (numbers && !rows.empty()) continue;
      throw std::runtime_error{fmt::format(
          "a rank's trace lacks results. See why with: fabscope analyze {}", out.string())};
    }
  });
}

PairSummary SweepResults::pair_summary() const {
  const auto& [own, averages, medians, wrong] = rows.back();
  const auto slowest = std::ranges::max_element(medians);
  const std::size_t rails = ports.size() / 2;
  const std::size_t rail = (slowest - medians.begin()) % rails;
  return {{8e9 * busbw_gbytes_per_s(own.size, own.algo_factor, *slowest)},
          setup.line_rate.value_or(BitRate{0}).bits_per_s,
          setup.backend,
          setup.transport,
          setup.gpu_memory_connections > 0,
          {ports[rail], ports[rails + rail]}};
}

}  // namespace fabscope
