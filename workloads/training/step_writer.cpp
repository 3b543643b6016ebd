#include "workloads/training/step_writer.h"

namespace fabscope::training {

StepWriter::StepWriter(const Settings& settings, int position)
    : settings{settings}, position{position} {
  script_.stream(compute_stream);
  const Layout& layout = settings.layout;
  for (const std::string_view name : groups) {
    const bool is_used = name == group::edp   ? layout.parts_experts()
                         : name == group::etp ? settings.model.experts.has_value()
                                              : true;
    const Stride stride = layout.groups(name);
    if (is_used && stride.size > 1) add_group(std::string{name}, stride.members(position));
  }
  last_ = script_.add({Compute{}});  // Nothing of this step starts before the last has ended.
}

int StepWriter::add_group(const std::string& name, std::vector<int> members) {
  script_.groups.push_back({name, std::move(members)});
  return groups_[name] = static_cast<int>(script_.groups.size()) - 1;
}

void StepWriter::await(std::optional<int> action) {
  if (action) awaited_.push_back(*action);
}

void StepWriter::on_compute_stream(Action action) {
  for (; awaited_.size() > 1; awaited_.erase(awaited_.begin()))
    script_.add({Compute{}, 0, -1, awaited_.front()});
  if (!awaited_.empty()) action.after = awaited_.front();
  awaited_.clear();
  last_ = script_.add(std::move(action));
}

void StepWriter::compute(Seconds time) {
  auto* before = std::get_if<Compute>(&script_.actions.back().work);
  if (before && awaited_.empty()) {
    before->duration += time;
  } else {
    on_compute_stream({Compute{time}});
  }
}

/// A size is padded to a share for each rank, as the frameworks do.
Action::Call StepWriter::call(const char* group, Collective kind, Datatype type,
                              double values) const {
  const std::uint64_t element = size_of(type);
  return {kind, type,
          settings.scale.of(values * static_cast<double>(element),
                            element * script_.groups[number_of(group)].members.size())};
}

void StepWriter::blocking(const char* group, Collective kind, Datatype type, double values) {
  if (has(group) && values > 0)
    on_compute_stream({call(group, kind, type, values), 0, number_of(group)});
}

void StepWriter::blocking(const char* group, Action::Messages messages) {
  on_compute_stream({std::move(messages), 0, number_of(group)});
}

std::optional<int> StepWriter::overlapped(const char* stream, const char* group, Collective kind,
                                          Datatype type, double values, std::optional<int> after) {
  if (!has(group) || values <= 0) return std::nullopt;
  return script_.add({call(group, kind, type, values), script_.stream(stream), number_of(group),
                      after.value_or(last_)});
}

int StepWriter::overlapped(const std::string& stream, int group, Action::Messages messages) {
  return script_.add({std::move(messages), script_.stream(stream), group, last_});
}

}  // namespace fabscope::training
