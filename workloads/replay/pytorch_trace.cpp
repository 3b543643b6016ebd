#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "workloads/core/collective.h"
#include "workloads/input/json_text.h"
#include "workloads/input/text.h"
#include "workloads/input/text_file.h"
#include "workloads/replay/recorded_job.h"

namespace fabscope {
namespace {

using nlohmann::json;

constexpr std::size_t max_mib = 4096;
constexpr double max_bytes = 0x1p44;

struct Event {
  std::int64_t start_ns, end_ns;
  std::string name;
  json args;
};

/// A collective shows as several events. These are the kinds that say something of it.
struct Events {
  std::vector<Event> kernels, annotations;
  std::map<std::int64_t, json> calls;  ///< The arguments of record_param_comms, by External id.
  int ranks = 0;
};

void take(json& event, Events& events) {
  if (!event.contains("name") || !event["name"].is_string() || event.value("ph", "") != "X") return;
  const std::string name = event["name"];
  const std::string category = folded(event.value("cat", ""));
  const auto names = [&](const char* library) {
    return name.starts_with(library) || name.starts_with(fmt::format("void {}", library));
  };
  const bool is_kernel = category == "kernel" &&
                         (names("nccl") || names("rccl") || names("msccl") ||
                          (event.contains("args") && event["args"].contains("Collective name")));
  const bool is_annotation = name.starts_with("nccl:") && !category.starts_with("gpu");
  if (!is_kernel && !is_annotation && name != "record_param_comms") return;
  json args = event.value("args", json::object());
  if (is_kernel || is_annotation) {
    // Microseconds since 1970 leave a double too few digits for nanoseconds.
    const auto ns = [&](const char* key) {
      return std::llround(std::clamp<long double>(event.at(key).get<double>(), 0, 4e15) * 1000);
    };
    (is_kernel ? events.kernels : events.annotations)
        .push_back({ns("ts"), ns("ts") + ns("dur"), name, std::move(args)});
  } else if (args.contains("Collective name") && args.contains("External id")) {
    events.calls.emplace(whole_number<std::int64_t>(args["External id"]), args);
  }
}

/// Each event is dropped as soon as it is read, since a trace may have millions.
Events read_events(const std::filesystem::path& path) {
  Events events;
  bool in_events = false;
  const auto filter = [&](int depth, json::parse_event_t what, json& value) {
    // With a filter, the parser takes quadratic time for a list of objects that it keeps.
    if (depth == 0 && what == json::parse_event_t::array_start) return false;
    if (depth == 1 && what == json::parse_event_t::key) {
      in_events = value == "traceEvents";
      return in_events || value == "distributedInfo";
    }
    if (!in_events || depth != 2 || what != json::parse_event_t::object_end) return true;
    take(value, events);
    return false;
  };
  const std::string text = read_text_file(path, max_mib);
  limit_json_nesting(text, path);
  const json root = json::parse(text, filter);
  if (root.is_object())
    events.ranks = whole_number(root.value("distributedInfo", json{}), "world_size", 0);
  for (auto* list : {&events.kernels, &events.annotations})
    std::ranges::stable_sort(*list, {}, &Event::start_ns);
  return events;
}

std::string letters(std::string_view name) {
  std::string word = folded(name.substr(name.rfind(':') + 1));
  std::erase_if(word, [](char letter) { return letter == '_' || letter == ' '; });
  return word;
}

std::optional<Collective> kind_of(const std::string& name) {
  for (const Collective kind :
       {Collective::allreduce, Collective::allgather, Collective::reducescatter,
        Collective::alltoall, Collective::broadcast}) {
    if (name.starts_with(name_of(kind))) return kind;
  }
  return name == "barrier" ? std::optional{Collective::allreduce} : std::nullopt;
}

/// By the name of PyTorch's type, or of C++'s.
Datatype type_of(const std::string& name) {
  static const std::map<std::string, Datatype> types{
      {"float", Datatype::float32},      {"double", Datatype::float64},
      {"half", Datatype::half},          {"bfloat16", Datatype::bfloat16},
      {"long", Datatype::int64},         {"longint", Datatype::int64},
      {"int", Datatype::int32},          {"char", Datatype::int8},
      {"signedchar", Datatype::int8},    {"byte", Datatype::uint8},
      {"unsignedchar", Datatype::uint8}, {"bool", Datatype::uint8}};
  const std::string word = letters(name);
  if (word.starts_with("float8")) return Datatype::uint8;
  if (types.contains(word)) return types.at(word);
  throw InputError{
      fmt::format("the size of its type '{:.40}' is not known. Remove those events.", name)};
}

class Reader {
 public:
  Reader(Events events, int ranks)
      : events_{std::move(events)}, ranks_{ranks}, job_{"PyTorch", events_.ranks, {Script{}}} {}

