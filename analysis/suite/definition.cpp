#include "analysis/suite/definition.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "analysis/diagnosis/diagnosis.h"
#include "analysis/suite/conditions.h"
#include "workloads/input/toml_file.h"
#include "workloads/job/registry.h"

namespace fabscope::suite {
namespace {

namespace fs = std::filesystem;
using Names = std::initializer_list<std::string_view>;
using Entry = std::pair<std::string, const toml::node*>;

constexpr std::size_t max_rows = 10'000;

/// In the file's order, which the library does not keep.
std::vector<Entry> entries_of(const toml::table& table) {
  std::vector<Entry> entries;
  entries.reserve(table.size());
  for (const auto& [key, node] : table) entries.emplace_back(key.str(), &node);
  std::ranges::sort(entries, {}, [](const Entry& entry) {
    return std::pair{entry.second->source().begin.line, entry.second->source().begin.column};
  });
  return entries;
}

class SuiteReader {
 public:
  SuiteReader(fs::path file, std::string profile, int ranks)
      : file_{std::move(file)},
        profile_{std::move(profile)},
        ranks_{ranks},
        root_{read_toml(file_)} {}

  Suite read() {
    allow(root_,
          {"format_version", "title", "draft", "quick", "full", "metric", "test", "coverage"});
    if (text(root_, "format_version", "1") != "1")
      reject(root_, "format_version", "this release reads version 1. Upgrade fabscope.");
    allow(table(root_, profile_), {"trials", "longest"});
    Suite suite{file_.stem(), text(root_, "title", file_.stem()), text(root_, "draft")};
    for (const toml::node* node : list(root_, "test")) {
      if (!node->is_table()) reject(*node, "test", "write each as a [[test]] table.");
      const Test test = read_test(*node->as_table());
      if (std::ranges::count(suite.tests, test.id, &Test::id) > 0)
        reject(*node, "id", "another test has it. Choose a different one.");
      suite.tests.push_back(test);
    }
    if (suite.tests.empty()) reject(root_, "test", "a suite needs at least one [[test]] table.");
    for (const toml::node* node : list(root_, "coverage")) {
      const toml::array* cells = node->as_array();
      if (!cells || cells->size() != 4)
        reject(*node, "coverage", "give a section, title, status and reason.");
      auto& line = suite.coverage.emplace_back();
      for (std::size_t i = 0; i < line.size(); ++i) line[i] = text_of((*cells)[i], "coverage");
    }
    return suite;
  }

 private:
  Test read_test(const toml::table& own) {
    allow(own, {"id", "section", "title", "tier", "workload", "notes", "metrics", "congests",
                "provokes", "options", "quick", "full", "search", "plot"});
    Test test{text(own, "id"),
              text(own, "section"),
              text(own, "title", text(own, "id")),
              text(own, "tier", "primary"),
              text(own, "workload"),
              texts(own, "notes")};
    if (test.id.empty() ||
        test.id.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != std::string::npos) {
      reject(own, "id", "a test needs one, of small letters, digits and dashes.");
    }
    if (!find_workload(test.workload))
      reject(own, "workload", "a test needs one of: " + workload_names() + ".");
    if (test.tier != "primary" && test.tier != "secondary" && test.tier != "health") {
      reject(own, "tier", "use primary, secondary or health.");
    }
    test.congests = own["congests"].value_or(false);
    test.provokes = texts(own, "provokes");
    if (!std::ranges::all_of(test.provokes,
                             [](const auto& name) { return find_cause(name).has_value(); }))
      reject(own, "provokes", "list causes of findings, such as [\"incast\", \"link_down\"].");
    for (const std::string& key : texts(own, "metrics")) test.metrics.push_back(metric(key));
    if (test.metrics.empty())
      reject(own, "metrics", "a test needs a list of them, such as [\"goodput_bits_per_s\"].");

    test.rows = {Row{.ranks = ranks_}};
    for (const auto& [key, node] : settings_of(own)) apply(test, key, *node);
    if (own.contains("search")) read_search(test, table(own, "search"));
    const toml::table& plot = table(own, "plot");
    allow(plot, {"kind", "x", "y", "line-rate"});
    test.plot_x = text(plot, "x");
    test.plot = test.plot_x.empty() ? "" : text(plot, "kind", "line");
    test.plot_y = plot.contains("y") ? texts(plot, "y") : std::vector{test.metrics.front().key};
    test.plots_line_rate = plot["line-rate"].value_or(false);
    return test;
  }

