#include "plugin/wrap/wrapped_connection.h"

#include "plugin/error.h"

namespace fabscope::plugin {
namespace {

class InnerMemory final : public Memory {
 public:
  InnerMemory(const InnerCalls& calls, void* comm, const MemoryRange& range)
      : Memory{range.on_gpu}, calls_{calls}, comm_{comm} {
    const int kind = range.on_gpu ? abi::pointer_cuda : abi::pointer_host;
    pass_on(range.dma_buf_fd < 0
                ? calls.setup.reg_mr(comm, range.data, range.bytes, kind, &handle_)
                : calls.setup.reg_mr_dma_buf(comm, range.data, range.bytes, kind,
                                             range.dma_buf_offset, range.dma_buf_fd, &handle_));
  }
  InnerMemory(const InnerMemory&) = delete;
  InnerMemory& operator=(const InnerMemory&) = delete;
  ~InnerMemory() override { calls_.setup.dereg_mr(comm_, handle_); }

  static void* of(const Message& message) {
    return message.memory ? static_cast<InnerMemory*>(message.memory)->handle_ : nullptr;
  }

 private:
  const InnerCalls& calls_;
  void* comm_;
  void* handle_ = nullptr;
};

template <typename End>
class Wrapped : public End {
 public:
  Wrapped(const ConnectionFacts& facts, const InnerCalls& calls, void* comm)
      : End{facts}, calls_{calls}, comm_{comm} {}

  std::unique_ptr<Memory> register_memory(const MemoryRange& range) override {
    return std::make_unique<InnerMemory>(calls_, comm_, range);
  }

 protected:
  bool is_done(Completion& completion, int* sizes) const {
    int done = 0;
    pass_on(calls_.finish.test(completion.inner_request, &done, sizes));
    return done != 0;
  }

  const InnerCalls& calls_;
  void* comm_;
};

class WrappedSender final : public Wrapped<Sender> {
 public:
  using Wrapped::Wrapped;
  ~WrappedSender() override { calls_.finish.close_send(comm_); }

  bool try_send(const Message& message, Completion& completion) override {
    void*& request = completion.inner_request = nullptr;
    void* const memory = InnerMemory::of(message);
    pass_on(calls_.post.isend ? calls_.post.isend(comm_, message.data, message.bytes, message.tag,
                                                  memory, message.step, &request)
                              : calls_.post_v9.isend(comm_, message.data, message.bytes,
                                                     message.tag, memory, &request));
    completion.parts[0].delivery.bytes = message.bytes;
    return request != nullptr;
  }

  void progress(Completion& wanted) override {
    int unused = 0;
    if (is_done(wanted, &unused)) wanted.finish(0, {wanted.parts[0].delivery.bytes});
  }
};

class WrappedReceiver final : public Wrapped<Receiver> {
 public:
  using Wrapped::Wrapped;
  ~WrappedReceiver() override { calls_.finish.close_recv(comm_); }

  bool try_receive(std::span<const Message> buffers, Completion& completion) override {
    Columns<std::size_t> all{buffers};
    // Never NCCL's hint that completion is optional: the plugin could then finish before the data.
    void*& request = completion.inner_request = nullptr;
    pass_on(calls_.post.irecv
                ? calls_.post.irecv(comm_, all.count, all.data.data(), all.sizes.data(),
                                    all.tags.data(), all.memories.data(), all.steps.data(),
                                    &request)
                : calls_.post_v9.irecv(comm_, all.count, all.data.data(), all.sizes.data(),
                                       all.tags.data(), all.memories.data(), &request));
    return request != nullptr;
  }

  bool flush(std::span<const Message> buffers, Completion& completion) override {
    Columns<int> all{buffers};
    void*& request = completion.inner_request = nullptr;
    pass_on(calls_.finish.iflush(comm_, all.count, all.data.data(), all.sizes.data(),
                                 all.memories.data(), &request));
    return request != nullptr;
  }

  void progress(Completion& wanted) override {
    std::array<int, max_group> sizes{};
    if (!is_done(wanted, sizes.data())) return;
    for (std::size_t buffer = 0; wanted.pending > 0; ++buffer) {
      wanted.finish(buffer, {static_cast<std::uint32_t>(sizes[buffer])});
    }
  }

 private:
  template <typename Size>
  struct Columns {
    explicit Columns(std::span<const Message> buffers) {
      for (const Message& buffer : buffers) {
        data[count] = buffer.data;
        sizes[count] = static_cast<Size>(buffer.bytes);
        tags[count] = buffer.tag;
        steps[count] = buffer.step;
        memories[count++] = InnerMemory::of(buffer);
      }
    }

    int count = 0;
    std::array<void*, max_group> data, memories, steps;
    std::array<Size, max_group> sizes;
    std::array<int, max_group> tags;
  };
};

}  // namespace

void pass_on(abi::Result result) {
  if (result != abi::Result::success) throw Error{result, ""};
}

std::unique_ptr<Sender> wrap_sender(const ConnectionFacts& facts, const InnerCalls& calls,
                                    void* comm) {
  return std::make_unique<WrappedSender>(facts, calls, comm);
}

std::unique_ptr<Receiver> wrap_receiver(const ConnectionFacts& facts, const InnerCalls& calls,
                                        void* comm) {
  return std::make_unique<WrappedReceiver>(facts, calls, comm);
}

}  // namespace fabscope::plugin
