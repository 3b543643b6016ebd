// Makes the reference from the declarations of the commands and workloads.
// usage: fabscope-manual > docs/reference.md
//        fabscope-manual DIR                     writes the man pages there
#include <fmt/format.h>

#include <regex>

#include "analysis/render/whole_file.h"
#include "launch/commands/commands.h"
#include "workloads/job/job.h"
#include "workloads/job/registry.h"

namespace fabscope {
namespace {

struct Entry {
  std::string names, fallback, meaning;

  bool operator==(const Entry&) const = default;
};

struct Topic {
  std::string name, summary, usage;
  std::vector<Entry> entries;
  std::string shared{};  ///< Names the options that an earlier topic describes.
};

Entry entry_of(const OptionSpec& spec) {
  return {fmt::format("{}{}{}", flags_of(spec, ", "), spec.is_flag() ? "" : " ", spec.placeholder),
          spec.default_text(), spec.meaning()};
}

std::vector<Entry> entries_of(const OptionSpecs& specs) {
  std::vector<Entry> entries(specs.size());
  std::ranges::transform(specs, entries.begin(), entry_of);
  return entries;
}

Topic topic_of(const CommandSpec& command) {
  Topic topic{command.name, command.help, fmt::format("fabscope {}", command.name), {}};
  for (const Subject& subject : command.subjects) {
    topic.usage +=
        subject.given == Given::optionally
            ? fmt::format(" [{}]", subject.name)
            : fmt::format(" {}{}", subject.name, subject.given == Given::repeatedly ? "..." : "");
    topic.entries.push_back({subject.name, "", subject.help});
  }
  for (const std::vector<Flag>& flags : command.flags) {
    for (const Flag& flag : flags) {
      topic.entries.push_back(entry_of(flag));
      if (flag.given == Given::always) topic.usage += " " + topic.entries.back().names;
    }
  }
  if (command.prints_json) topic.usage += " [--json]";
  if (command.takes_job_flags) topic.usage += " [WORKLOAD OPTION...]";
  if (command.after_dashes) {
    topic.usage += " [-- ARGUMENT...]";
    topic.summary += fmt::format(". {}", command.after_dashes);
  }
  return topic;
}

std::vector<Topic> command_topics() {
  std::vector<Topic> topics;
  std::ranges::transform(all_commands(), std::back_inserter(topics), topic_of);
  return topics;
}

std::vector<Topic> workload_topics() {
  std::vector<Topic> topics{{"Any job",
                             "These hold for all phases, and stand at the top of a workload file",
                             "", entries_of(whole_job_options())}};
  for (const WorkloadSpec& workload : workload_specs()) {
    topics.push_back({std::string{workload.name}, std::string{workload.summary}, "",
                      entries_of(workload.options)});
  }
  return topics;
}

/// An option that an earlier topic has in the same form is only named.
std::vector<Topic> without_repeats(std::vector<Topic> topics) {
  for (auto topic = topics.begin(); topic != topics.end(); ++topic) {
    std::erase_if(topic->entries, [&](const Entry& entry) {
      const bool is_repeat = std::any_of(topics.begin(), topic, [&](const Topic& other) {
        return std::ranges::count(other.entries, entry) > 0;
      });
      const std::string name = entry.names.substr(0, entry.names.find_first_of(", "));
      if (is_repeat)
        topic->shared += fmt::format("{}`{}`", topic->shared.empty() ? "" : ", ", name);
      return is_repeat;
    });
  }
  return topics;
}

std::string sentence(const std::string& text) { return text.ends_with('.') ? text : text + "."; }

std::string markdown(const Topic& topic) {
  std::string text = fmt::format("\n### {}\n\n{}\n", topic.name, sentence(topic.summary));
  if (!topic.usage.empty()) text += fmt::format("\n    {}\n", topic.usage);
  if (!topic.shared.empty()) text += fmt::format("\nAs above: {}.\n", topic.shared);
  if (!topic.entries.empty()) text += "\n| Option | Default | Meaning |\n|---|---|---|\n";
  const auto cell = [](const std::string& words) {
    return std::regex_replace(words, std::regex{R"(\|)"}, R"(\|)");
  };
  for (const auto& [names, fallback, meaning] : topic.entries)
    text += fmt::format("| `{}` | {} | {} |\n", cell(names), cell(fallback), cell(meaning));
  return text;
}

std::string roff(const std::string& text) {
  return "\\&" + std::regex_replace(text, std::regex{R"([-\\])"}, R"(\$&)");
}

std::string roff(const std::vector<Entry>& entries) {
  std::string text;
  for (const auto& [names, fallback, meaning] : entries) {
    text += fmt::format(
        ".TP\n.B {}\n{}\n", roff(names),
        roff(sentence(meaning) + (fallback.empty() ? "" : " Default: " + sentence(fallback))));
  }
  return text;
}

void write_man_pages(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder);
  const auto write = [&](const std::string& name, const std::string& summary,
                         const std::string& body) {
    write_whole(folder / (name + ".1"),
                fmt::format(".TH {0} 1 \"\" \"fabscope {1}\"\n.SH NAME\n{0} \\- {2}\n{3}", name,
                            FABSCOPE_VERSION, roff(summary), body));
  };
  std::vector<Entry> pages;
  for (const CommandSpec& command : all_commands()) {
    const Topic topic = topic_of(command);
    pages.push_back({fmt::format("fabscope-{}(1)", topic.name), "", command.help});
    write("fabscope-" + topic.name, command.help,
          fmt::format(".SH SYNOPSIS\n{}\n.SH DESCRIPTION\n{}\n.SH OPTIONS\n{}", roff(topic.usage),
                      roff(sentence(topic.summary)), roff(topic.entries)));
  }
  std::string workloads;
  for (const Topic& topic : workload_topics()) {
    workloads += fmt::format(".SH {}\n{}\n{}", roff(topic.name), roff(sentence(topic.summary)),
                             roff(topic.entries));
  }
  pages.push_back({"fabscope-workloads(1)", "", "The workloads and their options"});
  write("fabscope-workloads", pages.back().meaning, workloads);
  write("fabscope", program_summary,
        fmt::format(".SH SEE ALSO\n{}.SH EXIT STATUS\n{}\n", roff(pages), roff(exit_statuses)));
}

void print_reference() {
  fmt::print(
      "# Reference\n\n<!-- Generated: build/bin/fabscope-manual > docs/reference.md -->\n\n"
      "Sizes: `K`, `M`, `G`, `KiB` and `MiB` are binary; `KB` and `MB` are decimal. Rates are "
      "decimal bits: `400G`.\nTimes need a unit: `ns`, `us`, `ms`, `s`, `min` or `h`. An option "
      "that does not apply is an error.\n`fabscope run WORKLOAD --help` lists all of one "
      "workload's.\n\nExit status: {}\n\n## Commands\n",
      exit_statuses);
  for (const Topic& topic : without_repeats(command_topics())) fmt::print("{}", markdown(topic));
  fmt::print("\n## Workloads\n");
  for (const Topic& topic : without_repeats(workload_topics())) fmt::print("{}", markdown(topic));
}

}  // namespace
}  // namespace fabscope

int main(int argc, char** argv) try {
  argc > 1 ? fabscope::write_man_pages(argv[1]) : fabscope::print_reference();
} catch (const std::exception& error) {
  std::fprintf(stderr, "fabscope-manual: %s\n", error.what());
  return 1;
}
