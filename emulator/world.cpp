#include "emulator/world.h"

#include <fmt/format.h>
#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>

#include "analysis/hosts/answers.h"
#include "plugin/os/launcher.h"
#include "workloads/core/units.h"
#include "workloads/input/input_error.h"

namespace fabscope {

// MPI's default error handler ends the job, so no call's result needs a check.
struct World::Requests {
  struct Sending {
    Tag tag;
    std::vector<std::byte> bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  MPI_Request barrier = MPI_REQUEST_NULL;
  std::list<Sending> sendings;
};

namespace {

bool has_finished(MPI_Request& request) {
  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

}  // namespace

World::World() : requests_{std::make_unique<Requests>()} {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size);

  // A host goes by its lowest rank.
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host);
  int leader = rank_;
  MPI_Bcast(&leader, 1, MPI_INT, 0, host);
  MPI_Comm_free(&host);
  hosts_.resize(size);
  MPI_Allgather(&leader, 1, MPI_INT, hosts_.data(), 1, MPI_INT, MPI_COMM_WORLD);

  std::map<int, int> numbers;
  for (int other = 0; other < size; ++other) {
    if (hosts_[other] == leader) local_ranks_.push_back(other);
    hosts_[other] = numbers.try_emplace(hosts_[other], numbers.size()).first->second;
  }
}

World::~World() { MPI_Finalize(); }

int World::local_index() const {
  return static_cast<int>(std::ranges::find(local_ranks_, rank_) - local_ranks_.begin());
}

void World::wait_until(const std::function<bool()>& is_done) const {
  for (const auto start = std::chrono::steady_clock::now(); !is_done(); ::sched_yield()) {
    if (!timeout_ || std::chrono::steady_clock::now() - start < *timeout_) continue;
    throw std::runtime_error{fmt::format(
        "timed out: other ranks have not answered for {}. A peer or a link has stopped.",
        to_text(*timeout_))};
  }
}

template <typename Start>
void World::complete(const Start& start) const {
  MPI_Request request = MPI_REQUEST_NULL;
  start(&request);
  wait_until([&] { return has_finished(request); });
}

void World::together(const std::function<void()>& step) const {
  std::string cause;
  int status = 0;
  try {
    step();
  } catch (const std::exception& error) {
    cause = error.what();
    status = dynamic_cast<const InputError*>(&error) ? 2 : 1;
  }
  const int own = status ? rank_ : size();
  int first = 0;
  complete([&](auto* request) {
    MPI_Iallreduce(&own, &first, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD, request);
  });
  if (first == size()) return;
  if (first == rank_) report_failure(rank_ ? fmt::format("rank {}: {}", rank_, cause) : cause);
  complete([&](auto* request) { MPI_Ibcast(&status, 1, MPI_INT, first, MPI_COMM_WORLD, request); });
  throw Stop{status};
}

std::vector<std::string> World::gather(const std::string& text) const {
  const int length = static_cast<int>(text.size()) + 1;
  int width = 0;
  complete([&](auto* request) {
    MPI_Iallreduce(&length, &width, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD, request);
  });
  std::string own = text;
  own.resize(width);
  std::string all(own.size() * hosts_.size(), '\0');
  // It blocks, which is much faster among many ranks. All have just been heard from.
  MPI_Allgather(own.data(), width, MPI_CHAR, all.data(), width, MPI_CHAR, MPI_COMM_WORLD);
  std::vector<std::string> texts;
  for (std::size_t start = 0; start < all.size(); start += own.size()) {
    texts.emplace_back(&all[start]);
  }
  return texts;
}

std::int64_t World::sum(std::int64_t value) const {
  complete([&](auto* request) {
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD, request);
  });
  return value;
}

void World::broadcast_bytes(std::span<std::byte> bytes) const {
  complete([&](auto* request) {
    MPI_Ibcast(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, 0, MPI_COMM_WORLD, request);
  });
}

void World::begin_barrier() { MPI_Ibarrier(MPI_COMM_WORLD, &requests_->barrier); }

bool World::barrier_passed() { return has_finished(requests_->barrier); }

void World::post(int to, Tag tag, std::span<const std::byte> bytes) {
  auto& sendings = requests_->sendings;
  while (!sendings.empty() && has_finished(sendings.front().request)) sendings.pop_front();
  auto& sending = sendings.emplace_back(Requests::Sending{tag, {bytes.begin(), bytes.end()}});
  // Synchronous, so that its end shows that it has arrived.
  MPI_Issend(sending.bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to,
             static_cast<int>(tag), MPI_COMM_WORLD, &sending.request);
}

void World::flush(std::optional<Tag> tag) {
  for (auto& sending : requests_->sendings) {
    if (!tag || sending.tag == tag) wait_until([&] { return has_finished(sending.request); });
  }
}

std::optional<World::Letter> World::take(Tag tag, std::optional<int> from) {
  int found = 0;
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Status status{};
  MPI_Improbe(from.value_or(MPI_ANY_SOURCE), static_cast<int>(tag), MPI_COMM_WORLD, &found,
              &message, &status);
  if (!found) return std::nullopt;
  int count = 0;
  MPI_Get_count(&status, MPI_BYTE, &count);
  Letter letter{status.MPI_SOURCE, std::vector<std::byte>(count)};
  MPI_Mrecv(letter.bytes.data(), count, MPI_BYTE, &message, MPI_STATUS_IGNORE);
  return letter;
}

World::Letter World::await(Tag tag, int from) {
  std::optional<Letter> letter;
  wait_until([&] { return (letter = take(tag, from)).has_value(); });
  return std::move(*letter);
}

int World::run(const std::function<int()>& program) const try {
  return program();
} catch (const Stop& stop) {
  return stop.status;
} catch (const std::exception& error) {
  report_failure(fmt::format("rank {}: {}", rank_, error.what()));
  abort(1);
}

void World::report_failure(const std::string& reason) {
  fmt::print(stderr, "fabscope: {}\n", reason);
  if (reads_answers) print_answer("failure", reason);
}

void World::abort(int status) {
  std::fflush(nullptr);
  MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

void require_same_world(const World& world, std::optional<int> expected) {
  std::string source = "--np";
  auto size = launcher::first_set(launcher::mpi_size);
  if (!size) size = launcher::first_set(std::array{"SLURM_NTASKS"});
  if (size && !expected) std::tie(source, expected) = std::pair{size->name, size->value};
  if (expected.value_or(world.size()) == world.size()) return;
  std::string library(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  MPI_Get_library_version(library.data(), &length);
  throw InputError{fmt::format(
      "{} says {} ranks, but MPI's world has {}. The launcher probably belongs to another MPI than "
      "{}. Use that one's mpirun, or `srun --mpi=pmix`.",
      source, *expected, world.size(), library.substr(0, std::strcspn(library.c_str(), ",\n")))};
}

}  // namespace fabscope
