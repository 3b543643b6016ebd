#include "workloads/serving/batch.h"

#include <algorithm>
#include <utility>

#include "workloads/core/random.h"
#include "workloads/serving/schema.h"

namespace fabscope::serving {

/// After the coming step.
std::int64_t Batch::held(const Member& member) const {
  return service_.requests.list[member.request].input_tokens + member.made +
         service_.settings.drafts + 1;
}

/// A request that is alone always runs, even if its drafts do not fit.
std::int64_t Batch::fit_to_capacity(std::vector<Mark>& marks) {
  const Settings& settings = service_.settings;
  std::int64_t used = 0;
  for (const Member& member : running_) used += held(member);
  for (; used > settings.kv_capacity && running_.size() > 1; running_.pop_back()) {
    used -= held(running_.back());
    waiting_.emplace_front(running_.back()).has_cache = false;
    marks.push_back({mark::preempted, running_.back().request});
  }
  std::int64_t lost = 0;
  for (; !waiting_.empty() && std::ssize(running_) < settings.max_batch; waiting_.pop_front()) {
    Member& next = waiting_.front();
    used += held(next);
    if (used > settings.kv_capacity && !running_.empty()) break;
    if (!std::exchange(next.has_cache, true))
      lost += service_.requests.list[next.request].input_tokens + next.made;
    running_.push_back(next);
  }
  return lost;
}

Batch::Step Batch::next_step() {
  const Settings& settings = service_.settings;
  Step step{.tokens = std::vector<std::int64_t>(settings.decode.tp)};
  const std::int64_t recomputed = fit_to_capacity(step.marks);
  const std::int64_t tokens = std::ssize(running_) * (settings.drafts + 1);
  std::int64_t cached = 0;
  for (const Member& member : running_) cached += held(member);
  step.time =
      settings.decode_time(std::ssize(running_), cached) + settings.decode.token_time * recomputed;
  for (std::int64_t place = 0; !settings.dp_attention && place < settings.decode.tp; ++place) {
    step.tokens[place] = tokens / settings.decode.tp + (place < tokens % settings.decode.tp);
  }
  const auto left = [&](const Member& member) {
    return service_.requests.list[member.request].output_tokens - member.made;
  };
  for (Member& member : running_) {
    if (settings.dp_attention)
      step.tokens[service_.routes[member.request].attention] += settings.drafts + 1;
    // Drafts are kept up to the first wrong one, and the model adds a token of its own.
    Random random{settings.seed, 2, member.request, member.made};
    std::int64_t made = 1;
    while (made < std::min(settings.drafts + 1, left(member)) &&
           random.fraction() < settings.acceptance)
      ++made;
    member.made += made;
    step.marks.push_back({mark::tokens, member.request, made});
    if (left(member) == 0) step.marks.push_back({mark::finished, member.request});
  }
  std::erase_if(running_, [&](const Member& member) { return left(member) == 0; });
  return step;
}

}  // namespace fabscope::serving
