// What a report says, before it is set as a page. All text is plain, and may be a user's.
#pragma once

#include <array>
#include <variant>

#include "analysis/diagnosis/diagnosis.h"
#include "analysis/render/html/chart.h"
#include "analysis/render/table.h"
#include "analysis/render/text.h"
#include "analysis/render/verdict.h"

namespace fabscope::html {

struct Heading {
  std::string text;
  std::string label{};  ///< Such as the backend, which holds for all below it.
};

struct Paragraph {
  std::string text;
};

struct Bullets {
  std::vector<std::string> items;
};

/// Text whose lines and spaces are kept.
struct Verbatim {
  std::string title, text;
};

/// An empty value is shown as unknown.
struct FactList {
  Facts facts;
  std::string folded_under{};  ///< If not empty, it is shown only after a click on this.
};

/// The fabric's layers, from the top.
struct Diagram {
  struct Layer {
    std::string name;
    std::int64_t count;  ///< 0 if not known.
    std::string links_below{};
  };
  std::vector<Layer> layers;
};

/// The cables that the job used, with those marked that the findings name.
struct FabricMap {
  std::vector<Cable> cables;
  std::vector<Finding> findings;
};

/// Empty if no finding is on it.
std::string draw(const FabricMap& map);

/// What is wrong at one place.
struct Card {
  Heading heading;
  Facts facts;
};

struct FindingCard {
  Finding finding;
  std::string seen_in;
  std::int64_t times = 1;  ///< In how many of a suite's cases it was found. This is the costliest.
};

using Block = std::variant<Heading, Paragraph, Bullets, Verbatim, FactList, Diagram, FabricMap,
                           Card, FindingCard, TitledTable, Chart>;

/// An acceptance test's own, and then the drafts' sections, with the results before the equipment.
enum class Part {
  repairs,
  marks,
  findings,
  primary,
  secondary,
  health,
  anomalies,
  repeatability,
  device,
  topology,
  configuration,
  hosts,
};
inline constexpr std::size_t part_count = 12;

class Document {
 public:
  /// What is added from now on is of this run, log or suite. With a `heading`, each part gets that
  /// before the first of it.
  void turn_to(std::string source, std::string backend, const std::optional<Heading>& heading) {
    source_ = std::move(source);
    backend_ = std::move(backend);
    pending_.fill(heading);
  }

  void add(Part part, Block block);
  void add_all(Part part, auto blocks) {
    for (auto& block : blocks) add(part, std::move(block));
  }

  [[nodiscard]] const std::vector<Block>& blocks(Part part) const {
    return parts_[static_cast<std::size_t>(part)];
  }

  std::string title, subtitle;
  Verdict verdict;
  bool is_acceptance = false;  ///< It then leaves out the parts that are empty.

 private:
  std::array<std::vector<Block>, part_count> parts_;
  std::array<std::optional<Heading>, part_count> pending_;
  std::string source_, backend_;
};

/// A page starts with this.
inline constexpr std::string_view page_signature = "<!DOCTYPE html>\n<!-- A fabscope report. -->\n";

/// One file of HTML, with no script and nothing to fetch.
std::string to_page(const Document& document);
/// The verdict and the charts.
std::string to_json(const Document& document);

}  // namespace fabscope::html
