// The fabric from its ports upward, with the faulty links marked.
#include <fmt/format.h>

#include <algorithm>

#include "analysis/render/html/document.h"
#include "analysis/render/html/markup.h"

namespace fabscope::html {
namespace {

constexpr double map_width = 900, tier_height = 96;
/// A row has room for so many.
constexpr std::size_t max_ports = 24, max_switches = 8;

enum class Mark { sound, suspect, faulty };

Mark mark_of(const Cable& cable, const std::vector<Finding>& findings) {
  const auto is_at = [&](const auto& place) {
    return cable.rank
               ? place.rank == cable.rank && (place.device.empty() || place.device == cable.device)
               : place.link == std::vector{cable.lower, cable.upper};
  };
  Mark mark = Mark::sound;
  for (const Finding& finding : findings) {
    // Those of a rank's program or clock have no direction.
    if (finding.direction.empty()) continue;
    if (is_at(finding) || std::ranges::count(finding.ranks, cable.rank) > 0) return Mark::faulty;
    if (std::ranges::any_of(finding.alternatives, is_at)) mark = Mark::suspect;
  }
  return mark;
}

class MapPicture {
 public:
  explicit MapPicture(const FabricMap& map) {
    for (const Cable& cable : map.cables) {
      const std::string lower =
          cable.rank ? fmt::format("{} {}", *cable.rank, cable.device) : cable.lower;
      wires_.push_back({&cable, lower, cable.upper.empty() ? "the fabric" : cable.upper,
                        mark_of(cable, map.findings)});
    }
    // The marked ones are sure of a place, and their switches' other cables come next.
    std::set<std::string> near;
    for (const Wire& wire : wires_) {
      if (wire.mark != Mark::sound) near.insert({wire.lower, wire.upper});
    }
    has_mark_ = !near.empty();
    std::ranges::stable_sort(wires_, std::greater{}, [&](const Wire& wire) {
      return std::pair{wire.mark, near.contains(wire.upper)};
    });
    find_tiers();
    for (const Wire& wire : wires_) place(wire);
  }

  std::string draw() {
    if (!has_mark_) return "";
    const double height = tier_height * static_cast<double>(rows_.size() - 1) + 64;
    std::string nodes, lines;
    std::map<std::string, std::pair<double, double>> points;
    for (std::size_t tier = 0; tier < rows_.size(); ++tier) {
      std::ranges::sort(rows_[tier], {}, [&](const Node& node) { return node.order; });
      const double step = map_width / static_cast<double>(rows_[tier].size());
      for (double x = step / 2; const Node& node : rows_[tier]) {
        const double y = height - 48 - tier_height * static_cast<double>(tier);
        const double width = tier == 0 ? 30 : std::min(step - 12, 110.0);
        points[node.name] = {x, y};
        nodes += fmt::format(
            R"(<rect class="node" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="24" rx="4"><title>{}</title></rect>)"
            R"(<text class="middle title" x="{:.1f}" y="{:.1f}">{}</text>)",
            x - width / 2, y - 12, width, escaped(node.title), x, y + 4,
            escaped(node.label.substr(0, 14)));
        x += step;
      }
    }
    std::ranges::reverse(wires_);  // The marked ones are drawn over the rest.
    for (const Wire& wire : wires_) {
      if (!points.contains(wire.lower) || !points.contains(wire.upper)) continue;
      const auto [x1, y1] = points[wire.lower];
      const auto [x2, y2] = points[wire.upper];
      lines += fmt::format(
          R"(<path class="{}" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)",
          std::array{"cable", "cable suspect", "cable faulty"}[static_cast<int>(wire.mark)], x1,
          y1 - 12, x2, y2 + 12);
    }
    return fmt::format(
        R"(<figure><figcaption>Where the findings are</figcaption><svg viewBox="0 0 {} {:.0f}" role="img" )"
        R"(aria-label="Where the findings are">{}{}<text class="middle" x="{}" y="{:.0f}">ports, by rank</text></svg>)"
        R"(<p class="note">Red marks the link of a finding, and dashes what it may be instead.{}</p></figure>)",
        map_width, height, lines, nodes, map_width / 2, height - 14,
        is_part_ ? " Only a part of the fabric is drawn." : "");
  }

 private:
  struct Wire {
    const Cable* cable;
    std::string lower, upper;
    Mark mark;
  };
  struct Node {
    std::string name, label, title;
    std::tuple<std::size_t, std::string, int> order;
  };

  /// A switch is one above the lowest thing that it is cabled to.
  void find_tiers() {
    for (const Wire& wire : wires_) {
      if (wire.cable->rank) tiers_.insert({{wire.lower, 0}, {wire.upper, 1}});
    }
    for (const std::size_t tier : {1, 2}) {
      for (const Wire& wire : wires_) {
        for (const auto& [one, other] :
             {std::tie(wire.lower, wire.upper), std::tie(wire.upper, wire.lower)}) {
          if (tiers_.contains(one) && tiers_[one] == tier) tiers_.try_emplace(other, tier + 1);
        }
      }
    }
  }

  void place(const Wire& wire) {
    for (const std::string* name : {&wire.upper, &wire.lower}) {
      const bool is_port = name == &wire.lower && wire.cable->rank;
      const std::size_t tier = tiers_.try_emplace(*name, name == &wire.upper ? 2 : 1).first->second;
      rows_.resize(std::max(rows_.size(), tier + 1));
      std::vector<Node>& row = rows_[tier];
      if (std::ranges::count(row, *name, &Node::name) > 0) continue;
      const auto on_switch = [&](const Node& node) {
        return std::get<1>(node.order) == wire.upper;
      };
      const bool is_crowded =
          is_port && wire.mark == Mark::sound && std::ranges::count_if(row, on_switch) >= 8;
      if (is_crowded || row.size() == (is_port ? max_ports : max_switches)) {
        is_part_ = true;
        return;
      }
      row.push_back(is_port ? Node{*name,
                                   fmt::to_string(*wire.cable->rank),
                                   wire.cable->device + " on " + wire.cable->lower,
                                   {wire.upper.size(), wire.upper, *wire.cable->rank}}
                            : Node{*name, *name, *name, {name->size(), *name, 0}});
    }
  }

  std::vector<Wire> wires_;
  std::map<std::string, std::size_t> tiers_;
  std::vector<std::vector<Node>> rows_;
  bool has_mark_ = false, is_part_ = false;
};

}  // namespace

std::string draw(const FabricMap& map) { return MapPicture{map}.draw(); }

}  // namespace fabscope::html
