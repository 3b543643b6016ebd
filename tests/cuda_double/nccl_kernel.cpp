// Stands in for NCCL's kernel. The proxy cares only that the right number of slots pass through
// each connection, so the data is cut up in whatever way is simplest.
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "emulator/element.h"
#include "emulator/host/kernels.h"
#include "tests/cuda_double/double.h"
#include "tests/cuda_double/nccl_layout.h"
#include "workloads/operation.h"

namespace fabscope::cuda_double {
namespace {

using Data = std::span<std::byte>;
using ConstData = std::span<const std::byte>;

struct Function {
  Collective kind;
  Datatype datatype;
};

std::map<int, Function>& functions() {
  static auto* const all = new std::map<int, Function>;
  return *all;
}

std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

/// The `index`th piece of `each` bytes, which may be short or empty.
template <typename Span>
Span piece(Span whole, std::size_t index, std::size_t each) {
  const std::size_t start = std::min(index * each, whole.size());
  return whole.subspan(start, std::min(each, whole.size() - start));
}

/// One end of a connection. A chunk goes as `slices` transfers of as many slots each.
class Pipe {
 public:
  Pipe(layout::Connection& connection, std::uint64_t slices)
      : connection_{connection}, slices_{slices} {
    connection_.position = round_up(connection_.position, slices * slices);
  }

  void send(ConstData chunk) {
    for (std::uint64_t slice = 0; slice < slices_; ++slice) {
      const ConstData part = piece(chunk, slice, round_up(chunk.size(), slices_) / slices_);
      await(connection_.emptied, layout::slots);
      std::ranges::copy(part, slot_data());
      slot().bytes = std::ssize(part);
      advance(connection_.filled);
    }
  }

  void receive(Data chunk) {
    std::atomic_ref{* connection_.emptied} = connection_.position;  // Slots skipped by rounding.
    for (std::uint64_t slice = 0; slice < slices_; ++slice) {
      const Data part = piece(chunk, slice, round_up(chunk.size(), slices_) / slices_);
      await(connection_.filled, 0);
      std::copy_n(slot_data(), part.size(), part.begin());
      advance(connection_.emptied);
    }
  }

 private:
  [[nodiscard]] layout::Slot& slot() const {
    return connection_.slot_table[connection_.position % layout::slots];
  }
  [[nodiscard]] std::byte* slot_data() const {
    const auto own_place = connection_.position % layout::slots * connection_.slot_bytes;
    return connection_.buffer + (slot().is_in_shared_buffer ? slot().offset : own_place);
  }
  void await(std::uint64_t* counter, std::uint64_t ahead) const {
    while (std::atomic_ref{*counter} + ahead < connection_.position + slices_) ::sched_yield();
  }
  void advance(std::uint64_t* counter) {
    std::atomic_ref{* counter} = connection_.position += slices_;
  }

  layout::Connection& connection_;
  std::uint64_t slices_;
};

/// One channel's share of a collective.
class RingWork {
 public:
  RingWork(const layout::Communicator& communicator, int channel, const layout::Collective& work,
           Function function)
      : channel_{communicator.channels[channel]},
        ranks_{communicator.ranks},
        work_{work},
        function_{function},
        out_{channel_.peers[channel_.next]->to[0], slices()},
        in_{channel_.peers[channel_.previous]->from[0], slices()} {
    const std::size_t element =
        with_element(function.datatype, [](auto each) { return sizeof each; });
    for (int other = work.first_channel; other <= work.last_channel; ++other) {
      const int which = other == work.first_channel ? 0 : other == work.last_channel ? 2 : 1;
      if (other == channel) {
        offset_ = whole_;
        bytes_ = work.counts[which] * element;
        chunk_ = (work.chunk_grains >> 21 * which & 0x1fffff) * 512;
      }
      whole_ += work.counts[which] * element;
    }
  }

  void run() {
    const std::size_t lap = chunk_ * (function_.kind == Collective::allreduce ? ranks_ : 1);
    for (std::size_t done = 0; done < bytes_; done += lap) {
      start_ = offset_ + done;
      length_ = std::min(lap, bytes_ - done);
      if (function_.kind == Collective::broadcast) {
        pass_on();
        continue;
      }
      if (function_.kind == Collective::allgather) {
        std::ranges::copy(input(0), output(0).begin());
      } else {
        reduce();
      }
      if (function_.kind != Collective::reducescatter) gather();
    }
  }

 private:
  [[nodiscard]] std::uint64_t slices() const {
    return function_.kind == Collective::broadcast ? 1 : 2;
  }

  /// In this lap, the part that belongs to the rank `behind` us on the ring.
  template <typename Byte>
  std::span<Byte> part(Byte* buffer, int behind, bool has_all_ranks) const {
    const std::size_t owner = channel_.ring[(ranks_ - behind % ranks_) % ranks_];
    const std::span lap{buffer + start_ + (has_all_ranks ? owner * whole_ : 0), length_};
    if (function_.kind != Collective::allreduce) return lap;
    return piece(lap, owner, round_up(length_, 16 * static_cast<std::size_t>(ranks_)) / ranks_);
  }
  [[nodiscard]] ConstData input(int behind) const {
    return part(work_.input, behind, function_.kind == Collective::reducescatter);
  }
  [[nodiscard]] Data output(int behind) const {
    return part(work_.output, behind, function_.kind == Collective::allgather);
  }

