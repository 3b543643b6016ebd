#include "analysis/hosts/links/marks.h"

#include <algorithm>

#include "workloads/input/options.h"
#include "workloads/input/text.h"
#include "workloads/input/toml_file.h"

namespace fabscope::links {

Marks read_marks(const std::filesystem::path& file, Marks marks) {
  Options values;
  for (const auto& [written, node] : read_toml(file)) {
    std::string key = folded(written.str());
    std::ranges::replace(key, '_', '-');
    values.set(key, plain_text(node).value_or(""), origin_of(file, node, written.str()));
  }
  std::string keys;
  for (const Marks::Spec& spec : mark_specs) {
    marks.*spec.limit = values.real(spec.key, 0, 1).value_or(marks.*spec.limit);
    keys.append(keys.empty() ? "" : ", ").append(spec.key);
  }
  values.reject_unused("the pass marks, which are " + keys);
  return marks;
}

}  // namespace fabscope::links
