#include "emulator/sweep_results.h"

#include <fmt/format.h>

#include <sstream>

#include "analysis/analyze.h"

namespace fabscope {

SweepResults::SweepResults(const World& world, const std::filesystem::path& out) {
  std::string figures;
  world.together([&] {
    const auto load = [&](int rank, bool with_operations) {
      return trace::read_rank_trace(out / trace::rank_file_name(rank), with_operations);
    };
    const Report report = analyze({.ranks = {world.rank()}, .load = load});
    setup = report.setup;
    gpu_bus_id = load(world.rank(), false).text("gpu_bus_id");
    rows.reserve(report.collectives.size());
    for (const CollectiveRow& row : report.collectives) {
      if (!row.average_time || !row.time) continue;
      rows.push_back({row});
      figures += fmt::format("{} {} {} ", row.average_time->count(), row.time->p50.count(),
                             row.wrong.value_or(-1));
    }
  });
  const std::vector<std::string> everyones = world.gather(figures);
  world.together([&] {
    for (const std::string& text : everyones) {
      std::istringstream numbers{text};
      for (Row& row : rows) {
        double average = 0, median = 0;
        std::int64_t wrong = 0;
        numbers >> average >> median >> wrong;
        row.averages.emplace_back(average);
        row.medians.emplace_back(median);
        if (wrong >= 0) row.wrong = row.wrong.value_or(0) + wrong;
      }
      if (numbers && !rows.empty()) continue;
      throw std::runtime_error{fmt::format(
          "a rank's trace lacks results. See why with: fabscope analyze {}", out.string())};
    }
  });
}

}  // namespace fabscope
