// The result of `fabscope accept`, from its JSON.
#pragma once

#include "analysis/render/json_values.h"
#include "analysis/render/table.h"

namespace fabscope::acceptance {

/// Like "Failed: 2 things to mend".
std::string headline(const Json& result);
/// How many hosts and links passed.
std::string extent(const Json& result);
/// Like "host3, mlx5_2, PCI 0000:3a:00.0, module MT2301X".
std::string describe_end(const Json& end);
TitledTable marks_table(const Json& result);
/// The stages that did not run, and the notes.
std::vector<std::string> remarks(const Json& result);

std::string to_text(const Json& result);
/// A row for each cable. It can serve as the next test's cabling file.
std::string to_csv(const Json& result);

}  // namespace fabscope::acceptance
