#include "plugin/record/status_keeper.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <charconv>

#include "plugin/os/bytes.h"
#include "plugin/os/clock.h"
#include "plugin/os/time_span.h"

namespace fabscope::plugin {
namespace {

using spool::BlockKind;
using spool::EventKind;
using spool::grown_to;

constexpr std::int64_t status_period_ns = 500'000'000;
/// More than a process logs in a period.
constexpr std::int64_t bulk_io_bytes = 512 << 10;

std::optional<std::uint64_t> file_io_bytes() {
  std::string label;
  std::uint64_t read = 0, written = 0;
  if (!(std::ifstream{"/proc/self/io"} >> label >> read >> label >> written)) return std::nullopt;
  return read + written;
}

}  // namespace

StatusKeeper::StatusKeeper(SpoolWriter& spool, bool is_emulated)
    : spool_{spool},
      is_emulated_{is_emulated},
      file_{::open((spool.folder() / spool::status_file).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC,
                   0644)} {}

void StatusKeeper::add(BlockKind kind, std::uint64_t first, std::span<const std::byte> payload) {
  const std::string_view as_text{reinterpret_cast<const char*>(payload.data()), payload.size()};
  std::span<const char> bytes{as_text};
  const std::scoped_lock lock{mutex_};
  switch (kind) {
    case BlockKind::attribute:
      return add_attribute(as_text.substr(0, as_text.find('\0')),
                           as_text.substr(as_text.find('\0') + 1));
    case BlockKind::name: return calls_.add_name(first, as_text);
    case BlockKind::connection:
      grown_to(connections_, first) = spool::take_one<spool::Connection>(bytes);
      return;
    case BlockKind::device:
      grown_to(status_.ports, first).device =
          spool::Label<32>{calls_.text(spool::take_one<spool::Device>(bytes).name)};
      return;
    case BlockKind::events:
      if (!is_emulated_)
        spool::for_each_record<spool::Event>(bytes, [&](auto& each) { add(each); });
      return;
    case BlockKind::transfers:
      return spool::for_each_record<spool::Transfer>(bytes, [&](const spool::Transfer& transfer) {
        if (transfer.connection >= connections_.size() ||
            (transfer.flags & spool::Transfer::share) || transfer.completed_ns == spool::unknown)
          return;
        const spool::Connection& link = connections_[transfer.connection];
        status_.progress_ns = std::max(status_.progress_ns, transfer.completed_ns);
        if (!link.local && static_cast<std::size_t>(link.device) < status_.ports.size())
          status_.ports[link.device].bytes[static_cast<std::size_t>(link.direction)] +=
              transfer.bytes;
      });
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
    steps_.add_phase(calls_.text(event.phase_begin.name), event.phase_begin.time_ns,
                     phases_.empty());
    return phases_.push_back(event.phase_begin.name);
  }
  if (event.kind == EventKind::phase_end && !phases_.empty()) phases_.pop_back();
  const spool::Calls::News news = calls_.add(event);
  if (!news.call) return;
  const spool::Task& task = news.call->task;
  if (news.has_entered) enter(*news.call);
  spool::PositionHead* const position = positions_.find(task.method.communicator, task.member);
  if (!position || position->ranks < 2) return;
  if (!news.is_to_itself && task.channels > 0 && news.call->operation.size_bytes != 0)
    position->launched = std::max(position->launched, event.id);
  if (news.end) end(news, *position);
  if (calls_.stale_from(position->communicator, position->member) < INT64_MAX)
    position->sees_ends = 0;
}

void StatusKeeper::enter(const spool::Calls::Open& call) {
  const spool::Operation& operation = call.operation;
  const spool::Positions::Entry entry{call.task.method.communicator,
                                      operation.ranks,
                                      call.task.member,
                                      calls_.text(operation.group),
                                      calls_.text(operation.kind),
                                      call.id,
                                      operation.size_bytes,
                                      operation.enqueued_ns,
                                      operation.peer};
  positions_.add(entry);
  if (!is_sampled_)
    steps_.add_call(spool::Positions::signature_of(entry), operation.size_bytes,
                    operation.enqueued_ns);
  status_.progress_ns = std::max(status_.progress_ns, operation.enqueued_ns);
}

void StatusKeeper::end(const spool::Calls::News& news, spool::PositionHead& position) {
  const spool::Calls::End& end = *news.end;
  const spool::Operation& operation = news.call->operation;
  position.sees_ends = 1;
  position.finished = std::max(position.finished, news.call->id);
  status_.progress_ns = std::max(status_.progress_ns, end.seen_ns);
  if (!end.is_timed || news.is_message) return;
  const std::string_view kind = calls_.text(operation.kind);
  auto total = std::ranges::find_if(status_.collectives, [&](const spool::CollectiveTotal& each) {
    return each.ranks == position.ranks && each.kind.text() == kind;
  });
  if (total == status_.collectives.end())
    total = status_.collectives.insert(total, {spool::Label<16>{kind}, position.ranks});
  total->time_ns += end.time_ns;
  if (end.is_first) total->bytes += std::max<std::int64_t>(operation.size_bytes, 0);
}

bool StatusKeeper::has_used_files() {
  const std::optional<std::uint64_t> all = file_io_bytes();
  if (!all) return false;
  const auto programs = static_cast<std::int64_t>(*all - spool_.io_bytes());
  const auto before = std::exchange(io_bytes_, programs);
  return before && programs > *before + bulk_io_bytes;
}

void StatusKeeper::publish(bool has_lost, bool is_last) {
  const std::int64_t now_ns = monotonic_ns();
  if (now_ns - published_ns_ < status_period_ns && !is_last) return;
  const TimeSpan period{std::exchange(published_ns_, now_ns), now_ns};
  const bool uses_files = has_used_files();
  if (uses_files) spool_.write(BlockKind::file_io, 0, bytes_of(period));
  std::unique_lock lock{mutex_};
  status_.seen_ns = now_ns;
  if (uses_files) status_.io_ns = now_ns;
  status_.is_in_checkpoint = std::ranges::any_of(
      phases_, [&](spool::Name name) { return spool::is_checkpoint(calls_.text(name)); });
  status_.step = steps_.step();
  status_.positions = has_lost ? std::vector<spool::Position>{} : positions_.all();
  // Each rank samples other messages.
  for (spool::Position& position : status_.positions)
    position.messages.resize(is_sampled_ ? 0 : position.messages.size());
  const std::vector<char> bytes = to_bytes(status_);
  lock.unlock();
  spool_.count_io(bytes.size());
  // Setting its time makes a network file system send the data.
  if (::pwrite(file_.get(), bytes.data(), bytes.size(), 0) > 0) ::futimens(file_.get(), nullptr);
}

}  // namespace fabscope::plugin
