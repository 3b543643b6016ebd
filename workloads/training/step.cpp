#include "workloads/training/step.h"

#include <algorithm>
#include <array>
#include <deque>
#include <ranges>

#include "workloads/training/data_parallel.h"
#include "workloads/training/model_parallel.h"

namespace fabscope::training {
namespace {

/// A pass of one micro-batch through one of the rank's chunks of layers.
struct Slot {
  bool is_forward;
  int chunk;
};

/// Forward passes until the pipeline is full, then one forward and one backward in turn. With
/// several chunks, a rank moves on to the next after as many micro-batches as there are stages.
std::vector<Slot> schedule(const Settings& settings, int stage) {
  const int stages = settings.layout.pp;
  const int chunks = settings.virtual_stages;
  const int passes = settings.micro_batches * chunks;
  const int lead = std::min(passes, leading_passes(settings, stage));
  std::vector<Slot> slots;
  for (int next = 0; next < passes + lead; ++next) {
    if (next < passes) slots.push_back({true, next / stages % chunks});
    if (next >= lead) slots.push_back({false, chunks - 1 - (next - lead) / stages % chunks});
  }
  return slots;
}

class Pipeline {
 public:
  Pipeline(const Settings& settings, int position)
      : settings_{settings},
        layout_{settings.layout},
        stage_{layout_.groups(group::pp).index(position)},
        step_{settings, position},
        blocks_{step_},
        passes_(settings.virtual_stages) {
    add_links();
    for (int chunk = 0; chunk < settings.virtual_stages; ++chunk)
      chunks_.emplace_back(step_, modules_of(place_of(chunk)), place_of(chunk) == 0);
  }

  Script write() {
    const std::vector<Slot> slots = schedule(settings_, stage_);
    std::optional<int> next_input = receive(slots.front());
    for (std::size_t i = 0; i < slots.size(); ++i) {
      step_.await(next_input);
      next_input = i + 1 < slots.size() ? receive(slots[i + 1]) : std::nullopt;
      pass(slots[i]);
      send(slots[i]);
    }
    update();
    return step_.finish();
  }

 private:
  /// A group for each hop and direction, with the sender first, so that they can all overlap.
  void add_links() {
    const Stride pipeline = layout_.groups(group::pp);
    const int own = step_.position;
    const int hops = layout_.pp - (settings_.virtual_stages == 1 ? 1 : 0);
    for (int hop = 0; hop < hops; ++hop) {
      const int early = pipeline.neighbour(own, hop - stage_);
      const int late = pipeline.neighbour(early, 1);
      if (early != own && late != own) continue;
      links_[1][early == own] = step_.add_group(group::forward, {early, late});
      links_[0][late == own] = step_.add_group(group::backward, {late, early});
    }
    const std::vector<int> stages = pipeline.members(own);
    if (settings_.model.is_tied && layout_.pp > 1 &&
        (own == stages.front() || own == stages.back()))
      step_.add_group(group::tied, {stages.front(), stages.back()});
  }

  /// Its place among all ranks' chunks.
  [[nodiscard]] int place_of(int chunk) const { return chunk * layout_.pp + stage_; }
  [[nodiscard]] int last_place() const { return layout_.pp * settings_.virtual_stages - 1; }

  [[nodiscard]] std::vector<Module> modules_of(int place) const {
    const Model& model = settings_.model;
    std::vector<Module> modules(model.layers.begin() + settings_.first_layers[place],
                                model.layers.begin() + settings_.first_layers[place + 1]);
    if (place == 0) modules.emplace(modules.begin(), &model.embedding, 1);
    if (place == last_place()) modules.emplace_back(&model.head, 1);
    return modules;
  }

  int message(Slot slot, bool sends) {
    const std::uint64_t element = size_of(settings_.datatype);
    const double bytes =
        settings_.own_tokens() * static_cast<double>(settings_.model.hidden * element);
    Action::Messages messages{slot.is_forward ? "activations" : "gradients", settings_.datatype};
    (sends ? messages.sends : messages.receives)
        .push_back({sends ? 1 : 0, settings_.scale.of(bytes, element)});
    const std::string stream = (sends ? "send-" : "receive-") + messages.label;
    return step_.overlapped(stream, links_[slot.is_forward][sends], std::move(messages));
  }

