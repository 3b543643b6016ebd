#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>
#include <span>
#include <string>

#include "plugin/os/descriptor.h"
#include "plugin/record/spool_format.h"
#include "plugin/settings.h"

namespace fabscope::plugin {

/// The files of one process's spool.
class SpoolWriter {
 public:
  /// Makes a fresh folder under `settings.folder`, and locks it against sealing.
  explicit SpoolWriter(const RecordSettings& settings);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }

  /// Where to create the mapped file `name`: on local storage, with a link in the spool if that
  /// is somewhere else.
  [[nodiscard]] std::filesystem::path mapped_file(const std::string& name) const;

  /// Appends a whole block, or nothing and returns false. Any thread may write any kind but
  /// `transfers`, which is the drain's.
  bool write(spool::BlockKind kind, std::uint64_t first, std::span<const std::byte> payload,
             std::uint32_t ring = 0);

  /// The most records in a block of transfers.
  [[nodiscard]] std::uint64_t block_records() const;

  /// Folds the oldest transfers into totals, if there are more than the cap. For one thread.
  void enforce_cap();

  /// Whether a write of anything but transfers would now wait for a long one.
  [[nodiscard]] bool is_writing_totals() const { return is_writing_totals_; }

  /// Shows, about once a second, that the process lives: not every file system's locks reach other
  /// hosts. For the drain.
  void beat();

  /// Closes the files, which lets them be sealed. Later writes fail.
  void close();
  /// The same without its mutex, which a thread may have held at a fork.
  void abandon() noexcept { events_ = {}; }

 private:
  struct File {
    Descriptor descriptor;
    off_t size = 0;
  };

  bool append(File& file, const spool::BlockHeader& header, std::span<const std::byte> payload);
  [[nodiscard]] std::filesystem::path segment_path(std::uint64_t index) const;

  std::filesystem::path folder_;
  std::filesystem::path local_folder_;  ///< Empty if `folder_` is local.
  Descriptor local_lock_;
  std::mutex events_mutex_;
  File events_;
  std::once_flag warned_;
  std::int64_t next_beat_ns_ = 0;

  std::uint64_t segment_capacity_;
  File segment_;
  std::uint64_t segment_records_ = 0;
  std::uint64_t oldest_segment_ = 0;
  std::atomic<bool> is_writing_totals_ = false;
  std::atomic<std::uint64_t> next_segment_ = 0;
};

}  // namespace fabscope::plugin
