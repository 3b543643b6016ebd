#include "emulator/fault.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "workloads/input/text.h"

namespace fabscope {
namespace {

using Kind = Fault::Kind;

struct Form {
  std::string_view name;
  Kind kind;
  std::string_view example;
};

constexpr std::array<Form, 15> forms{
    {{"slow-link", Kind::slow_link, "rank=2,rate=100M"},
     {"loss", Kind::loss, "rank=3,percent=1"},
     {"link-down", Kind::link_down, "rank=1,from=1s,until=2s"},
     {"path-imbalance", Kind::path_imbalance, "percent=80"},
     {"straggler", Kind::straggler, "rank=1,delay=20ms"},
     {"slow-receiver", Kind::slow_receiver, "rank=1,rate=100M"},
     {"hang", Kind::hang, "rank=1,iteration=3"},
     {"clock-skew", Kind::clock_skew, "rank=1,offset=5ms"},
     {"swap", Kind::swap, "rank=1,with=2"},
     {"stalled-receiver", Kind::stalled_receiver, "rank=1,from=0,until=2ms"},
     {"ecn-off", Kind::ecn_off, "leaf=0"},
     {"low-headroom", Kind::low_headroom, "leaf=0,size=8K"},
     {"wrong-priority", Kind::wrong_priority, "leaf=0"},
     {"flap", Kind::flap, "rank=1,period=10ms,down=1ms"},
     {"cyclic-dependency", Kind::cyclic_dependency, "leaf=0,spine=0"}}};

const Form& form_of(const std::string& spec) {
  std::string name = folded(spec.substr(0, spec.find(':')));
  std::ranges::replace(name, '_', '-');
  std::string names;
  for (const Form& form : forms) {
    if (form.name == name) return form;
    names.append(names.empty() ? "" : ", ").append(form.name);
  }
  throw InputError{fmt::format(
      "--fault {}: '{}' is no fault. Write it like slow-link:rank=2,rate=100M, with one of: {}.",
      spec, name, names)};
}

Seconds as_time(const std::string& text) { return parse_time(text); }

Seconds as_positive_time(const std::string& text) {
  const Seconds time = parse_time(text);
  if (time == Seconds{0}) throw InputError{"0 would change nothing. Give a time such as 20ms."};
  return time;
}

Seconds as_offset(const std::string& text) {
  const bool has_sign = text.starts_with('-') || text.starts_with('+');
  return as_positive_time(text.substr(has_sign ? 1 : 0)) * (text.starts_with('-') ? -1 : 1);
}

double as_percent(const std::string& text) {
  return parse_real(text.substr(0, text.size() - text.ends_with('%')), 0.0001, 100);
}

class Parser {
 public:
  Parser(const std::string& spec, int ranks)
      : form_{form_of(spec)},
        origin_{"--fault " + spec},
        settings_{parse_settings(
            spec.find(':') == std::string::npos ? "" : spec.substr(spec.find(':') + 1), origin_)},
        ranks_{ranks} {}

  Fault parse() {
    fault_.from = settings_.get("from", as_time);
    fault_.until = settings_.get("until", as_time);
    if (fault_.until && *fault_.until <= fault_.from.value_or(Seconds{0})) {
      settings_.reject("until", "the fault would end before it starts. Give a later time.");
    }
    read_place();
    read_severity();
    settings_.reject_unused(std::string{form_.name});
    return fault_;
  }

 private:
  template <typename Value>
  Value needed(const char* key, const std::optional<Value>& value) const {
    if (value) return *value;
    throw InputError{fmt::format("{}: it needs {}=. Write it like {}:{}.", origin_, key, form_.name,
                                 form_.example)};
  }

  [[nodiscard]] std::optional<int> index(const char* key, int count) const {
    const auto value = settings_.integer(key, 0, count - 1);
    return value ? std::optional{static_cast<int>(*value)} : std::nullopt;
  }

