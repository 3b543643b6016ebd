// A connection's two ends, in each of NCCL's protocols.
#pragma once

#include "tests/cuda_double/kernel/work.h"

namespace fabscope::cuda_double {

/// How a chunk is put into slots.
struct Framing {
  layout::Protocol protocol;
  std::uint64_t slices = 1;  ///< A chunk goes as this many transfers, of as many slots each.
  std::size_t element_bytes = 1;
};

/// Once the communicator is aborted nothing waits, so that the kernel ends, with wrong data.
class Pipe {
 protected:
  Pipe(const Block& block, layout::Connection& connection, Framing framing);

  [[nodiscard]] std::size_t slice_bytes(std::size_t chunk_bytes) const;
  [[nodiscard]] std::byte* slot_data() const;
  [[nodiscard]] std::byte* slot_entry() const;
  /// Waits until the other end's counter, plus `ahead`, covers our next slice.
  void await(std::uint64_t* counter, std::uint64_t ahead) const;
  void advance(std::uint64_t* counter);

  const Block& block;
  layout::Connection& connection;
  Framing framing;
};

class Sender : Pipe {
 public:
  Sender(const Block& on, layout::Connection& to, Framing how) : Pipe{on, to, how} {}
  void send(ConstData chunk);
};

class Receiver : Pipe {
 public:
  Receiver(const Block& on, layout::Connection& from, Framing how);
  void receive(Data chunk);
};

}  // namespace fabscope::cuda_double
