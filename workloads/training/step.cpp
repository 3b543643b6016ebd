#include "workloads/training/step.h"

#include <algorithm>
#include <array>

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
  const int later = stages - 1 - stage;
  const int lead = std::min(passes, chunks == 1 ? later : 2 * later + (chunks - 1) * stages);
  std::vector<Slot> slots;
  for (int next = 0; next < passes + lead; ++next) {
    if (next < passes) slots.push_back({true, next / stages % chunks});
    if (next >= lead) slots.push_back({false, chunks - 1 - (next - lead) / stages % chunks});
  }
  return slots;
}

class Writer {
 public:
  Writer(const Settings& settings, int position)
      : settings_{settings},
        layout_{settings.layout},
        position_{position},
        stage_{layout_.groups(group::pp).index(position)},
        backward_passes_(settings.virtual_stages) {
    script_.stream(compute_stream);
    for (const char* name : {group::tp, group::cp, group::ep, group::dp, group::edp, group::pp}) {
      const Stride groups = layout_.groups(name);
      if (groups.size > 1 && (name != std::string_view{group::edp} || layout_.ep > 1)) {
        groups_[name] = add_group(name, groups.members(position));
      }
    }
    add_links();
  }

  Script write() {
    last_ = script_.add({Compute{}});  // Nothing of this step starts before the last has ended.
    const std::vector<Slot> slots = schedule(settings_, stage_);
    std::optional<int> next_input = receive(slots.front());
    for (std::size_t i = 0; i < slots.size(); ++i) {
      if (next_input) awaited_.push_back(*next_input);
      next_input = i + 1 < slots.size() ? receive(slots[i + 1]) : std::nullopt;
      pass(slots[i]);
      send(slots[i]);
    }
    for (const Shards& shards : shards_) {
      if (shards.last >= 0) awaited_.push_back(shards.last);
    }
    compute(Seconds{0});
    if (settings_.zero == 1 || settings_.zero == 2) gather_updated_weights();
    // As for the loss or the gradients' norm, which also keeps the stages in step.
    if (layout_.pp > 1) blocking(group::pp, Collective::allreduce, Datatype::float32, 1);
    return std::move(script_);
  }

 private:
  /// The weights that are kept alike across one group.
  struct Shards {
    const char* group;
    double unsent = 0;  ///< Gradients that wait for their bucket to fill.
    double owned = 0;   ///< Weights of all chunks.
    int last = -1;      ///< The latest action.
  };

  int add_group(const std::string& name, std::vector<int> members) {
    script_.groups.push_back({name, std::move(members)});
    return static_cast<int>(script_.groups.size()) - 1;
  }

  /// A group for each hop and direction, with the sender first, so that they can all overlap.
  void add_links() {
    const Stride pipeline = layout_.groups(group::pp);
    const int hops = layout_.pp - (settings_.virtual_stages == 1 ? 1 : 0);
    for (int hop = 0; hop < hops; ++hop) {
      const int early = pipeline.neighbour(position_, hop - stage_);
      const int late = pipeline.neighbour(early, 1);
      if (early != position_ && late != position_) continue;
      links_[1][early == position_] = add_group("pp-forward", {early, late});
      links_[0][late == position_] = add_group("pp-backward", {late, early});
    }
  }

  /// Its place among all ranks' chunks, and its layers.
  [[nodiscard]] int place_of(int chunk) const { return chunk * layout_.pp + stage_; }
  [[nodiscard]] int places() const { return layout_.pp * settings_.virtual_stages; }
  [[nodiscard]] int first_layer(int place) const {
    const auto [share, rest] = std::div(static_cast<int>(settings_.model.layers), places());
    return place * share + std::min(place, rest);
  }

  [[nodiscard]] double tokens() const {
    return static_cast<double>(settings_.micro_batch_size * settings_.context) / layout_.cp;
  }
  [[nodiscard]] double activations() const {
    return tokens() * static_cast<double>(settings_.model.hidden);
  }
  [[nodiscard]] double own_activations() const {
    return activations() / (settings_.sequence_parallel ? layout_.tp : 1);
  }

