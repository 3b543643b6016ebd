// Ctrl-C and SIGTERM. A rank may be stuck anywhere, in MPI or NCCL, so the handler replaces the
// process by a new emulator, which finds the spool as a kill leaves it and seals it.
#pragma once

#include <filesystem>
#include <optional>
#include <span>

namespace fabscope {

/// Holds until the process ends. With `speaks`, it will say where the traces are.
void seal_when_stopped(const std::filesystem::path& out, bool speaks);

/// If the handler made this command line: seals, and gives the exit status.
std::optional<int> seal_if_stopped(std::span<char* const> arguments);

}  // namespace fabscope
