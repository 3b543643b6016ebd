#include "plugin/record/spool_writer.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "plugin/error.h"
#include "plugin/os/clock.h"
#include "plugin/os/host_name.h"
#include "plugin/record/spool_reading.h"

namespace fabscope::plugin {
namespace {

namespace fs = std::filesystem;

/// Of the bytes and of the transfers that may be kept, a segment holds no more than these parts.
constexpr std::uint64_t segments_by_bytes = 64, segments_by_transfers = 8;
/// Sealing holds a few in memory.
constexpr std::uint64_t largest_segment_bytes = 8 << 20;
constexpr const char* folder_fix = "Choose an output folder that this process can write to.";

/// A store into a mapping on one of these can wait for the network.
bool on_network_file_system(const fs::path& path) {
  constexpr std::array<std::uint32_t, 10> types{
      0x6969,      // NFS
      0x0BD00BD0,  // Lustre
      0x47504653,  // GPFS
      0x19830326,  // BeeGFS
      0x18031977,  // WekaFS
      0x00C36400,  // CephFS
      0xFF534D42,  // CIFS
      0xFE534D42,  // SMB2
      0x65735546,  // FUSE
      0x01021997,  // 9P
  };
  struct statfs status {};
  return ::statfs(path.c_str(), &status) == 0 &&
         std::ranges::count(types, static_cast<std::uint32_t>(status.f_type)) > 0;
}

fs::path make_own_folder(const fs::path& parent) {
  std::error_code error;
  fs::create_directories(parent, error);
  // Containers on one host can share a name and a process id.
  for (int attempt = 0; !error; ++attempt) {
    fs::path folder = parent / fmt::format("{}-{}{}", host_name(), ::getpid(),
                                           attempt ? fmt::format("-{}", attempt) : "");
    if (fs::create_directory(folder, error)) return folder;
  }
  throw system_error(error.value(), "cannot create a spool in " + parent.string(), folder_fix);
}

Descriptor create(const fs::path& path) {
  return Descriptor{::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644)};
}

/// Empty if another process has it.
Descriptor lock_folder(const fs::path& folder) {
  Descriptor held{::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)};
  return held && ::flock(held.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(held) : Descriptor{};
}

/// Those of a process that has ended, whose spool was sealed on another host or removed.
void clear_orphaned_rings(const fs::path& parent) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator{parent, ignored}) {
    const fs::path link = entry.path() / spool::spools_folder;
    if (!entry.path().filename().string().starts_with("fabscope-") ||
        !fs::is_symlink(link, ignored))
      continue;
    if (fs::status(link / spool::events_file, ignored).type() == fs::file_type::not_found &&
        lock_folder(entry))
      fs::remove_all(entry, ignored);
  }
}

bool is_detail(spool::BlockKind kind) {
  using enum spool::BlockKind;
  return kind == events || kind == transfers || kind == counters || kind == device_clock ||
         kind == file_io;
}

}  // namespace

SpoolWriter::SpoolWriter(const RecordSettings& settings)
    : folder_{make_own_folder(fs::absolute(settings.folder) / spool::spools_folder)},
      max_segment_bytes_{
          std::min(settings.keep_bytes() / segments_by_bytes, largest_segment_bytes)},
      max_segment_transfers_{(settings.max_transfers + segments_by_transfers - 1) /
                             segments_by_transfers} {
  events_.descriptor = create(folder_ / spool::events_file);
  if (events_.descriptor) open_segment(0);
  if (!segment_events_.descriptor) {
    const int error = errno;
    throw system_error(error, "cannot write to " + folder_.string(), folder_fix);
  }
  ::flock(events_.descriptor.get(), LOCK_EX);  // Best effort: some file systems have no locks.

  if (settings.ring_folder.empty() && !on_network_file_system(folder_)) return;
  const fs::path parent = settings.ring_folder.empty() ? "/dev/shm" : settings.ring_folder;
  clear_orphaned_rings(parent);
  std::string name = fs::absolute(parent) / "fabscope-XXXXXX";
  if (!::mkdtemp(name.data())) {
    const int error = errno;
    throw system_error(error, "cannot create rings in " + parent.string(),
                       "Set FABSCOPE_RING_DIR to a folder on a local disk.");
  }
  local_folder_ = name;
  ::chmod(name.c_str(), 0755);  // Whoever may read the spool needs them too.
  local_lock_ = lock_folder(local_folder_);
  std::error_code ignored;
  fs::create_symlink(folder_, local_folder_ / spool::spools_folder, ignored);
}

