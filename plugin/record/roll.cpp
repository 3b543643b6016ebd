#include "plugin/record/roll.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>

namespace fabscope::plugin {

Roll::Roll(const std::filesystem::path& run_folder, std::initializer_list<int> wanted, int spare) {
  std::error_code ignored;
  std::filesystem::create_directories(run_folder / spool::spools_folder / spool::roll_folder,
                                      ignored);
  for (const int rank : wanted) {
    if (rank >= 0 && try_claim(run_folder, rank)) return;
  }
  while (!try_claim(run_folder, std::max(spare, 0))) spare = std::max(spare, 0) + 1;
}

bool Roll::try_claim(const std::filesystem::path& run_folder, int rank) {
  if (::access((run_folder / fmt::format(spool::rank_file_format, rank)).c_str(), F_OK) == 0)
    return false;
  const auto path = run_folder / spool::spools_folder / spool::roll_folder / fmt::to_string(rank);
  file_ =
      Descriptor{::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0644)};
  // Where the file cannot be made at all, the rank is still the best name there is.
  if (file_ || errno != EEXIST) rank_ = rank;
  return rank_ == rank;
}

void Roll::add(const spool::RollEntry& entry) const {
  // If this fails the spool has warned of the disk already, and a peer stays unknown.
  [[maybe_unused]] const ssize_t written = ::write(file_.get(), &entry, sizeof entry);
}

}  // namespace fabscope::plugin
