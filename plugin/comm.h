// What NCCL holds as a comm and a request: a transport's connection with the recorder on top.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "plugin/record/recorder.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

class Comm;

struct Request {
  Comm* comm = nullptr;
  /// One per buffer, in the mapped slots, so that a hang or a kill leaves them on disk.
  spool::Transfer* records = nullptr;
  int buffers = 0;  ///< 0 for a flush.
  Completion completion;
};

class Comm {
 public:
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  virtual ~Comm();

  [[nodiscard]] Connection& connection() const { return *connection_; }

  /// Makes progress. If `request` is done, gives its sizes (unless null), and frees it.
  bool test(Request& request, int* sizes);

 protected:
  /// `recorder` may be null.
  Comm(std::unique_ptr<Connection> connection, spool::Direction direction, Recorder* recorder);

  /// Null if too many are open.
  Request* take_request(std::vector<Request*>& pool);
  void open_record(spool::Transfer& record, const Message& message, void* step, std::int64_t now_ns,
                   bool posted);
  [[nodiscard]] bool recorded() const { return recorder_ != nullptr; }

  std::vector<Request*> free_transfers_;
  std::vector<Request*> free_flushes_;

 private:
  void close_record(spool::Transfer& record);

  std::unique_ptr<Connection> connection_;
  Recorder* recorder_;
  Recorder::OpenSlots* slots_ = nullptr;
  std::unique_ptr<Recorder::OpenSlots> unmapped_slots_;
  std::vector<Request> requests_;
  std::uint32_t id_ = 0;
  std::uint64_t sequence_ = 0;
};

class SendComm : public Comm {
 public:
  SendComm(std::unique_ptr<Sender> sender, Recorder* recorder);

  /// Null means "ask again". `step` is NCCL's handle for attribution, or null.
  Request* send(const Message& message, void* step);

 private:
  [[nodiscard]] Sender& sender() const { return static_cast<Sender&>(connection()); }

  /// Sends that were refused, one per tag. They keep the time of their first attempt.
  std::vector<std::pair<int, Request*>> waiting_;
};

class ReceiveComm : public Comm {
 public:
  ReceiveComm(std::unique_ptr<Receiver> receiver, Recorder* recorder);

  /// Null means "ask again". `steps` is null, or one handle per message.
  Request* receive(std::span<const Message> messages, void* const* steps);
  /// Null means that there is nothing to wait for.
  Request* flush(std::span<const Message> messages);

 private:
  [[nodiscard]] Receiver& receiver() const { return static_cast<Receiver&>(connection()); }
};

}  // namespace fabscope::plugin
