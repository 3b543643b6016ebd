// A rank's part in a job that is known in advance, written down as a list.
#pragma once

#include "workloads/core/measurement.h"

namespace fabscope {

struct Action {
  struct Call {
    Collective kind;
    Datatype datatype;
    Bytes size;  ///< S.
    int root = 0;
  };
  struct Part {
    int peer;
    Bytes size;
  };
  struct Messages {
    std::string label;
    Datatype datatype;
    std::vector<Part> sends, receives;
  };

  std::variant<Compute, Call, Messages> work;
  int stream = 0;
  int group = -1;
  int after = -1;     ///< An earlier action.
  int iteration = 0;  ///< Within one pass. It never falls.
};

struct Script {
  struct NamedGroup {
    std::string name;
    std::vector<int> members{};  ///< Empty for the world.
  };

  /// Returns its number.
  int add(Action action);
  /// Adds it if it is new.
  int stream(const std::string& name);
  /// Each stream has one input and one output buffer, which all of its actions use.
  [[nodiscard]] Bytes memory() const;

  std::vector<std::string> streams;
  std::vector<NamedGroup> groups;  ///< In an order that all ranks agree on.
  std::vector<Action> actions;
  int iterations = 1;  ///< In one pass, on any rank.
};

/// What a collective's size must be a multiple of.
std::uint64_t size_unit(Collective kind, Datatype datatype, int ranks);

/// Makes `repeats.iterations` passes. A check runs each different collective and all messages once
/// more, on known data.
Task perform(Rank& rank, const Script& script, const Repeats& repeats, const std::string& phase);

}  // namespace fabscope
