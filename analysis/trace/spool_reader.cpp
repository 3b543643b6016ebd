#include "analysis/trace/spool_reader.h"

#include <fmt/format.h>

#include <array>
#include <charconv>

#include "plugin/record/status.h"

namespace fabscope::trace {
namespace {

namespace fs = std::filesystem;
using spool::BlockKind;

constexpr std::array<Text, 4> phase_kinds{"measured", "warmup", "setup", "check"};
constexpr std::array<Text, 3> stamp_sources{"software", "kernel", "hardware"};

/// Ids count up, so one far beyond the table is damage and must not become an allocation.
template <typename Row>
Row& row_at(std::vector<Row>& rows, std::uint64_t id) {
  if (id > rows.size() + (1 << 24)) throw std::runtime_error{"it is damaged"};
  if (id >= rows.size()) rows.resize(id + 1);
  return rows[id];
}

std::vector<char> read_file(const fs::path& path) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  std::vector<char> bytes(error ? 0 : size);
  std::ifstream{path, std::ios::binary}.read(bytes.data(), std::ssize(bytes));
  return bytes;
}

template <typename T>
T take_one(std::span<const char>& payload) {
  const std::vector<T> values = spool::take<T>(payload, 1);
  if (values.empty()) throw std::runtime_error{"it is damaged"};
  return values.front();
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
    : folder_{std::move(folder)}, is_running_{is_running} {
  const bool readable =
      spool::for_each_block(folder_ / spool::events_file,
                            [&](const spool::BlockHeader& block, std::span<const char> payload) {
                              read_block(block, payload);
                            });
  if (!trace.attributes.contains("rank")) {
    throw std::runtime_error{readable ? "its process ended before it recorded anything"
                                      : "it is damaged, or from another release of fabscope"};
  }
  lost_events = read_rings<spool::Event>(BlockKind::events, events_in_blocks_,
                                         [&](const spool::Event& event) { apply(event); });
  if (!readable) lost_events = std::max<std::int64_t>(lost_events, 1);
  if (trace.attributes.contains("workloads")) return;
  auto status = spool::read_status(folder_);
  if (!status && is_running_) status = spool::read_status(folder_);  // It was being rewritten.
  if (!status) return;
  trace.attributes["last_seen_ns"] = status->seen_ns;
  if (status->io_ns != unknown) trace.attributes["last_io_ns"] = status->io_ns;
}

void SpoolReader::read_block(const spool::BlockHeader& block, std::span<const char> payload) {
  const std::string_view as_text{payload.data(), payload.size()};
  switch (block.kind) {
    case BlockKind::attribute: return read_attribute(as_text);
    case BlockKind::name: row_at(names_, block.first) = trace.pool(as_text); return;
    case BlockKind::device: return read_device(block.first, take_grown<spool::Device>(payload));
    case BlockKind::connection:
      return read_connection(block.first, take_grown<spool::Connection>(payload));
    case BlockKind::counters: return read_counters(block.first, payload);
    case BlockKind::device_clock:
      return row_at(device_clocks, block.first).add(take_one<spool::DeviceClock>(payload));
    case BlockKind::queue_pairs:
      for (const spool::QueuePair& pair : spool::take<spool::QueuePair>(payload)) {
        trace.queue_pairs.push_back({static_cast<std::int32_t>(block.first), pair.number,
                                     pair.peer_number, pair.flow_label, pair.udp_source_port});
      }
      return;
    case BlockKind::folded:
      sums.add_folded(payload);
      capped_transfers = static_cast<std::int64_t>(sums.records() - sums.shares());
      first_segment_ = block.first + 1;
      return;
    case BlockKind::clock: {
      const auto clock = take_one<spool::Clock>(payload);
      trace.clock.push_back({clock.local_ns, clock.offset_ns, clock.error_ns});
      return;
    }
    case BlockKind::events: {
      const auto events = spool::take<spool::Event>(payload);
      for (const spool::Event& event : events) apply(event);
      events_in_blocks_ += events.size();
      drained_[block.ring] = block.first + events.size();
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
  row_at(trace.devices, index) = {.name = text(device.name),
                                  .pci_path = text(device.pci_path),
                                  .driver = text(device.driver),
                                  .firmware = text(device.firmware),
                                  .port = device.port,
                                  .mtu = device.mtu,
                                  .line_rate_bits_per_s = device.line_rate_bits_per_s,
                                  .model = text(device.model),
                                  .link = text(device.link),
                                  .bonded_ports = static_cast<std::int32_t>(device.bonded_ports)};
  row_at(device_clocks, index) = {device.clock_ticks_per_s, device.clock_mask};
}

void SpoolReader::read_connection(std::uint64_t id, const spool::Connection& link) {
  row_at(trace.devices, static_cast<std::uint64_t>(link.device));
  row_at(trace.connections, id) = {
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
  if (!are_gauges) row_at(trace.devices, device).counter_refresh_ns = reading.refresh_ns;
  if (reading.at_barrier) barriers_ns.push_back(reading.local_ns);
  for (const auto& counter : spool::take<spool::CounterValue>(payload)) {
    trace.counters.push_back({text(static_cast<spool::Name>(counter.name)),
                              static_cast<std::int32_t>(device), reading.local_ns, counter.value});
  }
}

void SpoolReader::apply(const spool::Event& event) {
  const auto id = static_cast<std::uint64_t>(event.id);
  if (event.kind == spool::EventKind::phase_begin) {
    const spool::PhaseBegin& begin = event.phase_begin;
    PhaseRow& phase = row_at(trace.phases, id);
    phase = {text(begin.name), phase_kinds.at(static_cast<std::size_t>(begin.kind)),
             begin.iteration,  begin.kind != spool::PhaseKind::measured,
             begin.section,    begin.time_ns,
             phase.end_ns};
    return;
  }
  if (event.kind == spool::EventKind::phase_end) {
    row_at(trace.phases, id).end_ns = event.phase_end_ns;
    return;
  }
  if (event.kind == spool::EventKind::mark) return add_mark(event.mark);
  OperationRow& row = row_at(trace.operations, id);
  if (event.kind == spool::EventKind::operation) {
    const spool::Operation& operation = event.operation;
    if (operation.phase != unknown)
      row_at(trace.phases, static_cast<std::uint64_t>(operation.phase));
    row.kind = text(operation.kind);
    row.group = text(operation.group);
    row.stream = text(operation.stream);
    row.datatype = text(operation.datatype);
    row.reduction = text(operation.reduction);
    row.phase = operation.phase;
    row.ranks = operation.ranks;
    row.peer = operation.peer;
    row.size_bytes = operation.size_bytes;
    row.enqueued_ns = operation.enqueued_ns;
  } else if (event.kind == spool::EventKind::load) {
    row.compute_ns = event.load.compute_ns;
    row.sent_bytes = event.load.sent_bytes;
    row.received_bytes = event.load.received_bytes;
    row.after = event.load.after;
  } else if (event.kind == spool::EventKind::method) {
    apply(row, event.method);
  } else if (event.kind == spool::EventKind::task) {
    // What was known at the call may lie in another thread's ring, and so come second.
    if (event.task.channels == unknown && row.member != unknown) return;
    apply(row, event.task.method);
    row.batch = event.task.batch;
    row.member = event.task.member;
    row.channels = event.task.channels;
  } else if (event.kind == spool::EventKind::kernel) {
    add_kernel(id, event.kernel);
  } else {
    row.start_ns = event.outcome.start_ns;
    row.end_ns = event.outcome.end_ns;
    row.wrong = event.outcome.wrong;
  }
}

void SpoolReader::apply(OperationRow& row, const spool::Method& method) const {
  row.communicator = method.communicator;
  row.sequence = method.sequence;
  row.algorithm = text(method.algorithm);
  row.protocol = text(method.protocol);
}

void SpoolReader::add_mark(const spool::Mark& mark) {
  // Their own records may be lost.
  if (mark.phase != unknown) row_at(trace.phases, static_cast<std::uint64_t>(mark.phase));
  if (mark.operation != unknown)
    row_at(trace.operations, static_cast<std::uint64_t>(mark.operation));
  trace.marks.push_back(
      {text(mark.name), mark.phase, mark.subject, mark.value, mark.operation, mark.time_ns});
}

void SpoolReader::add_kernel(std::uint64_t operation, const spool::Kernel& part) {
  if (operation >= kernels.size()) kernels.resize(operation + 1, {INT64_MAX, unknown, unknown, 0});
  spool::Kernel& whole = kernels[operation];
  whole.gpu_start_ns = std::min(whole.gpu_start_ns, part.gpu_start_ns);
  whole.channels += part.channels;
  if (part.gpu_end_ns <= whole.gpu_end_ns) return;
  whole.gpu_end_ns = part.gpu_end_ns;
  whole.end_seen_ns = part.end_seen_ns;
}

Text SpoolReader::text(spool::Name name) const { return name < names_.size() ? names_[name] : ""; }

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
    if (header.magic != spool::magic || header.kind != kind) continue;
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

void SpoolReader::read_transfers(const std::function<void(const spool::Transfer&)>& visit) {
  const auto accept = [&](const spool::Transfer& transfer) {
    // Its connection was made after the rest was read, so it is too new to count.
    if (is_running_ && transfer.connection >= trace.connections.size()) return;
    row_at(trace.connections, transfer.connection);
    sums.add(transfer);
    visit(transfer);
  };
  auto in_blocks = sums.records();
  for (std::uint64_t segment = first_segment_;; ++segment) {
    const fs::path path = folder_ / fmt::format("{}{}", spool::transfers_prefix, segment);
    if (!fs::exists(path)) {
      if (!is_running_ ||
          !fs::exists(folder_ / fmt::format("{}{}", spool::transfers_prefix, segment + 4)))
        break;
      throw std::runtime_error{"its oldest transfers were folded while they were read; try again"};
    }
    // Whatever damage hides is counted below, against what the rings accepted.
    spool::for_each_block(path,
                          [&](const spool::BlockHeader& block, std::span<const char> payload) {
                            const auto transfers = spool::take<spool::Transfer>(payload);
                            std::ranges::for_each(transfers, accept);
                            in_blocks += transfers.size();
                            drained_[block.ring] = block.first + transfers.size();
                          });
  }
  lost_transfers = read_rings<spool::Transfer>(BlockKind::transfers, in_blocks, accept);

  const std::vector<char> bytes = read_file(folder_ / spool::open_file);
  std::span<const char> slots{bytes};
  for (const spool::Transfer& slot : spool::take<spool::Transfer>(slots)) {
    if (slot.sequence != 0 && (!is_running_ || slot.completed_ns == unknown) &&
        !newest_.contains({slot.connection, slot.tag, std::uint64_t{slot.sequence}}))
      accept(slot);
  }
}

}  // namespace fabscope::trace
