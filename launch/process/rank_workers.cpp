#include "launch/process/rank_workers.h"

#include <cstdlib>

#include "launch/process/mpirun.h"

namespace fabscope {

std::optional<int> rank_among_several() {
  if (std::getenv("SLURM_PTY_PORT")) return std::nullopt;  // A shell in a job's first task.
  for (const auto& [size_name, rank_name] :
       {std::pair{"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
        std::pair{"PMI_SIZE", "PMI_RANK"}, std::pair{"SLURM_STEP_NUM_TASKS", "PMIX_RANK"}}) {
    const char* size = std::getenv(size_name);
    const char* rank = std::getenv(rank_name);
    if (!size || !rank) continue;
    if (std::strtol(size, nullptr, 10) < 2) break;
    return static_cast<int>(std::strtol(rank, nullptr, 10));
  }
  return std::nullopt;
}

void become_relay() { become({sibling_program("fabscope-relay"), "--for-analyze"}); }

RankWorkers::RankWorkers()
    : relay_{[](const reading::Channel& channel) {
        ::dup2(channel.descriptor(), STDIN_FILENO);
        become_relay();
      }},
      count_{std::stoul(receive())} {}

void RankWorkers::ask(std::size_t worker, std::string_view question) {
  relay_.channel().send(std::to_string(worker));
  relay_.channel().send(question);
}

std::optional<std::string> RankWorkers::answer(std::size_t worker) {
  ask(worker, "");
  std::string message = receive();
  if (message.empty()) return std::nullopt;
  return message;
}

std::string RankWorkers::receive() const {
  std::optional<std::string> message = relay_.channel().receive();
  if (!message) {
    throw std::runtime_error{
        "the other ranks cannot be reached. Start `fabscope analyze` on every rank with the mpirun "
        "that fabscope was built for, or by itself."};
  }
  return std::move(*message);
}

}  // namespace fabscope
