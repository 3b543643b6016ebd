#include "analysis/render/html/document.h"

#include <utility>

namespace fabscope::html {

void Document::add(Part part, Block block) {
  if (auto* chart = std::get_if<Chart>(&block)) {
    std::erase_if(chart->series, [](const Series& series) { return series.x.empty(); });
    if (chart->series.empty()) return;
    chart->source = source_;
    chart->backend = backend_;
  }
  if (const auto* list = std::get_if<Bullets>(&block); list && list->items.empty()) return;
  const auto index = static_cast<std::size_t>(part);
  if (auto heading = std::exchange(pending_[index], std::nullopt))
    parts_[index].emplace_back(std::move(*heading));
  parts_[index].push_back(std::move(block));
}

}  // namespace fabscope::html