  int message(Slot slot, bool sends) {
    const std::uint64_t element = size_of(settings_.datatype);
    Action::Messages messages{slot.is_forward ? "activations" : "gradients", settings_.datatype};
    (sends ? messages.sends : messages.receives)
        .push_back({sends ? 1 : 0,
                    settings_.scale.of(own_activations() * static_cast<double>(element), element)});
    const int stream = script_.stream((sends ? "send-" : "receive-") + messages.label);
    return script_.add({std::move(messages), stream, links_[slot.is_forward][sends], last_});
  }

  /// Posted one slot early, so that the message overlaps the compute before it.
  std::optional<int> receive(Slot slot) {
    if (place_of(slot.chunk) == (slot.is_forward ? 0 : places() - 1)) return std::nullopt;
    return message(slot, false);
  }

  void send(Slot slot) {
    if (place_of(slot.chunk) != (slot.is_forward ? places() - 1 : 0)) message(slot, true);
  }

  /// Adds an action to the compute stream, behind all that it has to wait for.
  void on_compute_stream(Action action) {
    for (; awaited_.size() > 1; awaited_.erase(awaited_.begin()))
      script_.add({Compute{}, 0, -1, awaited_.front()});
    if (!awaited_.empty()) action.after = awaited_.front();
    awaited_.clear();
    last_ = script_.add(std::move(action));
  }

  void compute(Seconds time) {
    auto* before = std::get_if<Compute>(&script_.actions.back().work);
    if (before && awaited_.empty()) {
      before->duration += time;
    } else {
      on_compute_stream({Compute{time}});
    }
  }

  /// A size is padded to a share for each rank, as the frameworks do.
  [[nodiscard]] Action::Call call(const char* group, Collective kind, Datatype type,
                                  double values) const {
    const std::uint64_t element = size_of(type);
    return {kind, type,
            settings_.scale.of(values * static_cast<double>(element),
                               element * layout_.groups(group).size)};
  }

  void blocking(const char* group, Collective kind, Datatype type, double values) {
    if (groups_.contains(group))
      on_compute_stream({call(group, kind, type, values), 0, groups_[group]});
  }

  void overlapped(Shards& shards, Collective kind, Datatype type, double values) {
    if (!groups_.contains(shards.group) || values <= 0) return;
    shards.last = script_.add({call(shards.group, kind, type, values), script_.stream(shards.group),
                               groups_[shards.group], last_});
  }

  /// A rank's weights in one layer, for dp and for edp.
  [[nodiscard]] std::array<double, 2> weights(int layer) const {
    const Weights& all = *settings_.model.weights;
    const auto [shared, experts] = all.layers[layer];
    const double dense =
        shared + (layer == 0 ? all.embedding : 0) +
        (layer + 1 == settings_.model.layers ? all.head + (layout_.pp > 1 ? all.tied : 0) : 0) +
        (layout_.ep == 1 ? experts : 0);
    return {dense / layout_.tp, layout_.ep == 1 ? 0 : experts / layout_.tp / layout_.ep};
  }

  /// Returns the actions that do it.
  std::vector<int> gather_weights(int layer) {
    std::vector<int> actions;
    for (std::size_t i = 0; settings_.zero == 3 && i < shards_.size(); ++i) {
      const int before = shards_[i].last;
      overlapped(shards_[i], Collective::allgather, settings_.datatype, weights(layer)[i]);
      if (shards_[i].last != before) actions.push_back(shards_[i].last);
    }
    return actions;
  }

  void pass(Slot slot) {
    const int first = first_layer(place_of(slot.chunk));
    const int count = first_layer(place_of(slot.chunk) + 1) - first;
    const auto layer_at = [&](int i) { return first + (slot.is_forward ? i : count - 1 - i); };
    const bool is_last =
        !slot.is_forward && ++backward_passes_[slot.chunk] == settings_.micro_batches;
    std::vector<int> gathered = gather_weights(layer_at(0));
    for (int i = 0; i < count; ++i) {
      awaited_.insert(awaited_.end(), gathered.begin(), gathered.end());
      if (!gathered.empty())
        compute(Seconds{0});  // The next layer's are fetched while this one runs.
      if (i + 1 < count) gathered = gather_weights(layer_at(i + 1));
      for (const bool is_attention : {slot.is_forward, !slot.is_forward}) {
        half_layer(layer_at(i), slot.is_forward, is_attention);
      }
      if (is_last || (!slot.is_forward && settings_.zero >= 2)) {
        reduce_gradients(layer_at(i), i + 1 == count, is_last);
      }
    }
  }

