#include "tests/cuda_double/work_queue.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

namespace fabscope::cuda_double {
namespace {

std::mutex queues_mutex;

std::size_t queue_count() {
  const char* text = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  return text && *text ? std::clamp(std::strtol(text, nullptr, 10), 1L, 32L) : 8;
}

}  // namespace

WorkQueue& WorkQueue::choose() {
  static auto* const queues = new std::vector<WorkQueue>(queue_count());
  const std::scoped_lock lock{queues_mutex};
  return *std::ranges::min_element(*queues, {}, &WorkQueue::unfinished_);
}

std::function<void()> WorkQueue::add(std::function<void()> work, Queued queued) {
  const std::scoped_lock lock{queues_mutex};
  ++unfinished_;
  return [this, queued, place = added_++, work = std::move(work)] {
    const auto advance = [&] {
      ++turn_;
      advanced_.notify_all();
    };
    std::unique_lock held{queues_mutex};
    advanced_.wait(held, [&] { return turn_ == place; });
    if (queued == Queued::until_started) advance();
    held.unlock();
    work();
    held.lock();
    if (queued == Queued::until_finished) advance();
    --unfinished_;
  };
}

}  // namespace fabscope::cuda_double
