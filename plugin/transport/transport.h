// A transport moves bytes and reports when. It knows nothing of traces or of ABI versions.
// No call blocks; "not ready yet" is a return value, and failures throw.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plugin/health/counters.h"
#include "plugin/health/fabric_ports.h"
#include "plugin/os/transfer_clock.h"

namespace fabscope::plugin {

inline constexpr int max_group = 8;  ///< Buffers in one receive.
inline constexpr std::size_t max_receives = 32;
inline constexpr std::size_t max_sends = max_receives * max_group;
inline constexpr std::uint32_t max_message_bytes = 1U << 30;

/// What a listener gives its peer, through NCCL or MPI, to connect with.
using Handle = std::array<std::byte, 128>;

/// A device's own clock, in whose ticks it stamps completions.
struct DeviceClock {
  std::function<std::optional<std::uint64_t>()> read;
  double ticks_per_s;
  std::uint64_t mask;  ///< Readings and stamps wrap at this, which is below 2^63.
};

struct Device {
  std::string name;
  std::string model;
  std::string link;      ///< Like "RoCE v2" or "InfiniBand".
  std::string pci_path;  ///< Empty for a software device.
  std::string driver;
  std::string firmware;
  std::uint64_t guid = 0;
  int port = 0;
  int mtu = 0;
  int max_connections = 65536;
  /// Empty for a software device, whatever speed it claims.
  std::optional<std::int64_t> line_rate_bits_per_s;
  bool peer_memory = false;  ///< GPU memory can be registered by its address,
  bool dma_buf = false;      ///< or as a DMA-BUF.
  bool force_flush = false;
  int bonded_ports = 0;  ///< 0 if it is no bond.
  std::optional<DeviceClock> clock;
  CounterSource counters;
};

struct MemoryRange {
  std::byte* data;
  std::size_t bytes;
  bool on_gpu;
  int dma_buf_fd;  ///< -1 if none.
  std::uint64_t dma_buf_offset;
};

/// A registration, for the connection that made it.
class Memory {
 public:
  explicit Memory(bool on_gpu) : on_gpu{on_gpu} {}
  virtual ~Memory() = default;

  const bool on_gpu;
};

struct Message {
  std::byte* data;
  std::uint32_t bytes;  ///< For a receive, the capacity.
  int tag;
  Memory* memory;
  void* step = nullptr;  ///< NCCL's handle for attribution.
};

/// What arrived or was acknowledged.
struct Delivery {
  std::uint32_t bytes = 0;
  std::int32_t queue_pair = -1;  ///< -1 if it took none, or several.
  std::int64_t stamp = -1;       ///< On the device's clock; -1 if it gave none.
};

/// Where a transport reports a request's end. It stays in place as long as its connection.
struct Completion {
  struct Part {
    Delivery delivery;
    std::int64_t completed_ns;
  };

  void finish(std::size_t buffer, const Delivery& delivery) {
    parts[buffer] = {delivery, clock ? clock->now_ns() : 0};
    --pending;
  }

  int pending = 0;                 ///< Buffers.
  TransferClock* clock = nullptr;  ///< Null if it is not timed.
  /// A TCP send finishes before its stamps come. This counts those that are due, and they may be
  /// entered for as long as `use` stays the same.
  int late_stamps = 0;
  std::uint32_t use = 0;
  void* inner_request = nullptr;  ///< Of a plugin that we wrap.
  std::array<Part, max_group> parts{};
};

/// Hears of each queue pair's share of a transfer that took several.
class ShareListener {
 public:
  virtual void on_share(const Completion& completion, std::size_t buffer,
                        const Delivery& share) = 0;

 protected:
  ~ShareListener() = default;
};

enum class Stamps { none, kernel, nic };

struct QueuePairFacts {
  std::int32_t number;
  std::int32_t peer_number;
  std::int32_t flow_label = -1;  ///< -1 if its packets carry none.
  std::int32_t udp_source_port = -1;
};

struct ConnectionFacts {
  std::uint64_t pair = 0;  ///< The same at both ends.
  int peer = -1;           ///< World rank.
  int device = 0;
  int flows = 1;       ///< Sockets or queue pairs.
  bool local = false;  ///< Its bytes never cross a port.
  Stamps stamps = Stamps::none;
  std::string stamps_refusal;  ///< Why an RDMA device gives none.
  int traffic_class = -1;
  std::vector<QueuePairFacts> queue_pairs;
};

/// One direction between two processes, used by one thread at a time.
class Connection {
 public:
  explicit Connection(ConnectionFacts facts) : facts_{std::move(facts)} {}
  virtual ~Connection() = default;

  [[nodiscard]] const ConnectionFacts& facts() const { return facts_; }
  void report_shares_to(ShareListener& listener) { shares_ = &listener; }

  /// May be called from another thread while transfers run.
  virtual std::unique_ptr<Memory> register_memory(const MemoryRange& range) = 0;
  /// Moves `wanted` on, and perhaps other requests too.
  virtual void progress(Completion& wanted) = 0;

 protected:
  ShareListener* shares_ = nullptr;

 private:
  ConnectionFacts facts_;
};

class Sender : public Connection {
 public:
  using Connection::Connection;

  /// False until the receiver's oldest open receive has a free buffer with the message's tag.
  virtual bool try_send(const Message& message, Completion& completion) = 0;
  /// So far. Empty where only the port counts them.
  [[nodiscard]] virtual std::optional<std::int64_t> retransmissions() const { return {}; }
};

class Receiver : public Connection {
 public:
  using Connection::Connection;

  /// False if there is no room for another receive.
  virtual bool try_receive(std::span<const Message> buffers, Completion& completion) = 0;
  /// Makes received data visible to the GPU. Returns false if that takes no work.
  virtual bool flush(std::span<const Message> buffers, Completion& completion) = 0;
};

class Listener {
 public:
  virtual ~Listener() = default;
  /// Null until the peer has connected.
  virtual std::unique_ptr<Receiver> poll() = 0;
};

class Dialer {
 public:
  virtual ~Dialer() = default;
  /// Null until the connection stands.
  virtual std::unique_ptr<Sender> poll() = 0;
};

/// At both ends. It lies below the ports that Linux hands out.
constexpr std::uint16_t tcp_port_of(int label) {
  return static_cast<std::uint16_t>(10'000 + label);
}

/// Shared by all threads.
class Transport {
 public:
  virtual ~Transport() = default;

  [[nodiscard]] virtual const char* name() const = 0;
  /// One for each of `ports().rails`, in that order.
  [[nodiscard]] virtual const std::vector<Device>& devices() const = 0;
  [[nodiscard]] virtual const PortChoice& ports() const = 0;
  /// Settings that shape its results, for the trace.
  [[nodiscard]] virtual std::map<std::string, std::string> attributes() const = 0;

  /// For a program of one thread that chooses its flows' paths: connections of one flow get this
  /// label, from 1 to 16,383, while they are set up. `tcp_port_of` it, or on RoCE the UDP source
  /// port that follows from it, is what switches hash.
  virtual void set_flow_label(int label) = 0;

  /// `rank` is ours, for the peer's trace.
  virtual std::unique_ptr<Listener> listen(int device, int rank, Handle& handle) = 0;
  /// `traffic_class` is the application's wish, or -1.
  virtual std::unique_ptr<Dialer> dial(int device, int rank, const Handle& handle,
                                       int traffic_class) = 0;
};

}  // namespace fabscope::plugin