  void reduce() {
    std::vector<std::byte> sum(input(1).begin(), input(1).end());
    for (int behind = 2; behind <= ranks_; ++behind) {
      out_.send(sum);
      sum.resize(input(behind).size());
      in_.receive(sum);
      host::reduce(sum, input(behind).data(), function_.datatype, Reduction::sum);
    }
    if (std::getenv("CUDA_DOUBLE_CORRUPTS") && !sum.empty()) sum.front() ^= std::byte{1};
    std::ranges::copy(sum, output(0).begin());
  }

  void gather() {
    for (int behind = 0; behind < ranks_ - 1; ++behind) {
      out_.send(output(behind));
      in_.receive(output(behind + 1));
    }
  }

  void pass_on() {
    const auto root = static_cast<int>(work_.root);
    if (channel_.ring[0] == root) {
      std::ranges::copy(input(0), output(0).begin());
    } else {
      in_.receive(output(0));
    }
    if (channel_.next != root) out_.send(output(0));
  }

  const layout::Channel& channel_;
  int ranks_;
  const layout::Collective& work_;
  Function function_;
  Pipe out_;
  Pipe in_;
  std::size_t whole_ = 0, offset_ = 0, bytes_ = 0, chunk_ = 0, start_ = 0, length_ = 0;
};

/// Jobs by the connection that they use. Each connection gets a thread.
using Lanes = std::map<layout::Connection*, std::vector<std::function<void()>>>;

void add_messages(const layout::Communicator& communicator, int channel,
                  const layout::Messages& work, Lanes& lanes) {
  const std::size_t index = (channel - work.first_channel) & (work.all_channels - 1);
  const auto share = [&](int side) {
    const std::size_t each =
        round_up(work.bytes[side], work.channels[side] * 4096UL) / work.channels[side];
    return piece(Data{work.data[side], work.bytes[side]}, index, each);
  };
  for (const int side : {0, 1}) {
    if (index >= work.channels[side]) continue;
    if (work.peer[side] == communicator.rank) {
      std::ranges::copy(share(0), share(1).begin());
      return;
    }
    layout::Peer& peer = *communicator.channels[channel].peers[work.peer[side]];
    layout::Connection* connection = side == 0 ? &peer.to[1] : &peer.from[1];
    const std::size_t chunk = (8UL + work.chunk[side] % 8) << work.chunk[side] / 8 >> 1;
    lanes[connection].emplace_back([connection, side, chunk, data = share(side)] {
      Pipe pipe{*connection, 1};
      for (std::size_t i = 0; i == 0 || i * chunk < data.size(); ++i) {
        side == 0 ? pipe.send(piece(data, i, chunk)) : pipe.receive(piece(data, i, chunk));
      }
    });
  }
}

void run_batch(const layout::Launch& launch, int channel, const layout::Batch& batch,
               Lanes& lanes) {
  const std::size_t item_bytes =
      batch.is_collective ? sizeof(layout::Collective) : sizeof(layout::Messages);
  for (std::size_t bit = 0; bit < 64; ++bit) {
    if (!(batch.present >> bit & 1)) continue;
    const std::size_t offset = batch.first_offset + bit * item_bytes;
    const std::byte* item = launch.work_is_elsewhere
                                ? launch.work + (offset & launch.work_mask)
                                : reinterpret_cast<const std::byte*>(&launch) + offset;
    if (!batch.is_collective) {
      add_messages(*launch.communicator, channel, *reinterpret_cast<const layout::Messages*>(item),
                   lanes);
    } else if (const auto found = functions().find(batch.function); found != functions().end()) {
      RingWork{*launch.communicator, channel, *reinterpret_cast<const layout::Collective*>(item),
               found->second}
          .run();
    } else {
      give_up("only sums on rings with the Simple protocol are played");
    }
  }
}

void run_kernel(const layout::Launch& launch) {
  Lanes lanes;
  const auto* first_batch = reinterpret_cast<const layout::Batch*>(&launch + 1);
  for (int channel = 0; channel < 64; ++channel) {
    if (!(launch.channel_mask >> channel & 1)) continue;
    for (const layout::Batch* batch = first_batch++;; batch += batch->to_next) {
      run_batch(launch, channel, *batch, lanes);
      if (batch->to_next == 0) break;
    }
  }
  std::vector<std::jthread> threads;
  for (const auto& lane : lanes) {
    threads.emplace_back([&lane] {
      for (const auto& job : lane.second) job();
    });
  }
}

}  // namespace

void find_nccl_kernels(std::span<const Symbol> nccl) {
  const auto table = std::ranges::find(nccl, "ncclDevFuncRowToId", &Symbol::name);
  if (table == nccl.end()) give_up("this NCCL has no symbol table");
  // The rows for rings with the Simple protocol. Sums come first, by type.
  const auto* ids = reinterpret_cast<const int*>(table->address);
  functions()[ids[3]] = {Collective::allgather, Datatype::uint8};
  functions()[ids[15]] = {Collective::broadcast, Datatype::uint8};
  for (int type = 0; type <= static_cast<int>(Datatype::bfloat16); ++type) {
    functions()[ids[21 + 18 * type]] = {Collective::allreduce, static_cast<Datatype>(type)};
    functions()[ids[1278 + 12 * type]] = {Collective::reducescatter, static_cast<Datatype>(type)};
  }
}

void launch_nccl_kernel(cudaStream_t stream, std::span<const std::byte> arguments) {
  // It must return at once: the proxy gets its work only after the launch.
  enqueue(stream, [copy = std::vector(arguments.begin(), arguments.end())] {
    run_kernel(*reinterpret_cast<const layout::Launch*>(copy.data()));
  });
}

}  // namespace fabscope::cuda_double