  void half_layer(int layer, bool is_forward, bool is_attention) {
    const Model& model = settings_.model;
    const Datatype type = settings_.datatype;
    const bool has_experts = !is_attention && model.weights->layers[layer].experts > 0;
    const double routed = own_activations() * static_cast<double>(model.top_k.value_or(1));
    // In training a latent cache is expanded first, to each head's keys and values.
    const double keys =
        tokens() * layout_.cp *
        (model.latent_dim
             ? model.weights->attention_width / layout_.tp
             : static_cast<double>(std::max<std::int64_t>(model.kv_heads / layout_.tp, 1) *
                                   model.kv_part_width()));
    if (settings_.sequence_parallel)
      blocking(group::tp, Collective::allgather, type, activations());
    if (is_attention) blocking(group::cp, Collective::allgather, type, keys);
    if (has_experts) blocking(group::ep, Collective::alltoall, type, routed);
    // The backward pass takes twice as long.
    compute(settings_.compute * settings_.scale.factor * layout_.pp * (is_forward ? 1 : 2) /
            (6.0 * static_cast<double>(model.layers) * settings_.micro_batches));
    if (has_experts) blocking(group::ep, Collective::alltoall, type, routed);
    if (is_attention && !is_forward) blocking(group::cp, Collective::reducescatter, type, keys);
    blocking(group::tp,
             settings_.sequence_parallel ? Collective::reducescatter : Collective::allreduce, type,
             activations());
  }

  [[nodiscard]] double per_bucket() const {
    return static_cast<double>(settings_.bucket.count) /
           static_cast<double>(size_of(settings_.gradient_type));
  }

  /// Sends each bucket as soon as it is full. With sharded weights, a layer is a bucket.
  void reduce_gradients(int layer, bool ends_chunk, bool is_last) {
    const Collective kind = settings_.zero == 0 ? Collective::allreduce : Collective::reducescatter;
    for (std::size_t i = 0; i < shards_.size(); ++i) {
      Shards& shards = shards_[i];
      shards.unsent += weights(layer)[i];
      if (is_last) shards.owned += weights(layer)[i];
      for (; settings_.zero < 3 && shards.unsent >= per_bucket(); shards.unsent -= per_bucket()) {
        overlapped(shards, kind, settings_.gradient_type, per_bucket());
      }
      if (ends_chunk || settings_.zero == 3) {
        overlapped(shards, kind, settings_.gradient_type, std::exchange(shards.unsent, 0));
      }
    }
  }

  void gather_updated_weights() {
    for (Shards& shards : shards_) {
      while (shards.owned > 0) {
        const double bucket = std::min(shards.owned, per_bucket());
        overlapped(shards, Collective::allgather, settings_.datatype, bucket);
        shards.owned -= bucket;
      }
      if (shards.last >= 0) awaited_.push_back(shards.last);
    }
    compute(Seconds{0});
  }

  const Settings& settings_;
  const Layout& layout_;
  int position_;
  int stage_;
  Script script_;
  std::map<std::string_view, int> groups_;     ///< Those of more than one rank.
  std::array<std::array<int, 2>, 2> links_{};  ///< By whether it is forward, and whether we send.
  std::array<Shards, 2> shards_{{{group::dp}, {group::edp}}};
  std::vector<int> backward_passes_;  ///< By chunk.
  std::vector<int> awaited_;          ///< By the next action on the compute stream.
  int last_ = -1;                     ///< On the compute stream.
};

}  // namespace

Script make_step(const Settings& settings, int position) {
  return Writer{settings, position}.write();
}

}  // namespace fabscope::training
