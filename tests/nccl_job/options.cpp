#include "tests/nccl_job/options.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <map>
#include <sstream>
#include <stdexcept>

#include "tests/nccl_job/scenarios.h"

namespace nccl_job {

const char* const usage = R"(usage: fabscope-test-nccl-job [OPTION...] SCENARIO...

Scenarios, which run in the order given:
  allreduce, allgather, reducescatter, broadcast
  alltoall     grouped sends and receives, with a size of its own for each ordered pair
  even-alltoall  the same, with one size
  broadcasts   a broadcast from each rank, in one group
  group        five collectives in one group
  overlap      collectives on the world and on the split at once, on a stream each
  connect      nothing but making and destroying the communicators
  fork         allreduce, and meanwhile a child process that exits
  long         an allreduce every 50 ms
  graph:NAME   that scenario as a CUDA graph, replayed once per iteration
  graph        graph:group

Options:
  --bytes N[,N...]  sizes; K and M are 2^10 and 2^20 (64K)
  --iterations N    for each scenario and size (2)
  --in-flight N     iterations enqueued before the host waits for them (4)
  --seconds N       the least that `long` takes for each size (60)
  --split HOW       reversed, blocks:N (N ranks in a row) or stride:N (every Nth rank)
  --on-split        use the split in place of the world
  --skip-self       in alltoall, a rank sends nothing to itself
  --mixed           after each replay of a graph, call its operations directly too
  --unnamed         do not tell NCCL the communicators' names
  --phases          mark each iteration, if the process has fabscope_phase_begin
  --log DIR         write the lines to DIR/rank-N.jsonl, not to standard output
  --namespaces LIST each rank enters its network namespace, and gets a host name of its own
  --exit N          the exit status if all data is right (0)
)";

namespace {

int number(std::string_view text, int minimum, int maximum = std::numeric_limits<int>::max()) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc{} && end == text.end() && value >= minimum && value <= maximum)
    return value;
  throw std::invalid_argument{"'" + std::string{text} + "' is not a number from " +
                              std::to_string(minimum) + " to " + std::to_string(maximum)};
}

std::vector<std::size_t> sizes(const std::string& list) {
  std::vector<std::size_t> all;
  std::istringstream stream{list + ","};
  for (std::string word; std::getline(stream, word, ',');) {
    const int shift = word.ends_with('K') ? 10 : word.ends_with('M') ? 20 : 0;
    if (shift > 0) word.pop_back();
    all.push_back(static_cast<std::size_t>(number(word, 1)) << shift);
  }
  return all;
}

Split split(const std::string& text) {
  const std::string step = text.substr(text.find(':') + 1);
  if (text == "reversed") return {Split::reversed};
  if (text.starts_with("blocks:")) return {Split::blocks, number(step, 1)};
  if (text.starts_with("stride:")) return {Split::stride, number(step, 1)};
  throw std::invalid_argument{"'" + text + "' is not reversed, blocks:N or stride:N"};
}

Run run(const std::string& word) {
  if (word == "graph") return {"group", true};
  const bool as_graph = word.starts_with("graph:");
  const std::string name = as_graph ? word.substr(word.find(':') + 1) : word;
  if (!is_scenario(name)) throw std::invalid_argument{"there is no scenario '" + name + "'"};
  return {name, as_graph};
}

void set(Options& options, const std::string& name, const std::string& value) {
  if (name == "--bytes") {
    options.sizes = sizes(value);
  } else if (name == "--iterations") {
    options.iterations = number(value, 1);
  } else if (name == "--in-flight") {
    options.in_flight = number(value, 1);
  } else if (name == "--seconds") {
    options.seconds = number(value, 1, 1'000'000);
  } else if (name == "--exit") {
    options.exit_status = number(value, 0, 255);
  } else if (name == "--split") {
    options.split = split(value);
  } else if (name == "--namespaces") {
    options.namespaces = value;
  } else if (name == "--log") {
    options.log_folder = value;
  } else {
    throw std::invalid_argument{"there is no option " + name};
  }
}

}  // namespace

Options parse_options(std::span<char* const> arguments) {
  Options options;
  const std::map<std::string, bool*> flags{{"--on-split", &options.on_split},
                                           {"--skip-self", &options.skip_self},
                                           {"--mixed", &options.mixed},
                                           {"--unnamed", &options.unnamed},
                                           {"--phases", &options.phases}};
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string word = *next++;
    if (!word.starts_with("-")) {
      options.runs.push_back(run(word));
    } else if (flags.contains(word)) {
      *flags.at(word) = true;
    } else {
      set(options, word, next == arguments.end() ? "" : *next++);
    }
  }
  if (options.runs.empty()) throw std::invalid_argument{"no scenario is given"};
  const bool needs_split =
      options.on_split || std::ranges::count(options.runs, "overlap", &Run::scenario) > 0;
  if (needs_split && options.split.kind == Split::none) options.split.kind = Split::reversed;
  return options;
}

}  // namespace nccl_job
