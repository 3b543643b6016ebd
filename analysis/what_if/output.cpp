#include "analysis/output/json_values.h"
#include "analysis/report.h"

namespace fabscope {

void add_what_if_json(Json& document, const Report& /*report*/) { static_cast<void>(document); }
std::string describe_what_if(const Report& /*report*/) { return ""; }

}  // namespace fabscope
