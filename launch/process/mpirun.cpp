#include "launch/process/mpirun.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <regex>

#include "launch/process/scratch_folder.h"
#include "workloads/input/input_error.h"
#include "workloads/input/text_file.h"

namespace fabscope {
namespace {

/// On one host MPI needs only shared memory and loopback; probing for more takes seconds. These
/// are variables, so that the user's own settings and --mca arguments win.
Command local_settings() {
  const std::initializer_list<std::pair<std::string, std::string>> settings{
      {"pml", "ob1"},
      {"btl", "self,vader"},
      {"btl_vader_single_copy_mechanism", "none"},  // Containers refuse the others.
      {"oob_tcp_if_include", "lo"}};
  Command assignments;
  for (const auto& [name, value] : settings) {
    std::string variable = "OMPI_MCA_" + name;
    if (!std::getenv(variable.c_str())) assignments.push_back(variable.append("=").append(value));
  }
  return assignments;
}

/// mpirun stumbles over a byte-order mark, CRLF, UTF-16 and MPICH's `name:8`, so it gets a copy
/// without them.
std::string plain_host_file(const std::string& path) {
  const std::regex mpich{R"(^([ \t]{0,99}[\w.@-]{1,255}):(\d{1,9})(?=\s|#|$))",
                         std::regex::multiline};
  const std::string text = std::regex_replace(read_text_file(path), mpich, "$1 slots=$2");
  if (std::ifstream file{path}; std::string{std::istreambuf_iterator{file}, {}} == text)
    return path;
  static const ScratchFolder folder;
  std::string copy = folder.path() / "hosts";
  std::ofstream{copy} << text << '\n';
  return copy;
}

}  // namespace

Mpirun::Mpirun(std::optional<std::int64_t> ranks, Command extra)
    : ranks_{ranks}, extra_{std::move(extra)} {
  auto path = find_program("mpirun");
  if (!path) path = find_program(FABSCOPE_MPIRUN);
  if (!path) throw InputError{"mpirun is not on PATH. Install Open MPI, or load its module."};
  path_ = *path;
}

void Mpirun::spread_over_hosts() {
  if (has_argument({"map-by", "N", "npernode", "pernode", "rankfile", "rf"})) return;
  const bool has_count = ranks_ || has_argument({"np", "n", "c"});
  extra_.insert(extra_.end(), {"--map-by", has_count ? "node" : "ppr:1:node"});
}

bool Mpirun::has_argument(std::initializer_list<std::string_view> names) const {
  return std::ranges::any_of(extra_, [&](std::string_view word) {
    if (!word.starts_with('-')) return false;
    word.remove_prefix(word.starts_with("--") ? 2 : 1);
    return std::ranges::count(names, word.substr(0, word.find('='))) > 0;
  });
}

bool Mpirun::is_local() const {
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  return !has_argument(
             {"H", "host", "hostfile", "machinefile", "default-hostfile", "rankfile", "rf"}) &&
         std::ranges::none_of(std::array{"SLURM_JOB_ID", "PBS_NODEFILE", "LSB_HOSTS", "PE_HOSTFILE",
                                         "OMPI_MCA_orte_default_hostfile"},
                              is_set);
}

bool Mpirun::binds() const {
  return has_argument({"bind-to", "rankfile", "rf", "cpu-list", "cpu-set"}) ||
         std::ranges::any_of(extra_, [](const std::string& word) {
           return word.find(":PE=") != std::string::npos || word.find(":pe=") != std::string::npos;
         });
}

Ending Mpirun::run(const Command& program, Capture capture) const {
  Command words = command(program);
  std::optional<ScratchFolder> session;
  // In a user namespace we pass for root, but may not use root's folder.
  if (is_local() && !std::getenv("OMPI_MCA_orte_tmpdir_base")) {
    words.insert(words.begin() + 1,
                 "OMPI_MCA_orte_tmpdir_base=" + session.emplace().path().string());
  }
  return supervise(words, capture);
}

Command Mpirun::command(const Command& program) const {
  Command command = is_local() ? local_settings() : Command{};
  command.insert(command.begin(), "env");
  command.push_back(path_);
  if (ranks_) command.insert(command.end(), {"-np", std::to_string(*ranks_)});
  if (::geteuid() == 0) command.emplace_back("--allow-run-as-root");
  if (!has_argument({"oversubscribe", "nooversubscribe"})) command.emplace_back("--oversubscribe");
  // Open MPI would give a small job one core per rank, to share with NCCL's proxy.
  if (!binds()) command.insert(command.end(), {"--bind-to", "none"});
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view name =
        std::string_view{*entry}.substr(0, std::string_view{*entry}.find('='));
    if (name.starts_with("NCCL_") || name.starts_with("FABSCOPE_") || name == "LD_LIBRARY_PATH") {
      command.insert(command.end(), {"-x", std::string{name}});
    }
  }
  command.insert(command.end(), extra_.begin(), extra_.end());
  command.insert(command.end(), program.begin(), program.end());
  return command;
}

Command mpirun_arguments(const Options& options, Command extra) {
  for (const std::string key : {"hostfile", "host"}) {
    const auto value = options.get(key, [&](const std::string& text) {
      if (key == "host") return text;
      if (std::filesystem::exists(text)) return plain_host_file(text);
      throw InputError{"there is no file " + text + ". Check the path."};
    });
    if (value) extra.insert(extra.end(), {"--" + key, *value});
  }
  return extra;
}

Command settings_among(const Command& arguments) {
  Command settings;
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    const int length = *word == "--mca" || *word == "-mca"    ? 3
                       : *word == "--prefix" || *word == "-x" ? 2
                                                              : 0;
    if (arguments.end() - word >= length) settings.insert(settings.end(), word, word + length);
  }
  return settings;
}

std::filesystem::path sibling_program(const std::string& name) {
  auto path = std::filesystem::canonical("/proc/self/exe").parent_path() / name;
  if (::access(path.c_str(), X_OK) == 0) return path;
  throw std::runtime_error{path.string() + " is missing. Install the programs together."};
}

}  // namespace fabscope
