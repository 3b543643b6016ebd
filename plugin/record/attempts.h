// A job that starts again records as another attempt. The first is in the run's folder itself.
#pragma once

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <string>

#include "plugin/os/descriptor.h"
#include "plugin/os/host_name.h"
#include "plugin/record/spool_format.h"

namespace fabscope::spool {

/// From 1.
inline std::filesystem::path attempt_folder(const std::filesystem::path& run, int attempt) {
  return attempt == 1 ? run : run / ("attempt-" + std::to_string(attempt));
}

inline int newest_attempt(const std::filesystem::path& run) {
  std::error_code unreadable;
  int newest = 1;
  while (std::filesystem::is_directory(attempt_folder(run, newest + 1), unreadable)) ++newest;
  return newest;
}

inline bool is_from_this_host(const std::filesystem::path& spool) {
  const std::string name = spool.filename();
  const std::string prefix = host_name() + "-";
  return name.starts_with(prefix) &&
         name.find_first_not_of("0123456789-", prefix.size()) == std::string::npos;
}

/// Whether it was touched in the last seconds, as a live process's is.
inline bool is_beating(const std::filesystem::path& spool) {
  constexpr std::chrono::seconds patience{15};
  std::error_code error;
  const auto touched = std::filesystem::last_write_time(spool / events_file, error);
  return !error && std::filesystem::file_time_type::clock::now() - touched < patience;
}

/// Whether its process still exists, as far as can be told from here.
inline bool is_in_use(const std::filesystem::path& spool) {
  const Descriptor file{::open((spool / events_file).c_str(), O_RDONLY | O_CLOEXEC)};
  if (!file) return false;
  if (::flock(file.get(), LOCK_SH | LOCK_NB) != 0) return errno == EWOULDBLOCK || is_beating(spool);
  // One that is still empty is about to be locked.
  return (!is_from_this_host(spool) || ::lseek(file.get(), 0, SEEK_END) == 0) && is_beating(spool);
}

}  // namespace fabscope::spool
