#include "analysis/trace/spool_reader.h"

#include <fmt/format.h>

#include <array>
#include <charconv>

namespace fabscope::trace {
namespace {

namespace fs = std::filesystem;
using spool::BlockKind;

constexpr std::array<Text, 4> phase_kinds{"measured", "warmup", "setup", "check"};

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

}  // namespace

SpoolReader::SpoolReader(fs::path folder) : folder_{std::move(folder)} {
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
}

void SpoolReader::read_block(const spool::BlockHeader& block, std::span<const char> payload) {
  const std::string_view as_text{payload.data(), payload.size()};
  switch (block.kind) {
    case BlockKind::attribute: return read_attribute(as_text);
    case BlockKind::folded: return read_folded(block.first, payload);
    case BlockKind::name: row_at(names_, block.first) = trace.pool(as_text); return;
    case BlockKind::device: {
      const auto device = take_one<spool::Device>(payload);
      row_at(trace.devices, block.first) = {
          text(device.name),          text(device.pci_path), text(device.driver),
          text(device.firmware),      device.port,           device.mtu,
          device.line_rate_bits_per_s};
      return;
    }
    case BlockKind::connection: {
      const auto link = take_one<spool::Connection>(payload);
      row_at(trace.devices, static_cast<std::uint64_t>(link.device));
      row_at(trace.connections, block.first) = {static_cast<std::uint8_t>(link.direction),
                                                link.peer,
                                                link.device,
                                                link.lanes,
                                                link.local,
                                                link.pair,
                                                link.opened_ns};
      return;
    }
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
                                "ranks_on_host"};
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

void SpoolReader::read_folded(std::uint64_t segment, std::span<const char> payload) {
  const auto folded = take_one<spool::Folded>(payload);
  for (const auto& total : spool::take<spool::Total>(payload, folded.totals)) sums.add(total);
  for (const auto& bucket : spool::take<spool::Bucket>(payload, folded.buckets)) sums.add(bucket);
  capped_transfers += static_cast<std::int64_t>(folded.transfers);
  first_segment_ = segment + 1;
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
    row.communicator = event.method.communicator;
    row.sequence = event.method.sequence;
    row.algorithm = text(event.method.algorithm);
    row.protocol = text(event.method.protocol);
  } else {
    row.start_ns = event.outcome.start_ns;
    row.end_ns = event.outcome.end_ns;
    row.wrong = event.outcome.wrong;
  }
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
    const std::vector<char> bytes = read_file(path);  // Empty if it stayed on another host.
    std::span<const char> rest{bytes};
    if (rest.size() < sizeof(spool::RingHeader)) continue;
    const auto header = take_one<spool::RingHeader>(rest);
    if (header.magic != spool::magic || header.kind != kind) continue;
    accepted += header.head;
    refused += header.lost;
    const auto records = spool::take<Record>(rest, header.capacity);
    const std::uint64_t first = std::max(header.tail, drained_[index]);
    if (header.head == 0 || records.empty() || records.size() != header.capacity ||
        header.head - first > header.capacity) {
      continue;
    }
    for (std::uint64_t position = first; position < header.head; ++position, ++found) {
      visit(records[position % header.capacity]);
    }
    if constexpr (std::is_same_v<Record, spool::Transfer>) {
      const Record& newest = records[(header.head - 1) % header.capacity];
      newest_.emplace(newest.connection, newest.sequence);
    }
  }
  return static_cast<std::int64_t>(refused + (accepted > found ? accepted - found : 0));
}

void SpoolReader::read_transfers(const std::function<void(const spool::Transfer&)>& visit) {
  const auto accept = [&](const spool::Transfer& transfer) {
    row_at(trace.connections, transfer.connection);
    sums.add(transfer);
    visit(transfer);
  };
  auto in_blocks = static_cast<std::uint64_t>(capped_transfers);
  for (std::uint64_t segment = first_segment_;; ++segment) {
    const fs::path path = folder_ / fmt::format("{}{}", spool::transfers_prefix, segment);
    if (!fs::exists(path)) break;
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
    if (slot.sequence != 0 && !newest_.contains({slot.connection, slot.sequence})) accept(slot);
  }
}

}  // namespace fabscope::trace
