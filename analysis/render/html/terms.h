#pragma once

#include "analysis/render/text.h"

namespace fabscope::html {

/// The field's words and acronyms that a page uses, each with its meaning.
Facts terms_in(std::string_view page);

}  // namespace fabscope::html
