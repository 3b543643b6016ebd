#include "analysis/trace/spool_reader.h"

#include <fmt/format.h>

#include <array>
#include <charconv>

#include "plugin/record/status.h"

namespace fabscope::trace {
namespace {

namespace fs = std::filesystem;
using spool::BlockHeader;
using spool::BlockKind;
using spool::grown_to;
using spool::take_one;

constexpr std::array<Text, 3> stamp_sources{"software", "kernel", "hardware"};

std::vector<char> read_file(const fs::path& path) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  std::vector<char> bytes(error ? 0 : size);
  std::ifstream{path, std::ios::binary}.read(bytes.data(), std::ssize(bytes));
  return bytes;
}

/// What an older release left out keeps its default.
template <typename T>
T take_grown(std::span<const char> payload) {
  T value{};
  std::memcpy(static_cast<void*>(&value), payload.data(), std::min(sizeof value, payload.size()));
  return value;
}

}  // namespace

SpoolReader::SpoolReader(fs::path folder, bool is_running)
    : summary{spool::Summary::of(folder)},
      folder_{std::move(folder)},
      is_running_{is_running},
      open_phases_{summary.open_phases()} {
  const auto read = [&](const BlockHeader& block, std::span<const char> payload) {
    summary.add(block, payload);
    read_block(block, payload);
  };
  list_segments();
  is_readable_ = spool::for_each_block(folder_ / spool::events_file, read);
  if (!trace.attributes.contains("rank")) {
    throw std::runtime_error{is_readable_ ? "its process ended before it recorded anything"
                                          : "it is damaged, or from another release of fabscope"};
  }
  std::erase_if(segments_, [&](std::uint64_t index) { return index < first_segment_; });
  if (segments_.empty()) segments_.push_back(std::max(first_segment_, summary.segments));
  dropped_segments =
      static_cast<std::int64_t>(segments_.back() + 1 - first_segment_ - segments_.size());
  if (trace.attributes.contains("workloads")) return;
  auto status = spool::read_status(folder_);
  if (!status && is_running_) status = spool::read_status(folder_);  // It was being rewritten.
  if (!status) return;
  trace.attributes["last_seen_ns"] = status->seen_ns;
  if (status->step.time_ns > 0) {
    trace.attributes["step_time_ns"] = status->step.time_ns;
    trace.attributes["step_is_marked"] = status->step.is_marked;
  }
  if (status->io_ns != unknown) trace.attributes["last_io_ns"] = status->io_ns;
}

void SpoolReader::list_segments() {
  std::set<std::uint64_t> found;
  for (const auto& entry : fs::directory_iterator{folder_}) {
    const std::string stem = entry.path().stem().string() + '.', number = entry.path().extension();
    std::uint64_t index = 0;
    if (number.empty() ||
        std::from_chars(&number[1], number.data() + number.size(), index).ec != std::errc{})
      continue;
    // A kill may have left half of one that was given up.
    if (stem == spool::events_prefix ||
        (stem == spool::transfers_prefix && index >= summary.segments))
      found.insert(index);
  }
  segments_.assign(found.begin(), found.end());
}

bool SpoolReader::follows_gap(std::size_t place) const {
  return place < segments_.size() &&
         segments_[place] != (place > 0 ? segments_[place - 1] + 1 : first_segment_);
}

void SpoolReader::skip_removed(std::size_t place) {
  while (is_running_ && place + 1 < segments_.size() &&
         !fs::exists(spool::events_of(folder_, segments_[place])) && is_summed(place)) {
    segments_.erase(segments_.begin() + static_cast<std::ptrdiff_t>(place));
    ++dropped_segments;
  }
  if (is_running_ && follows_gap(place) && segments_[place] > summary.segments) throw Overtaken{};
}

bool SpoolReader::is_at_gap() {
  if (with_events_ == next_) skip_removed(next_);
  return follows_gap(next_);
}

void SpoolReader::read_events() {
  if (follows_gap(next_)) events.resume(open_phases_);
  if (with_events_ == next_) read_events_of(with_events_++);
  skip_removed(with_events_);
  if (with_events_ < segments_.size() && !follows_gap(with_events_)) read_events_of(with_events_++);
}

void SpoolReader::read_events_of(std::size_t place) {
  const fs::path path = spool::events_of(folder_, segments_[place]);
  const auto read = [&](const BlockHeader& block, std::span<const char> payload) {
    if (!is_summed(place)) summary.add(block, payload);
    if (block.kind != BlockKind::folded) read_block(block, payload);
  };
  if (!spool::for_each_block(path, read) && fs::exists(path)) is_readable_ = false;
  if (place + 1 < segments_.size()) return;
  lost_events = read_rings<spool::Event>(BlockKind::events,
                                         dropped_segments > 0 ? summary.events : events_in_blocks_,
                                         [&](const spool::Event& event) {
                                           summary.add(event);
                                           events.apply(event);
                                         });
  if (!is_readable_) lost_events = std::max<std::int64_t>(lost_events, 1);
}

