#pragma once

#include <filesystem>

#include "launch/child.h"

namespace fabscope {

/// How to start ranks under Open MPI.
class Mpirun {
 public:
  /// `extra` are the user's arguments for mpirun. Throws InputError if it is not installed.
  Mpirun(int ranks, Command extra);

  /// Whether every rank will be on this machine.
  [[nodiscard]] bool is_local() const;
  /// Whether the user has told mpirun how to bind.
  [[nodiscard]] bool binds() const;

  /// Runs `program` on every rank. NCCL_* and FABSCOPE_* variables go along to other hosts.
  [[nodiscard]] Ending run(const Command& program) const;

 private:
  [[nodiscard]] bool has_argument(std::initializer_list<std::string_view> names) const;

  std::string path_;
  int ranks_;
  Command extra_;
};

/// A program that was built or installed beside this one.
std::filesystem::path sibling_program(const std::string& name);

}  // namespace fabscope
