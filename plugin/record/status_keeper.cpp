#include "plugin/record/status_keeper.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <charconv>

#include "plugin/os/clock.h"

namespace fabscope::plugin {
namespace {

using spool::BlockKind;
using spool::EventKind;

constexpr std::int64_t status_period_ns = 500'000'000;
/// More than an idle process logs in a period, the spool's counters included.
constexpr std::uint64_t bulk_io_bytes = 512 << 10;
/// More than a host can be ahead of its GPU.
constexpr std::size_t max_open_operations = 8192;

std::optional<std::uint64_t> file_io_bytes() {
  std::string label;
  std::uint64_t read = 0, written = 0;
  if (!(std::ifstream{"/proc/self/io"} >> label >> read >> label >> written)) return std::nullopt;
  return read + written;
}

template <typename T>
T record_at(std::span<const std::byte> payload, std::size_t index = 0) {
  T value{};
  std::memcpy(static_cast<void*>(&value), payload.data() + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
T& grown_to(std::vector<T>& all, std::uint64_t index) {
  if (index >= all.size()) all.resize(index + 1);
  return all[index];
}

}  // namespace

StatusKeeper::StatusKeeper(const std::filesystem::path& spool, bool is_emulated)
    : is_emulated_{is_emulated},
      file_{::open((spool / spool::status_file).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644)},
      open_(is_emulated ? 0 : max_open_operations) {}

void StatusKeeper::add(BlockKind kind, std::uint64_t first, std::span<const std::byte> payload) {
  const std::string_view as_text{reinterpret_cast<const char*>(payload.data()), payload.size()};
  const std::size_t records = payload.size() / spool::record_bytes;
  const std::scoped_lock lock{mutex_};
  switch (kind) {
    case BlockKind::attribute:
      return add_attribute(as_text.substr(0, as_text.find('\0')),
                           as_text.substr(as_text.find('\0') + 1));
    case BlockKind::name: grown_to(names_, first) = as_text; return;
    case BlockKind::connection:
      grown_to(connections_, first) = record_at<spool::Connection>(payload);
      return;
    case BlockKind::device:
      grown_to(status_.ports, first).device =
          spool::Label<32>{text(record_at<spool::Device>(payload).name)};
      return;
    case BlockKind::events:
      for (std::size_t i = 0; i < records && !is_emulated_; ++i)
        add(record_at<spool::Event>(payload, i));
      return;
    case BlockKind::transfers:
      for (std::size_t i = 0; i < records; ++i) {
        const auto transfer = record_at<spool::Transfer>(payload, i);
        if (transfer.connection >= connections_.size() ||
            (transfer.flags & spool::Transfer::share) || transfer.completed_ns == spool::unknown)
          continue;
        const spool::Connection& link = connections_[transfer.connection];
        status_.progress_ns = std::max(status_.progress_ns, transfer.completed_ns);
        if (!link.local && static_cast<std::size_t>(link.device) < status_.ports.size())
          status_.ports[link.device].bytes[static_cast<std::size_t>(link.direction)] +=
              transfer.bytes;
      }
      return;
    default: return;
  }
}

void StatusKeeper::add_attribute(std::string_view key, std::string_view value) {
  std::int64_t number = 0;
  std::from_chars(value.begin(), value.end(), number);
  if (key == "rank") status_.rank = number;
  if (key == "ranks") status_.ranks = number;
  if (key == "host") status_.host = spool::Label<64>{value};
  if (key == "clock_zero_unix_ns") status_.clock_zero_unix_ns = number;
  if (key == "complete") status_.is_complete = number;
  is_sampled_ |= key == "sample";
}

void StatusKeeper::add(const spool::Event& event) {
  if (event.kind == EventKind::phase_begin) {
    steps_.add_phase(text(event.phase_begin.name), event.phase_begin.time_ns, phases_.empty());
    return phases_.push_back(event.phase_begin.name);
  }
  if (event.kind == EventKind::phase_end && !phases_.empty()) phases_.pop_back();
  if (event.kind != EventKind::operation && event.kind != EventKind::task &&
      event.kind != EventKind::kernel)
    return;
  Open& open = open_[static_cast<std::size_t>(event.id) % open_.size()];
  if (event.id < open.id) return;
  if (event.id > open.id) open = {event.id};
  if (event.kind == EventKind::operation) open.operation = event.operation;
  if (event.kind == EventKind::kernel) open.kernel = event.kernel;
  if (event.kind == EventKind::task && (!open.task || event.task.channels > 0))
    open.task = event.task;
  if (open.operation && open.task) advance(open);
}

void StatusKeeper::advance(Open& open) {
  const spool::Operation& operation = *open.operation;
  const spool::Task& task = *open.task;
  const std::string_view kind = text(operation.kind);
  const bool is_to_itself = (kind == "send" || kind == "recv") && operation.peer == task.member;
  if (!std::exchange(open.is_entered, true)) {
    const spool::Positions::Entry entry{task.method.communicator,
                                        operation.ranks,
                                        task.member,
                                        text(operation.group),
                                        kind,
                                        open.id,
                                        operation.size_bytes,
                                        operation.enqueued_ns,
                                        operation.peer};
    positions_.add(entry);
    if (!is_sampled_)
      steps_.add_call(spool::Positions::signature_of(entry), operation.size_bytes,
                      operation.enqueued_ns);
    status_.progress_ns = std::max(status_.progress_ns, operation.enqueued_ns);
  }
  spool::PositionHead* const position = positions_.find(task.method.communicator, task.member);
  if (!position || operation.ranks < 2) return;
  // See `time_by_kernels`.
  if (is_to_itself) {
    kernel_times_[{position->communicator, position->member}].are_stale = true;
    position->sees_ends = 0;
  } else if (task.channels > 0 && operation.size_bytes != 0) {
    position->launched = std::max(position->launched, open.id);
  }
  if (open.kernel) end(open, *position);
}

void StatusKeeper::end(Open& open, spool::PositionHead& position) {
  const spool::Kernel kernel = *std::exchange(open.kernel, std::nullopt);
  KernelTimes& times = kernel_times_[{position.communicator, position.member}];
  times.are_stale |= kernel.gpu_start_ns <= 0;
  position.sees_ends = !times.are_stale;
  if (kernel.channels == 0) return;
  position.finished = std::max(position.finished, open.id);
  status_.progress_ns = std::max(status_.progress_ns, kernel.end_seen_ns);
  const std::string_view kind = text(open.operation->kind);
  // What is launched together shares its time.
  const std::int64_t time_ns = kernel.gpu_end_ns - std::max(kernel.gpu_start_ns, times.last_end_ns);
  times.last_end_ns = std::max(times.last_end_ns, kernel.gpu_end_ns);
  if (times.are_stale || kind == "send" || kind == "recv" || kernel.gpu_start_ns == INT64_MAX)
    return;
  auto total = std::ranges::find_if(status_.collectives, [&](const spool::CollectiveTotal& each) {
    return each.ranks == position.ranks && each.kind.text() == kind;
  });
  if (total == status_.collectives.end())
    total = status_.collectives.insert(total, {spool::Label<16>{kind}, position.ranks});
  total->time_ns += std::max<std::int64_t>(time_ns, 0);
  if (!std::exchange(open.is_summed, true))
    total->bytes += std::max<std::int64_t>(open.operation->size_bytes, 0);
}

std::string_view StatusKeeper::text(spool::Name name) const {
  return name < names_.size() ? std::string_view{names_[name]} : "";
}

void StatusKeeper::publish(bool has_lost, bool is_last) {
  const std::int64_t now_ns = monotonic_ns();
  if (now_ns - published_ns_ < status_period_ns && !is_last) return;
  published_ns_ = now_ns;
  const auto io_before = std::exchange(io_bytes_, file_io_bytes());
  std::unique_lock lock{mutex_};
  status_.seen_ns = now_ns;
  if (io_before && io_bytes_ > *io_before + bulk_io_bytes) status_.io_ns = now_ns;
  status_.is_in_checkpoint = std::ranges::any_of(
      phases_, [&](spool::Name name) { return spool::is_checkpoint(text(name)); });
  status_.step = steps_.step();
  status_.positions = has_lost ? std::vector<spool::Position>{} : positions_.all();
  // Each rank samples other messages.
  for (spool::Position& position : status_.positions)
    position.messages.resize(is_sampled_ ? 0 : position.messages.size());
  std::erase_if(kernel_times_, [&](const auto& entry) {
    return !positions_.find(entry.first.first, entry.first.second);
  });
  const std::vector<char> bytes = to_bytes(status_);
  lock.unlock();
  // Setting its time makes a network file system send the data.
  if (::pwrite(file_.get(), bytes.data(), bytes.size(), 0) > 0) ::futimens(file_.get(), nullptr);
}

}  // namespace fabscope::plugin
