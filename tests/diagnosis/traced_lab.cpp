// Traces the plain NCCL job in the lab, on the CUDA double.
// usage: fabscope-traced-lab OUT RANKS RATE [FAULT...] -- ARGUMENT_OF_THE_JOB...
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "launch/lab/experiment.h"
#include "tests/cuda_double/launch.h"
#include "tests/support/process.h"

int main(int argc, char** argv) try {
  using namespace fabscope;
  const Command words{argv, argv + argc};
  const auto dashes = std::ranges::find(words, "--");
  if (dashes == words.end() || dashes - words.begin() < 4)
    throw InputError{"see its source for its usage"};
  const int ranks = std::stoi(words[2]);
  Options flags;
  flags.set("lab", words[3], "RATE");
  lab::Experiment experiment{lab::Design::read(flags, {words.begin() + 4, dashes}, ranks).value()};
  const std::string namespaces = experiment.arguments().front();
  const testing::Finished done = testing::run(testing::join(
      {{testing::program("fabscope"), "trace", "--transport", "tcp", "--out", words[1], "--"},
       cuda_double::mpirun({.hosts = ranks}),
       {"-x", "NCCL_SOCKET_IFNAME=rail", testing::program("fabscope-test-nccl-job"), "--namespaces",
        namespaces.substr(namespaces.find('=') + 1)},
       {dashes + 1, words.end()}}));
  fmt::print(stderr, "{}", done.err);
  experiment.finish(words[1]);
  return done.status;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 2;
}
