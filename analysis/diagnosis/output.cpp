#include "analysis/output/json_values.h"
#include "analysis/report.h"

namespace fabscope {

void add_diagnosis_json(Json& document, const Report& /*report*/) {
  document["findings"] = Json::array();
}
std::string describe_diagnosis(const Report& /*report*/) { return ""; }

}  // namespace fabscope
