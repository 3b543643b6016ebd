#include "analysis/render/json_values.h"
#include "workloads/core/operation.h"

namespace fabscope {

static Json json(const Value& value) {
  return std::visit(Overloaded{[](std::monostate) { return Json{}; },
                               [](const auto& known) { return json(known); }},
                    value.held());
}

static Json json(const Figure& figure) {
  return {{"key", figure.key},
          {"label", figure.label},
          {"unit", figure.unit},
          {"value", json(figure.value)},
          {"observation_point", figure.observation_point}};
}

static Json json(const Section::Flow& flow) {
  return {{"from", flow.from},
          {"to", flow.to},
          {"bytes", json(flow.bytes)},
          {"goodput_bits_per_s", json(flow.goodput)}};
}

static Json json(const Section::Series& series) {
  return {{"label", series.label},   {"x_label", series.x_label},
          {"x_unit", series.x_unit}, {"y_unit", series.y_unit},
          {"x", series.x},           {"y", series.y}};
}

static void add_by_key(Json& object, const Figures& figures) {
  for (const Figure& figure : figures) {
    const std::optional<double> number = figure.value.number();
    object[figure.key] = number && figure.unit == "bool" ? Json(*number != 0) : json(figure.value);
  }
}

Json json(const Section& section) {
  const bool has_nic_figures =
      std::ranges::count(section.figures, "nic", &Figure::observation_point) > 0;
  Json object{{"phase", section.phase}, {"workload", section.workload}};
  object["size_bytes"] = section.size.count > 0 ? json(section.size) : Json{};
  object["observation_point"] =
      section.is_measured ? Json(has_nic_figures ? "endpoint and nic" : "endpoint") : Json{};
  add_by_key(object, section.figures);
  for (const Section::Table& table : section.tables) {
    Json& rows = table.key.empty() ? object : object[table.key] = Json::object();
    for (const Section::Table::Row& row : table.rows) add_by_key(rows[row.key], row.figures);
  }
  object["figures"] = json(section.figures);
  if (!section.is_measured) {
    for (Json& figure : object["figures"]) figure["observation_point"] = nullptr;
  }
  object["flows"] = json(section.flows);
  object["series"] = json(section.series);
  object["notes"] = section.notes;
  return object;
}

}  // namespace fabscope
