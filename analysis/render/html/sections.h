// How a document is made of its subjects.
#pragma once

#include "analysis/analyzers/common/formulas.h"
#include "analysis/render/html/document.h"
#include "analysis/render/html/subjects.h"

namespace fabscope::html {

inline constexpr std::size_t max_findings = 12;

/// The whole of it, by the functions below.
Document compose(const Subjects& subjects);

Verdict verdict_on(const Subjects& subjects);
/// The device under test, the topology and the hosts.
void add_equipment(Document& document, const Subjects& subjects);
void add_run(Document& document, const Run& run);
/// The part of `add_run` that shows where the time and the bytes went.
void add_closer_look(Document& document, const Run& run);
void add_suite(Document& document, const Suite& suite);
/// One for each cause and place, the costliest first.
std::vector<FindingCard> finding_cards(const Suite& suite);
/// Of one of its tests, as that asks for them.
std::vector<Chart> test_charts(const Suite::Test& test, const Setup& setup);
void add_repeatability(Document& document, const std::vector<Run>& runs);
/// Of the measurements that were `repeated`, so many vary by more than is typical.
std::string variation_statement(std::int64_t varying, std::int64_t repeated);
/// What the workloads' analyzers found.
void add_sections(Document& document, const Report& report);

}  // namespace fabscope::html
