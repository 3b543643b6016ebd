#include "analysis/trace/spool_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <charconv>
#include <fstream>

namespace fabscope::trace {

namespace fs = std::filesystem;

std::set<fs::path> find_spools(const fs::path& run_folder) {
  std::error_code absent;
  std::set<fs::path> spools;
  for (const auto& entry : fs::directory_iterator{run_folder / spool::spools_folder, absent}) {
    if (fs::exists(entry.path() / spool::events_file, absent)) spools.insert(entry.path());
  }
  return spools;
}

bool is_beating_elsewhere(const fs::path& spool) {
  return !spool::is_from_this_host(spool) && spool::is_beating(spool);
}

SpoolLock::SpoolLock(const fs::path& spool)
    : file_{::open((spool / spool::events_file).c_str(), O_RDWR | O_CLOEXEC)} {
  // One who may only read it cannot remove it either.
  const int how = file_ ? LOCK_EX : LOCK_SH;
  if (!file_)
    file_ = Descriptor{::open((spool / spool::events_file).c_str(), O_RDONLY | O_CLOEXEC)};
  if (!file_) throw std::system_error{errno, std::generic_category()};
  const bool is_locked = ::flock(file_.get(), how | LOCK_NB) == 0;
  state_ = is_locked ? held : errno == EWOULDBLOCK ? busy : unsupported;
}

void remove_spool(const fs::path& spool) {
  std::error_code ignored;
  fs::remove(spool / spool::events_file);  // First, so that a part is never sealed as the whole.
  for (const auto& entry : fs::directory_iterator{spool}) {
    const fs::path target = fs::read_symlink(entry.path(), ignored);
    if (target.filename() != entry.path().filename() ||
        !target.parent_path().filename().string().starts_with("fabscope-")) {
      continue;
    }
    fs::remove(target, ignored);
    fs::remove(target.parent_path() / spool::spools_folder, ignored);
    fs::remove(target.parent_path(), ignored);
  }
  fs::remove_all(spool, ignored);
  if (!find_spools(spool.parent_path().parent_path()).empty()) return;
  fs::remove_all(spool.parent_path() / spool::roll_folder, ignored);
  fs::remove(spool.parent_path(), ignored);
}

int Rolls::rank_of(const spool::RollEntry& entry) {
  if (!ranks_) {
    ranks_.emplace();
    std::error_code absent;
    for (const auto& roll :
         fs::directory_iterator{run_folder_ / spool::spools_folder / spool::roll_folder, absent}) {
      const std::string name = roll.path().filename();
      int rank = spool::unknown;
      std::from_chars(name.data(), name.data() + name.size(), rank);
      std::ifstream file{roll.path(), std::ios::binary};
      for (spool::RollEntry listed{}; file.read(reinterpret_cast<char*>(&listed), sizeof listed);) {
        int& known = ranks_->try_emplace({listed.id, listed.place}, rank).first->second;
        if (known != rank) known = spool::unknown;
      }
    }
  }
  const auto found = ranks_->find({entry.id, entry.place});
  return found == ranks_->end() ? spool::unknown : found->second;
}

}  // namespace fabscope::trace