  void read_place() {
    const auto is = [&](auto... kinds) { return ((form_.kind == kinds) || ...); };
    const bool is_on_a_wire = is(Kind::slow_link, Kind::loss);
    constexpr int any = 1 << 20;  // The lab and the simulator know how many switches they have.
    if (is(Kind::path_imbalance, Kind::cyclic_dependency)) {
      fault_.leaf = index("leaf", any);
      fault_.spine = index("spine", any).value_or(0);
    } else if (is(Kind::ecn_off, Kind::low_headroom, Kind::wrong_priority)) {
      fault_.leaf = index("leaf", any);
      fault_.spine = index("spine", any);
      if (fault_.leaf && fault_.spine)
        settings_.reject("spine", "name one switch, or none for all.");
    } else if ((is_on_a_wire || is(Kind::link_down, Kind::flap)) && !settings_.has("rank") &&
               (settings_.has("leaf") || settings_.has("spine"))) {
      fault_.leaf = needed("leaf", index("leaf", any));
      fault_.spine = needed("spine", index("spine", any));
    } else {
      fault_.rank = needed("rank", index("rank", ranks_));
    }
    if (!is_on_a_wire) return;
    const std::string way =
        settings_.choice("direction", {"tx", "rx", "both", "send", "receive"}).value_or("both");
    fault_.tx = way != "rx" && way != "receive";
    fault_.rx = way != "tx" && way != "send";
  }

  void read_flap() {
    fault_.from = fault_.from.value_or(Seconds{0});
    fault_.period = needed("period", settings_.get("period", as_positive_time));
    fault_.delay = needed("down", settings_.get("down", as_positive_time));
    if (fault_.period < Seconds{1e-5}) settings_.reject("period", "give 10us or more.");
    if (fault_.delay >= fault_.period) settings_.reject("down", "give less than the period.");
  }

  void read_severity() {
    switch (form_.kind) {
      case Kind::slow_link: fault_.rate = needed("rate", settings_.get("rate", parse_rate)); break;
      case Kind::loss:
      case Kind::path_imbalance:
        fault_.percent = needed("percent", settings_.get("percent", as_percent));
        break;
      case Kind::link_down: fault_.from = fault_.from.value_or(Seconds{0}); break;
      case Kind::straggler:
        fault_.delay = needed("delay", settings_.get("delay", as_positive_time));
        break;
      case Kind::slow_receiver:
        fault_.delay = settings_.get("delay", as_positive_time).value_or(Seconds{0});
        fault_.rate = settings_.get("rate", parse_rate);
        if (!settings_.has("delay")) needed("rate= or delay", fault_.rate);
        break;
      case Kind::hang:
        fault_.iteration = settings_.integer("iteration", 0, 1'000'000'000);
        if (fault_.iteration && fault_.from) {
          settings_.reject("from", "a hang starts at an iteration or at a time. Give one.");
        }
        if (!fault_.from) fault_.iteration = fault_.iteration.value_or(0);
        break;
      case Kind::clock_skew:
        fault_.offset = needed("offset", settings_.get("offset", as_offset));
        break;
      case Kind::stalled_receiver:
        fault_.rate = settings_.get("rate", parse_rate);
        if (!fault_.rate) fault_.from = fault_.from.value_or(Seconds{0});
        break;
      case Kind::low_headroom:
        fault_.headroom = settings_.get("size", parse_size).value_or(Bytes{8 << 10});
        break;
      case Kind::swap:
        fault_.other_rank = needed("with", index("with", ranks_));
        if (fault_.other_rank == fault_.rank) settings_.reject("with", "name another rank.");
        if (fault_.from || fault_.until)
          throw InputError{origin_ + ": cables stay swapped. Leave out the times."};
        break;
      case Kind::flap: read_flap(); break;
      case Kind::ecn_off:
      case Kind::wrong_priority:
      case Kind::cyclic_dependency: break;
    }
  }

  const Form& form_;
  std::string origin_;
  Options settings_;
  int ranks_;
  Fault fault_{form_.kind};
};

}  // namespace

Fault parse_fault(const std::string& spec, int ranks) { return Parser{spec, ranks}.parse(); }

Options parse_settings(std::string_view list, const std::string& origin) {
  Options settings;
  while (!list.empty()) {
    const std::string_view item = trim(list.substr(0, list.find(',')));
    list.remove_prefix(std::min(list.size() - 1, list.find(',')) + 1);
    if (item.empty()) continue;
    const std::size_t equals = item.find('=');
    if (equals == std::string_view::npos) {
      throw InputError{fmt::format("{}: '{}' has no value. Write key=value.", origin, item)};
    }
    const std::string key = folded(item.substr(0, equals));
    if (settings.has(key)) throw InputError{fmt::format("{}: give {} only once.", origin, key)};
    settings.set(key, std::string{trim(item.substr(equals + 1))},
                 fmt::format("{}: {}", origin, key));
  }
  return settings;
}

}  // namespace fabscope