  /// Posted one slot early, so that the message overlaps the compute before it.
  std::optional<int> receive(Slot slot) {
    if (place_of(slot.chunk) == (slot.is_forward ? 0 : last_place())) return std::nullopt;
    return message(slot, false);
  }

  void send(Slot slot) {
    if (place_of(slot.chunk) != (slot.is_forward ? last_place() : 0)) message(slot, true);
  }

  void pass(Slot slot) {
    ChunkWeights& chunk = chunks_[slot.chunk];
    const int micro_batch = passes_[slot.chunk][slot.is_forward]++;
    const std::size_t count = chunk.modules.size();
    if (count == 0) return step_.compute(Seconds{0});
    const auto at = [&](std::size_t i) { return slot.is_forward ? i : count - 1 - i; };
    const bool reduces =
        !slot.is_forward && (!settings_.reduces_once || micro_batch + 1 == settings_.micro_batches);
    std::vector<int> gathered = chunk.gather(at(0), slot.is_forward, micro_batch);
    for (std::size_t i = 0; i < count; ++i) {
      for (const int action : gathered) step_.await(action);
      // The next module's are fetched while this one runs.
      if (!gathered.empty()) step_.compute(Seconds{0});
      if (i + 1 < count) gathered = chunk.gather(at(i + 1), slot.is_forward, micro_batch);
      run(chunk.modules[at(i)], settings_.first_layers[place_of(slot.chunk)] + at(i),
          slot.is_forward);
      if (reduces) chunk.reduce(at(i));
    }
  }

  /// All layers take equally long, and the backward pass twice as long as the forward.
  void run(Module module, std::size_t layer, bool is_forward) {
    const bool is_layer =
        module[0].kind != Block::Kind::embedding && module[0].kind != Block::Kind::head;
    const double shares = static_cast<double>(settings_.model.layers.size() * module.size()) *
                          settings_.micro_batches * (settings_.recompute == "full" ? 4 : 3);
    const Seconds own = is_layer ? (settings_.compute - settings_.head_compute) / shares
                        : module[0].kind == Block::Kind::head
                            ? settings_.head_compute / (3.0 * settings_.micro_batches)
                            : Seconds{0};
    const Seconds time = own * settings_.scale.factor * layout_.pp;
    for (const Block& block : module) {
      if (is_forward) blocks_.forward(block, layer, time);
      if (!is_forward && is_layer) blocks_.recompute(block, layer, time);
    }
    if (is_forward) return;
    for (const Block& block : module | std::views::reverse) blocks_.backward(block, layer, time);
  }

  void update() {
    blocks_.settle();
    double replicated = 0;
    for (ChunkWeights& chunk : chunks_) {
      chunk.await_gradients();
      replicated += chunk.replicated();
    }
    step_.compute(Seconds{0});
    if (settings_.sequence_parallel && settings_.framework.joins_norms)
      step_.blocking(group::tp, Collective::allreduce, settings_.gradient_type, replicated);
    step_.blocking(group::tied, Collective::allreduce, settings_.gradient_type,
                   settings_.model.embedding.tensors[0].values / layout_.tp);
    if (settings_.zero == 1 || settings_.zero == 2) {
      for (ChunkWeights& chunk : chunks_) chunk.gather_updated();
      step_.compute(Seconds{0});
    }
    // As for the loss or the gradients' norm, which also keeps the stages in step.
    step_.blocking(group::pp, Collective::allreduce, Datatype::float32, 1);
  }

  const Settings& settings_;
  const Layout& layout_;
  int stage_;
  StepWriter step_;
  BlockWriter blocks_;
  std::deque<ChunkWeights> chunks_;
  std::array<std::array<int, 2>, 2> links_{};  ///< By whether it is forward, and whether we send.
  std::vector<std::array<int, 2>> passes_;     ///< So far, by chunk and whether they are forward.
};

}  // namespace

int leading_passes(const Settings& settings, int stage) {
  const int later = settings.layout.pp - 1 - stage;
  const int chunks = settings.virtual_stages;
  return chunks == 1 ? later : 2 * later + (chunks - 1) * settings.layout.pp;
}

Script make_step(const Settings& settings, int position) {
  return Pipeline{settings, position}.write();
}

}  // namespace fabscope::training
