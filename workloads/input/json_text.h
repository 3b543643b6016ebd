#pragma once

#include <nlohmann/json.hpp>

namespace fabscope {

/// On one line, or with `indent`. Bytes that are no UTF-8, as in a file's name, are replaced.
template <typename Json>
std::string json_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// As `--json` prints it.
template <typename Json>
std::string json_document(const Json& value) {
  return json_text(value, 2) + "\n";
}

}  // namespace fabscope
