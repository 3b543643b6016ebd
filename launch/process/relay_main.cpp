// fabscope-relay: the part of `fabscope analyze` that runs under MPI. Each rank has a worker that
// reads files. The first also passes on the questions of its parent, whose channel is its standard
// input. It tells how many workers there are. It then gets pairs of messages: a worker's number,
// and a question or, for that worker's answer, nothing. An empty answer is that of one that died.
#include <thread>

#include "analysis/reading/remote.h"
#include "emulator/world.h"
#include "workloads/input/input_error.h"

namespace fabscope {
namespace {

constexpr World::Tag tag = World::Tag::note;

void post(World& world, int to, std::string_view message) {
  world.post(to, tag, std::as_bytes(std::span{message}));
}

/// It sleeps, since the workers need the CPU.
std::string await(World& world, int from) {
  for (;; std::this_thread::sleep_for(std::chrono::microseconds{200})) {
    if (const auto letter = world.take(tag, from))
      return {reinterpret_cast<const char*>(letter->bytes.data()), letter->bytes.size()};
  }
}

void serve(World& world, reading::Workers& own) {
  for (std::string question; !(question = await(world, 0)).empty();) {
    own.ask(0, question);
    post(world, 0, own.answer(0).value_or(""));
  }
}

void relay(World& world, reading::Workers& own) {
  const reading::Channel parent{Descriptor{STDIN_FILENO}};
  std::vector<bool> owes_answer(world.size());
  parent.send(std::to_string(world.size()));
  while (const auto number = parent.receive()) {
    const int worker = std::stoi(*number);
    const std::string question = parent.receive().value_or("");
    owes_answer[worker] = !question.empty();
    if (question.empty()) {
      parent.send(worker == 0 ? own.answer(0).value_or("") : await(world, worker));
    } else if (worker == 0) {
      own.ask(0, question);
    } else {
      post(world, worker, question);
    }
  }
  for (int worker = 1; worker < world.size(); ++worker) {
    if (owes_answer[worker]) await(world, worker);
    post(world, worker, "");
  }
}

int run() {
  World world;
  return world.run([&] {
    const std::vector<std::string> versions = world.gather(FABSCOPE_VERSION);
    world.together([&] {
      require_same_world(world, std::nullopt);
      if (versions.front() != FABSCOPE_VERSION)
        throw InputError{"the hosts have different releases of fabscope. Use one on all."};
    });
    reading::LocalWorkers own{reading::read_as_asked, 1};
    world.rank() == 0 ? relay(world, own) : serve(world, own);
    world.flush();
    return 0;
  });
}

}  // namespace
}  // namespace fabscope

int main(int argc, char** argv) {
  if (argc == 2 && argv[1] == std::string_view{"--for-analyze"}) return fabscope::run();
  std::fputs("fabscope: fabscope-relay is started by `fabscope analyze`. Run that instead.\n",
             stderr);
  return 2;
}
