#include "workloads/job/job_file.h"

#include <fmt/format.h>

#include <set>

#include "workloads/input/toml_file.h"
#include "workloads/job/job.h"
#include "workloads/job/registry.h"

namespace fabscope {
namespace {

constexpr std::int64_t format_version = 1;

class Reader {
 public:
  explicit Reader(std::filesystem::path path) : path_{std::move(path)} {}

  JobFile read() {
    const toml::table root = read_toml(path_);
    if (const toml::node* version = root.get("format_version");
        version && version->value<double>() != format_version) {
      reject(*version, "format_version",
             fmt::format("this release reads version {}. Upgrade fabscope.", format_version));
    }
    JobFile file;
    // One phase may stand at the top level, without a [[phase]] header.
    if (root.contains("workload") && !root.contains("phase")) {
      file.phases.push_back(read_phase(root, &file.defaults));
    } else {
      for (const auto& [key, node] : root) {
        if (key == "phase" || key == "format_version") continue;
        read_option(key.str(), node, file.defaults);
      }
      for (const toml::node& phase : phases(root)) {
        file.phases.push_back(read_phase(*phase.as_table(), nullptr));
      }
    }
    name_the_rest(file.phases);
    return file;
  }

 private:
  [[nodiscard]] const toml::array& phases(const toml::table& root) const {
    const toml::node* node = root.get("phase");
    if (node && node->is_array_of_tables()) return *node->as_array();
    reject(node ? *node : root, "phase",
           "the file needs a `workload` key, or [[phase]] tables with two pairs of brackets.");
  }

  /// `job_options` is where options of the whole job go, if they may stand in this table.
  JobFile::Phase read_phase(const toml::table& table, Options* job_options) {
    JobFile::Phase phase;
    for (const auto& [key, node] : table) {
      const OptionSpec* spec = find_option(key.str());
      if (key == "workload") {
        phase.workload = text_of(key.str(), node);
        phase.origin = origin(node, key.str());
      } else if (key == "name") {
        phase.name = text_of(key.str(), node);
        if (!names_.insert(phase.name).second) {
          reject(node, key.str(), "another phase has this name. Choose a different one.");
        }
      } else if (spec && is_for_whole_job(spec->name)) {
        if (!job_options) {
          reject(node, key.str(),
                 "this holds for the whole job. Move it above the first [[phase]].");
        }
        read_option(key.str(), node, *job_options);
      } else if (key != "format_version" || !job_options) {
        read_option(key.str(), node, phase.options);
      }
    }
    if (phase.origin.empty()) {
      reject(table, "workload",
             "this phase lacks the key. Add one, like workload = \"allreduce\".");
    }
    return phase;
  }

  void read_option(std::string_view key, const toml::node& node, Options& options) const {
    const OptionSpec* spec = find_option(key);
    if (key == "np" || key == "out" || key == "lab") {
      reject(node, key, fmt::format("this belongs to the launch. Give it as --{}.", key));
    }
    if (!spec) {
      reject(node, key,
             "unknown key. Phases are [[phase]] tables, with `workload`, `name` and the "
             "options of `fabscope run WORKLOAD --help`.");
    }
    std::string text = text_of(key, node, spec);
    if (spec->is_path()) text = path_.parent_path() / text;
    options.set(spec->name, text, origin(node, key));
  }

  [[nodiscard]] std::string text_of(std::string_view key, const toml::node& node,
                                    const OptionSpec* spec = nullptr) const {
    if (const auto text = plain_text(node)) return *text;
    if (const auto* flag = node.as_boolean(); flag && spec && (key == "check" || spec->is_flag()))
      return flag->get() ? "1" : "0";
    if (const auto* list = node.as_array(); list && spec && spec->placeholder == "LIST") {
      std::string names;
      for (const toml::node& item : *list) names += text_of(key, item) + ",";
      return names;
    }
    reject(node, key, "this needs a single string or number.");
  }

  void name_the_rest(std::vector<JobFile::Phase>& phases) {
    for (JobFile::Phase& phase : phases) {
      for (int copy = 1; phase.name.empty(); ++copy) {
        const std::string name = phase.workload + (copy > 1 ? fmt::format("-{}", copy) : "");
        if (name.empty()) break;  // Refused later, as no workload's name.
        if (names_.insert(name).second) phase.name = name;
      }
    }
  }

  [[nodiscard]] std::string origin(const toml::node& node, std::string_view key) const {
    return origin_of(path_, node, key);
  }

  [[noreturn]] void reject(const toml::node& node, std::string_view key,
                           const std::string& problem) const {
    throw InputError{fmt::format("{}: {}", origin(node, key), problem)};
  }

  std::filesystem::path path_;
  std::set<std::string> names_;
};

}  // namespace

JobFile read_job_file(const std::filesystem::path& path) { return Reader{path}.read(); }

}  // namespace fabscope