void SpoolReader::read_block(const spool::BlockHeader& block, std::span<const char> payload) {
  const std::string_view as_text{payload.data(), payload.size()};
  switch (block.kind) {
    case BlockKind::attribute: return read_attribute(as_text);
    case BlockKind::name:
    case BlockKind::file_io: return;
    case BlockKind::device: return read_device(block.first, take_grown<spool::Device>(payload));
    case BlockKind::connection:
      return read_connection(block.first, take_grown<spool::Connection>(payload));
    case BlockKind::counters: return read_counters(block.first, payload);
    case BlockKind::device_clock:
      return grown_to(device_clocks, block.first).add(take_one<spool::DeviceClock>(payload));
    case BlockKind::queue_pairs:
      for (const spool::QueuePair& pair : spool::take<spool::QueuePair>(payload)) {
        trace.queue_pairs.push_back({static_cast<std::int32_t>(block.first), pair.number,
                                     pair.peer_number, pair.flow_label, pair.udp_source_port});
      }
      return;
    case BlockKind::folded:
      sums.add_folded(payload);
      transfers_in_blocks_ += sums.records();
      sums.hand_over(summary.sums);
      first_segment_ = block.first + 1;
      return;
    case BlockKind::clock: {
      const auto clock = take_one<spool::Clock>(payload);
      trace.clock.push_back({clock.local_ns, clock.offset_ns, clock.error_ns});
      return;
    }
    case BlockKind::events: {
      spool::for_each_record<spool::Event>(payload, [&](const auto& each) { events.apply(each); });
      events_in_blocks_ += payload.size() / spool::record_bytes;
      drained_[block.ring] = block.first + payload.size() / spool::record_bytes;
      return;
    }
    default: throw std::runtime_error{"it is damaged"};
  }
}

void SpoolReader::read_attribute(std::string_view pair) {
  constexpr std::array integers{"rank",
                                "ranks",
                                "pid",
                                "complete",
                                "clock_zero_unix_ns",
                                "started_unix_ns",
                                "lab_burst_bytes",
                                "cpus_for_job",
                                "ranks_on_host",
                                "stolen_ns",
                                "at_rest",
                                "gpus",
                                "gpu_device",
                                "sample",
                                "profiler_abi"};
  const std::string key{pair.substr(0, pair.find('\0'))};
  const std::string_view value = pair.substr(std::min(key.size() + 1, pair.size()));
  const auto as = [&](auto number) {
    std::from_chars(value.begin(), value.end(), number);
    return number;
  };
  if (std::ranges::count(integers, key) > 0) {
    trace.attributes[key] = as(std::int64_t{unknown});
  } else if (key == "line_rate_bits_per_s") {
    trace.attributes[key] = as(0.0);
  } else if (!value.empty()) {
    trace.attributes[key] = std::string{value};
  }
}

void SpoolReader::read_device(std::uint64_t index, const spool::Device& device) {
  grown_to(trace.devices, index) = {.name = text(device.name),
                                    .pci_path = text(device.pci_path),
                                    .driver = text(device.driver),
                                    .firmware = text(device.firmware),
                                    .port = device.port,
                                    .mtu = device.mtu,
                                    .line_rate_bits_per_s = device.line_rate_bits_per_s,
                                    .model = text(device.model),
                                    .link = text(device.link),
                                    .bonded_ports = static_cast<std::int32_t>(device.bonded_ports)};
  grown_to(device_clocks, index) = {device.clock_ticks_per_s, device.clock_mask};
}

void SpoolReader::read_connection(std::uint64_t id, const spool::Connection& link) {
  grown_to(trace.devices, static_cast<std::uint64_t>(link.device));
  grown_to(trace.connections, id) = {
      .direction = static_cast<std::uint8_t>(link.direction),
      .peer = link.peer,
      .device = link.device,
      .flows = link.flows,
      .local = link.local != 0,
      .pair = link.pair,
      .opened_ns = link.opened_ns,
      .timestamps = stamp_sources.at(static_cast<std::size_t>(link.stamps)),
      .traffic_class = link.traffic_class,
      .gpu_memory = text(link.gpu_memory)};
  if (link.peer != unknown) return;
  const auto other_end =
      link.direction == spool::Direction::send ? spool::Direction::receive : spool::Direction::send;
  unnamed_peers[id] = link.peer_member != unknown
                          ? spool::RollEntry{link.short_communicator, link.peer_member}
                          : spool::RollEntry::end_of(link.pair, other_end);
}

