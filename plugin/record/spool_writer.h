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

  /// Appends a whole block, or nothing and returns false. Any thread may call it.
  bool write(spool::BlockKind kind, std::uint64_t first, std::span<const std::byte> payload,
             std::uint32_t ring = 0);
  /// The same for the totals of a closed segment's transfers.
  bool write_totals(std::uint64_t segment, std::span<const std::byte> payload);

  /// The most records in a block.
  [[nodiscard]] std::uint64_t block_records() const;
  /// The one that is being written. Those before it are closed.
  [[nodiscard]] std::uint64_t segment() const { return segment_; }
  [[nodiscard]] std::uint64_t max_segment_bytes() const { return max_segment_bytes_; }
  /// Of the mapped files in the spool's own folder.
  [[nodiscard]] std::uint64_t mapped_bytes() const;

  /// What recording itself has read and written.
  void count_io(std::uint64_t bytes) { io_bytes_ += bytes; }
  [[nodiscard]] std::uint64_t io_bytes() const { return io_bytes_; }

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
  /// If that fails, the open one goes on.
  void open_segment(std::uint64_t index);

  std::filesystem::path folder_;
  std::filesystem::path local_folder_;  ///< Empty if `folder_` is local.
  Descriptor local_lock_;
  std::mutex events_mutex_;
  File events_;
  std::once_flag warned_;
  std::int64_t next_beat_ns_ = 0;

  std::uint64_t max_segment_bytes_, max_segment_transfers_;
  std::mutex segment_mutex_;
  File segment_events_, segment_transfers_;
  std::uint64_t transfers_in_segment_ = 0;
  std::atomic<std::uint64_t> segment_ = 0;
  std::atomic<std::uint64_t> io_bytes_ = 0;
};

}  // namespace fabscope::plugin
