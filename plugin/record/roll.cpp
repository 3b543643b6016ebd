#include "plugin/record/roll.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "plugin/record/attempts.h"

namespace fabscope::plugin {
namespace {

namespace fs = std::filesystem;

/// A link in the roll, to the number of ranks.
constexpr const char* size_link = "ranks";

bool is_over(const fs::path& attempt, int rank, int ranks) {
  std::error_code absent;
  const fs::path roll = attempt / spool::spools_folder / spool::roll_folder;
  const fs::path size = fs::read_symlink(roll / size_link, absent);
  if (ranks > 0 && !size.empty() && size != fmt::to_string(ranks)) return true;
  std::vector<fs::path> here, elsewhere;
  for (const auto& entry : fs::directory_iterator{attempt / spool::spools_folder, absent}) {
    if (entry.path() != roll) (spool::is_from_this_host(entry) ? here : elsewhere).push_back(entry);
  }
  // A folder without its first file is being made, or removed. The file may come between the two
  // looks, so their order matters.
  const auto lives = [&](const fs::path& each) {
    return fs::is_empty(each, absent) || spool::is_in_use(each);
  };
  // A launcher stops all of a host's workers before it starts any.
  if (!here.empty()) return std::ranges::none_of(here, lives);
  const auto is_sealed = [&](int other) {
    return fs::exists(attempt / fmt::format(spool::rank_file_format, other), absent);
  };
  if (rank >= 0 && (is_sealed(rank) || fs::exists(roll / fmt::to_string(rank), absent)))
    return true;
  elsewhere.resize(std::min<std::size_t>(elsewhere.size(), 8));
  return (!elsewhere.empty() || is_sealed(0)) && std::ranges::none_of(elsewhere, lives);
}

}  // namespace

fs::path choose_attempt(const fs::path& run_folder, int rank, int ranks) {
  const int newest = spool::newest_attempt(run_folder);
  fs::path folder = spool::attempt_folder(run_folder, newest);
  if (is_over(folder, rank, ranks)) folder = spool::attempt_folder(run_folder, newest + 1);
  std::error_code ignored;  // The spool says what is wrong with the folder.
  const fs::path roll = folder / spool::spools_folder / spool::roll_folder;
  if (ranks > 0 && fs::create_directories(roll, ignored))
    fs::create_symlink(fmt::to_string(ranks), roll / size_link, ignored);
  return folder;
}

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