void SpoolReader::read_counters(std::uint64_t device, std::span<const char> payload) {
  const auto reading = take_one<spool::CounterReading>(payload);
  const bool are_gauges = static_cast<std::int64_t>(device) == unknown;
  if (!are_gauges) grown_to(trace.devices, device).counter_refresh_ns = reading.refresh_ns;
  if (reading.at_barrier) barriers_ns.push_back(reading.local_ns);
  for (const auto& counter : spool::take<spool::CounterValue>(payload)) {
    trace.counters.push_back({text(static_cast<spool::Name>(counter.name)),
                              static_cast<std::int32_t>(device), reading.local_ns, counter.value});
  }
}

template <typename Record>
std::int64_t SpoolReader::read_rings(BlockKind kind, std::uint64_t in_blocks,
                                     const std::function<void(const Record&)>& visit) {
  std::uint64_t accepted = 0;
  std::uint64_t found = in_blocks;
  std::uint64_t refused = 0;
  for (std::uint32_t index = 0;; ++index) {
    const fs::path path = folder_ / fmt::format("{}{}", spool::ring_prefix, index);
    if (!fs::exists(fs::symlink_status(path))) break;
    std::ifstream file{path, std::ios::binary};  // It may have stayed on another host.
    spool::RingHeader header{};
    if (!file.read(reinterpret_cast<char*>(&header), sizeof header)) continue;
    if (!spool::is_magic(header.magic) || header.kind != kind) continue;
    refused += header.lost;
    if (is_running_) continue;
    accepted += header.head;
    const std::uint64_t first = std::max(header.tail, drained_[index]);
    const std::uint64_t room = (fs::file_size(path) - sizeof header) / sizeof(Record);
    if (header.head == 0 || header.capacity == 0 || header.capacity > room ||
        header.head - first > header.capacity) {
      continue;
    }
    const auto record_at = [&](std::uint64_t position, bool follows) {
      const std::uint64_t slot = position % header.capacity;
      if (!follows || slot == 0)
        file.seekg(static_cast<std::streamoff>(sizeof header + slot * sizeof(Record)));
      Record record{};
      if (file.read(reinterpret_cast<char*>(&record), sizeof record)) return record;
      throw std::runtime_error{"it is damaged"};
    };
    for (std::uint64_t position = first; position < header.head; ++position, ++found)
      visit(record_at(position, position > first));
    if constexpr (std::is_same_v<Record, spool::Transfer>) {
      const Record newest = record_at(header.head - 1, false);
      if (!(newest.flags & spool::Transfer::share)) {
        newest_.emplace(newest.connection, newest.tag, std::uint64_t{newest.sequence});
      }
    }
  }
  return static_cast<std::int64_t>(refused + (accepted > found ? accepted - found : 0));
}

bool SpoolReader::read_transfers(const Visit& visit) {
  const std::size_t place = next_++;
  const bool is_new = !is_summed(place);
  const auto accept = [&](const spool::Transfer& transfer) {
    // Its connection was made after the rest was read, so it is too new to count.
    if (is_running_ && transfer.connection >= trace.connections.size()) return;
    grown_to(trace.connections, transfer.connection);
    sums.add(transfer);
    if (is_new) summary.add(transfer);
    visit(transfer);
  };
  const auto read = [&](const BlockHeader& block, std::span<const char> payload) {
    spool::for_each_record<spool::Transfer>(payload, accept);
    drained_[block.ring] = block.first + payload.size() / spool::record_bytes;
  };
  // Whatever damage hides is counted against what the rings accepted.
  const fs::path path = spool::transfers_of(folder_, segments_[place]);
  const bool is_folded =
      !spool::for_each_block(path, read) && sums.records() == 0 && !fs::exists(path);
  const auto read_totals = [&](const BlockHeader& block, std::span<const char> payload) {
    if (block.kind == BlockKind::folded && sums.records() == 0) sums.add_folded(payload);
  };
  if (is_folded &&
      (!spool::for_each_block(spool::events_of(folder_, segments_[place]), read_totals) ||
       is_new) &&
      is_running_ && has_segment())
    throw Overtaken{};
  const bool has_only_totals = is_folded && sums.records() > 0;
  transfers_in_blocks_ += sums.records();
  spool::Sums known;
  sums.hand_over(is_new ? summary.sums : known);
  if (!has_segment()) read_last_transfers(accept);
  sums.hand_over(summary.sums);
  summary.end_segment(spool::summary_bytes(UINT64_MAX));
  return !has_only_totals;
}

void SpoolReader::read_last_transfers(const Visit& accept) {
  lost_transfers = read_rings<spool::Transfer>(
      BlockKind::transfers, dropped_segments > 0 ? summary.sums.records() : transfers_in_blocks_,
      accept);
  const std::vector<char> bytes = read_file(folder_ / spool::open_file);
  std::span<const char> slots{bytes};
  for (const spool::Transfer& slot : spool::take<spool::Transfer>(slots)) {
    if (slot.sequence != 0 && (!is_running_ || slot.completed_ns == unknown) &&
        !newest_.contains({slot.connection, slot.tag, std::uint64_t{slot.sequence}}))
      accept(slot);
  }
}

}  // namespace fabscope::trace
