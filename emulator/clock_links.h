#pragma once

#include "emulator/loaded_plugin.h"
#include "emulator/world.h"

namespace fabscope {

/// Aligns clocks by the NICs' timestamps. Each rank with another clock than rank 0's has a link to
/// one that shares it, on the same rail at both ends.
class ClockLinks {
 public:
  /// All ranks make one together. Null unless the NICs of all stamp.
  static std::unique_ptr<ClockLinks> open(World& world, const LoadedPlugin& plugin,
                                          bool has_own_clock);
  ClockLinks(World& world, const ClockLinkApi& api) : world_{world}, api_{api} {}
  ClockLinks(const ClockLinks&) = delete;
  ClockLinks& operator=(const ClockLinks&) = delete;
  ~ClockLinks() { api_.close(); }

  /// Each rank calls it now and then, on any one thread at a time. Gives a new alignment, if this
  /// rank has a clock of its own.
  std::optional<spool::Clock> poll();
  /// All ranks call it together, for the best of some new alignments. Empty on all if one fails.
  std::optional<spool::Clock> align();
  /// Why `align` failed.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  void connect();
  void note(const char* error);

  World& world_;
  const ClockLinkApi& api_;
  bool has_own_clock_ = false;
  int links_ = 0;
  std::string failure_;
};

}  // namespace fabscope