  RecordedJob read() {
    for (Event& kernel : events_.kernels) {
      const auto call =
          events_.calls.find(whole_number(kernel.args, "External id", std::int64_t{-1}));
      if (call != events_.calls.end()) kernel.args.update(call->second);
    }
    const auto is_described = [](const Event& kernel) {
      return kernel.args.contains("Collective name");
    };
    if (std::ranges::any_of(events_.kernels, is_described)) {
      for (const Event& kernel : events_.kernels) add_described(kernel);
    } else {
      // Old traces link no kernel to its call, so they are paired in order if they can be.
      const bool are_paired = events_.kernels.size() == events_.annotations.size();
      for (std::size_t i = 0; i < events_.annotations.size(); ++i) {
        add_annotated(events_.annotations[i],
                      (are_paired ? events_.kernels : events_.annotations)[i]);
      }
    }
    if (timeline_.empty()) {
      throw InputError{
          "it holds no NCCL collective with its size. Profile CPU and CUDA activities, with "
          "record_shapes=True."};
    }
    add_timeline(job_.scripts.front(), std::move(timeline_));
    return std::move(job_);
  }

 private:
  void add_described(const Event& kernel) {
    const json& args = kernel.args;
    const std::string name = letters(args.value("Collective name", "unnamed kernel"));
    const auto kind = kind_of(name);
    if (!kind) return static_cast<void>(++job_.left_out[name]);
    const int members = whole_number(args, "Group size", events_.ranks);
    if (members == 1 && events_.ranks != 1) return;
    const double input = args.at("In msg nelems");
    const double values = kind == Collective::allgather ? input * members
                          : kind == Collective::reducescatter
                              ? args.at("Out msg nelems").get<double>() * members
                              : input;
    add(kernel, *kind, type_of(args.at("dtype")), values, group_of(args, members));
  }

  void add_annotated(const Event& call, const Event& timer) {
    const std::string name = letters(call.name);
    const auto kind = kind_of(name);
    const json shape = call.args.value("Input Dims", json::array());
    if (!kind || shape.empty()) return static_cast<void>(++job_.left_out[name]);
    if (kind == Collective::allgather && events_.ranks < 1)
      throw InputError{"it lacks distributedInfo, so an AllGather's size is not known."};
    double values = kind == Collective::allgather ? events_.ranks : 1;
    for (const double extent : shape.at(0)) values *= extent;
    add(timer, *kind, type_of(call.args.at("Input type").at(0)), values,
        group_of(json::object(), events_.ranks));
  }

  void add(const Event& timer, Collective kind, Datatype type, double values, int group) {
    const double bytes = std::max(values, 1.0) * static_cast<double>(size_of(type));
    if (!(bytes <= max_bytes))
      throw InputError{"it holds a collective of over 16T. Is it damaged?"};
    timeline_.push_back(
        {timer.start_ns,
         timer.end_ns,
         {Action::Call{kind, type, {static_cast<std::uint64_t>(bytes)}}, 0, group}});
  }

  /// A group of all ranks becomes one of all ranks here. Others must tile them as they did.
  int group_of(const json& args, int members) {
    Stride stride{1, ranks_};
    if (members != events_.ranks && events_.ranks > 0) {
      std::istringstream list{args.value("Process Group Ranks", "")};  // Like "[0, 8, 16, ...]".
      int first = 0, second = 0;
      char mark = 0;
      const std::int64_t step = std::abs(list >> mark >> first >> mark >> second
                                             ? std::int64_t{second} - first
                                             : whole_number(args, "Global rank stride", 1));
      if (members < 1 || step < 1 || step > ranks_ || ranks_ % (step * members) != 0) {
        throw InputError{fmt::format(
            "it has groups of {} ranks, {} apart, which do not tile {} ranks. Use --np {}.",
            members, step, ranks_, events_.ranks)};
      }
      stride = {static_cast<int>(step), members};
    }
    std::string name = args.value("Process Group Name", "");
    name = name.empty() ? "all" : "pg " + name;
    auto& groups = job_.scripts.front().groups;
    const auto place = std::ranges::find(groups, name, &Script::NamedGroup::name) - groups.begin();
    if (place == std::ssize(groups)) {
      groups.push_back({name});
      job_.strides.push_back(stride);
    }
    return static_cast<int>(place);
  }

  Events events_;
  int ranks_;
  RecordedJob job_;
  std::vector<TimedAction> timeline_;
};

}  // namespace

RecordedJob read_pytorch_trace(const std::filesystem::path& path, int ranks) try {
  Events events = read_events(path);
  try {
    return Reader{std::move(events), ranks}.read();
  } catch (const InputError& error) {
    throw InputError{fmt::format("{}: {}", path.string(), error.what())};
  }
} catch (const json::exception& error) {
  throw InputError{
      fmt::format("{} is no whole trace of PyTorch's profiler: {:.200}. Give the JSON of "
                  "export_chrome_trace, or the folder of a fabscope run.",
                  path.string(), json_reason(error.what()))};
}

}  // namespace fabscope
