// Sections as tables, for the text and the HTML page alike.
#pragma once

#include <span>

#include "analysis/render/table.h"
#include "analysis/result/section.h"

namespace fabscope {

enum class Shown { main, details, all };

/// The trials of a phase that have the same figures stand side by side. What is not known is left
/// out.
Tables section_tables(std::span<const Section> sections, Shown shown);

/// Its own figures and then its tables', each of those labelled with its row.
Figures all_figures(const Section& section);
/// Those of its `headline` that are known, as numbers.
Figures headline_figures(const Section& section);

}  // namespace fabscope