fs::path SpoolWriter::mapped_file(const std::string& name) const {
  if (local_folder_.empty()) return folder_ / name;
  if (!fs::is_symlink(folder_ / name)) fs::create_symlink(local_folder_ / name, folder_ / name);
  return local_folder_ / name;
}

bool SpoolWriter::write(spool::BlockKind kind, std::uint64_t first,
                        std::span<const std::byte> payload, std::uint32_t ring) {
  const spool::BlockHeader header{spool::magic, kind, ring,
                                  static_cast<std::uint32_t>(payload.size()), first};
  if (!is_detail(kind)) {
    const std::scoped_lock lock{events_mutex_};
    return append(events_, header, payload);
  }
  const std::scoped_lock lock{segment_mutex_};
  if (transfers_in_segment_ >= max_segment_transfers_ ||
      std::cmp_greater_equal(segment_events_.size + segment_transfers_.size, max_segment_bytes_))
    open_segment(segment_ + 1);
  if (kind != spool::BlockKind::transfers) return append(segment_events_, header, payload);
  if (!append(segment_transfers_, header, payload)) return false;
  transfers_in_segment_ += payload.size() / spool::record_bytes;
  return true;
}

void SpoolWriter::open_segment(std::uint64_t index) {
  File transfers{create(spool::transfers_of(folder_, index))};
  if (!transfers.descriptor) return;
  File events{create(spool::events_of(folder_, index))};
  if (!events.descriptor) return;
  segment_transfers_ = std::move(transfers);
  segment_events_ = std::move(events);
  transfers_in_segment_ = 0;
  segment_ = index;
}

bool SpoolWriter::write_totals(std::uint64_t segment, std::span<const std::byte> payload) {
  File file{Descriptor{::open(spool::events_of(folder_, segment).c_str(), O_WRONLY | O_CLOEXEC)}};
  file.size = ::lseek(file.descriptor.get(), 0, SEEK_END);
  return append(file,
                {spool::magic, spool::BlockKind::folded, 0,
                 static_cast<std::uint32_t>(payload.size()), segment},
                payload);
}

std::uint64_t SpoolWriter::block_records() const {
  return std::min<std::uint64_t>(
      {max_segment_transfers_, max_segment_bytes_ / spool::record_bytes / 2, 8192});
}

std::uint64_t SpoolWriter::mapped_bytes() const {
  std::uint64_t sum = 0;
  for (int ring = 0; local_folder_.empty(); ++ring) {
    std::error_code absent;
    const auto size =
        fs::file_size(folder_ / fmt::format("{}{}", spool::ring_prefix, ring), absent);
    if (absent) break;
    sum += size;
  }
  return sum;
}

void SpoolWriter::beat() {
  if (monotonic_ns() < next_beat_ns_) return;
  next_beat_ns_ = monotonic_ns() + 1'000'000'000;
  const std::scoped_lock lock{events_mutex_};
  ::futimens(events_.descriptor.get(), nullptr);
}

void SpoolWriter::close() {
  const std::scoped_lock lock{events_mutex_, segment_mutex_};
  segment_events_ = {};
  segment_transfers_ = {};
  transfers_in_segment_ = 0;
  events_ = {};
}

bool SpoolWriter::append(File& file, const spool::BlockHeader& header,
                         std::span<const std::byte> payload) {
  if (!file.descriptor) return false;
  const std::array<iovec, 2> parts{{{const_cast<spool::BlockHeader*>(&header), sizeof header},
                                    {const_cast<std::byte*>(payload.data()), payload.size()}}};
  const ssize_t written = ::pwritev(file.descriptor.get(), parts.data(), 2, file.size);
  if (written == static_cast<ssize_t>(sizeof header + payload.size())) {
    file.size += written;
    io_bytes_ += written;
    return true;
  }
  const int error = written < 0 ? errno : ENOSPC;
  // If the torn block cannot be cut off, nothing may follow it.
  if (::ftruncate(file.descriptor.get(), file.size) != 0) file.descriptor = {};
  std::call_once(warned_, [&] {
    warn("spool", system_error(error, "cannot write to " + folder_.string(),
                               "The job goes on, and the trace counts the records that are lost.")
                      .what());
  });
  return false;
}

}  // namespace fabscope::plugin
