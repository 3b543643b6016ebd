// What NCCL holds as a comm and a request: a transport's connection with the recorder on top.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "plugin/record/recorder.h"
#include "plugin/transport/fixed_queue.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

class Comm;

struct Request : Completion {
  Comm* comm = nullptr;
  /// One per buffer, in the mapped slots, so that a hang or a kill leaves them on disk.
  spool::Transfer* records = nullptr;
  int buffers = 0;  ///< 0 for a flush.
};

class Comm : private ShareListener {
 public:
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  virtual ~Comm();

  std::unique_ptr<Memory> register_memory(const MemoryRange& range);

  /// Makes progress. If `request` is done, gives its sizes (unless null), and frees it.
  bool test(Request& request, int* sizes);

 protected:
  /// `recorder` may be null.
  Comm(std::unique_ptr<Connection> connection, spool::Direction direction, Recorder* recorder);

  [[nodiscard]] Connection& connection() const { return *connection_; }
  /// Null if too many are open.
  inline Request* take_request(std::vector<Request*>& pool);
  inline void open_record(spool::Transfer& record, const Message& message, std::int64_t now_ns,
                          bool posted);
  [[nodiscard]] bool recorded() const { return recorder_ != nullptr; }

  TransferClock clock_;
  std::vector<Request*> free_transfers_;
  std::vector<Request*> free_flushes_;

 private:
  void on_share(const Completion& completion, std::size_t buffer, const Delivery& share) override;
  void describe(spool::Direction direction);
  inline std::uint64_t next_sequence(int tag);
  void close_record(spool::Transfer& record);
  /// Keeps a finished send's record open until its stamp has come.
  void wait_for_stamp(Request& request);
  /// Records the oldest finished send, with its stamp if that has come, and frees it.
  void stop_waiting_for_stamp();

  std::unique_ptr<Connection> connection_;
  Recorder* recorder_;
  Recorder::Shortcut shortcut_;
  Recorder::OpenSlots* slots_ = nullptr;
  std::unique_ptr<Recorder::OpenSlots> unmapped_slots_;
  std::vector<Request> requests_;
  FixedQueue<Request*, max_sends> unstamped_;
  spool::Connection description_{};
  std::uint32_t id_ = 0;
  std::vector<std::pair<int, std::uint64_t>> sequences_;  ///< By tag.
};

class SendComm : public Comm {
 public:
  SendComm(std::unique_ptr<Sender> sender, Recorder* recorder);

  /// Null means "ask again".
  Request* send(const Message& message);

 private:
  [[nodiscard]] Sender& sender() const { return static_cast<Sender&>(connection()); }

  /// Sends that were refused, one per tag. They keep the time of their first attempt.
  std::vector<std::pair<int, Request*>> waiting_;
};

class ReceiveComm : public Comm {
 public:
  ReceiveComm(std::unique_ptr<Receiver> receiver, Recorder* recorder);

  /// Null means "ask again".
  Request* receive(std::span<const Message> messages);
  /// Null means that there is nothing to wait for.
  Request* flush(std::span<const Message> messages);

 private:
  [[nodiscard]] Receiver& receiver() const { return static_cast<Receiver&>(connection()); }
};

}  // namespace fabscope::plugin