  /// The suite's for the profile, the test's, and the test's for the profile. The later holds.
  [[nodiscard]] std::vector<Entry> settings_of(const toml::table& test) const {
    std::vector<Entry> all;
    for (const toml::table* part :
         {&table(root_, profile_), &table(test, "options"), &table(test, profile_)}) {
      for (const Entry& entry : entries_of(*part)) {
        std::erase_if(all, [&](const Entry& earlier) { return earlier.first == entry.first; });
        all.push_back(entry);
      }
    }
    return all;
  }

  void apply(Test& test, const std::string& key, const toml::node& node) const {
    Options value;
    if (const auto plain = plain_text(node)) value.set(key, *plain, origin_of(file_, node, key));
    if (key == "trials" && value.has(key)) {
      test.trials = *value.integer(key, 1, 10'000);
    } else if (key == "longest" || key == "requests-for") {
      (key == "longest" ? test.longest : test.requests_for) = value.time(key);
    } else if (key == "lab-fault") {
      test.lab_faults = {text_of(node, key)};
    } else if (const toml::array* values = node.as_array()) {
      vary(test.rows, key, *values);
    } else {
      for (Row& row : test.rows) set(row, key, node);
    }
  }

  void vary(std::vector<Row>& rows, const std::string& key, const toml::array& values) const {
    if (values.empty() || rows.size() * values.size() > max_rows) {
      reject(values, key, fmt::format("a test has from 1 to {} rows. Change its lists.", max_rows));
    }
    std::vector<Row> varied;
    for (const Row& before : rows) {
      std::set<std::string> seen;
      for (const toml::node& value : values) {
        Row row = before;
        const std::string shown = key == "case" ? set_case(row, value) : set(row, key, value);
        row.parameters.emplace_back(key, shown);
        if (seen.insert(shown).second) varied.push_back(std::move(row));
      }
    }
    rows = std::move(varied);
  }

  std::string set_case(Row& row, const toml::node& node) const {
    const toml::table* options = node.as_table();
    if (!options || !options->contains("name"))
      reject(node, "case", "write each like { name = \"M1\", experts = 8 }.");
    for (const auto& [key, value] : entries_of(*options)) {
      if (key == "name") continue;
      set(row, key, *value);
      if (const OptionSpec* spec = find_option(key)) row.case_options.insert(spec->name);
    }
    return text(*options, "name");
  }

  /// Returns the value as a table shows it.
  std::string set(Row& row, const std::string& key, const toml::node& node) const {
    std::string value = node.is_boolean() ? (node.value_or(false) ? "1" : "0") : text_of(node, key);
    const auto number = [&](const auto& parse) {
      Options own;
      own.set(key, value, origin_of(file_, node, key));
      return *own.get(key, parse);
    };
    if (constexpr std::string_view of_all = " of np"; value.ends_with(of_all)) {
      value.resize(value.size() - of_all.size());
      const double share = number([](const std::string& text) { return parse_real(text, 0, 1); });
      value = fmt::to_string(std::max(1, static_cast<int>(share * ranks_ + 1e-9)));
    }
    if (value == "np" || value == "np-1") value = fmt::to_string(ranks_ - (value != "np"));
    if (key == "np") {
      row.ranks = static_cast<int>(
          number([](const std::string& text) { return parse_integer(text, 1, max_ranks); }));
      return value;
    }
    const OptionSpec* spec = find_option(key);
    if (!spec)
      reject(node, key,
             "unknown key. Use np, case, trials, longest, requests-for, lab-fault, or an option of "
             "`fabscope run`.");
    const bool is_path = spec->is_path();
    row.options[spec->name] =
        is_path ? (file_.parent_path() / value).lexically_normal().string() : value;
    return node.is_boolean() ? (value == "1" ? "yes" : "no") : value;
  }

  void read_search(Test& test, const toml::table& own) const {
    allow(own, {"option", "from", "most", "halvings", "while"});
    Search search{text(own, "option"), own["from"].value_or(1.0), own["most"].value_or(4096.0),
                  own["halvings"].value_exact<std::int64_t>().value_or(4), texts(own, "while")};
    const OptionSpec* spec = find_option(search.option);
    const bool has_range =
        search.from > 0 && search.maximum >= search.from && search.maximum < 1e18;
    if (!spec || !has_range || search.conditions.empty()) {
      reject(own, "search",
             "it needs an `option`, `while` conditions, and `from` above 0 and up to `most`.");
    }
    if (search.halvings < 0 || search.halvings > 30) reject(own, "halvings", "give 0 to 30.");
    search.option = spec->name;
    search.is_whole = spec->placeholder == "N";
    for (const std::string& text : search.conditions) {
      try {
        const std::string metric = Condition::parse(text, test.rows.front().options).metric;
        if (std::ranges::count(test.metrics, metric, &Metric::key) == 0)
          throw InputError{fmt::format("'{:.60}' is not among the test's `metrics`.", metric)};
      } catch (const InputError& error) {
        reject(own, "while", error.what());
      }
    }
    test.search = search;
    test.metrics.insert(test.metrics.begin(),
                        {"highest_" + search.option, "Highest " + search.option, "", "search"});
    for (Row& row : test.rows) row.options[search.option] = fmt::to_string(search.from);
  }

  [[nodiscard]] Metric metric(const std::string& key) const {
    const toml::table& own = table(table(root_, "metric"), key);
    allow(own, {"label", "unit", "at", "per"});
    return {key, text(own, "label"), text(own, "unit"), text(own, "at"), text(own, "per")};
  }

  [[nodiscard]] const toml::table& table(const toml::table& parent, std::string_view key) const {
    static const toml::table none;
    const toml::node* node = parent.get(key);
    if (node && !node->is_table()) reject(*node, key, "this needs a table, in braces.");
    return node ? *node->as_table() : none;
  }

  [[nodiscard]] static std::vector<const toml::node*> list(const toml::table& parent,
                                                           std::string_view key) {
    const toml::node* node = parent.get(key);
    if (!node) return {};
    if (!node->is_array()) return {node};
    std::vector<const toml::node*> items;
    for (const toml::node& item : *node->as_array()) items.push_back(&item);
    return items;
  }

  [[nodiscard]] std::string text_of(const toml::node& node, std::string_view key) const {
    if (const auto plain = plain_text(node)) return *plain;
    reject(node, key, "this needs a string or a number.");
  }

  [[nodiscard]] std::string text(const toml::table& parent, std::string_view key,
                                 const std::string& fallback = "") const {
    return parent.contains(key) ? text_of(*parent.get(key), key) : fallback;
  }

  [[nodiscard]] std::vector<std::string> texts(const toml::table& parent,
                                               std::string_view key) const {
    std::vector<std::string> all;
    for (const toml::node* node : list(parent, key)) all.push_back(text_of(*node, key));
    return all;
  }

  void allow(const toml::table& own, Names keys) const {
    for (const auto& [key, node] : own) {
      if (std::ranges::count(keys, key.str()) == 0)
        reject(node, key.str(), fmt::format("unknown key. Use: {}.", fmt::join(keys, ", ")));
    }
  }

  [[noreturn]] void reject(const toml::node& node, std::string_view key,
                           const std::string& problem) const {
    throw InputError{fmt::format("{}: {}", origin_of(file_, node, key), problem)};
  }

  fs::path file_;
  std::string profile_;
  int ranks_;
  toml::table root_;
};

}  // namespace

std::string Row::name() const {
  std::string words;
  for (const auto& [key, value] : parameters)
    words += fmt::format("{}{}={}", words.empty() ? "" : " ", key, value);
  return words;
}

void Row::replace(const std::string& key, const std::string& value) {
  if (std::exchange(options[key], value) == value) return;
  for (auto& [varied, shown] : parameters) {
    const OptionSpec* spec = find_option(varied);
    if (spec && spec->name == key) shown = value;
    if (varied == "case" && case_options.contains(key))
      shown += fmt::format(" but {}={}", key, value);
  }
}

Suite read_suite(const fs::path& file, const std::string& profile, int ranks) {
  return SuiteReader{file, profile, ranks}.read();
}

}  // namespace fabscope::suite
