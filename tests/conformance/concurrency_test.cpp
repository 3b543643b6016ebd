// Several communicators at once, each with NCCL's three threads, while another marks phases.
// tests/sanitize runs this under the sanitizers. The threads share no more locks than NCCL's do,
// since each would hide races.
#include <condition_variable>
#include <cstring>
#include <deque>
#include <latch>
#include <map>
#include <memory>
#include <thread>

#include "analysis/trace/seal.h"
#include "tests/conformance/profiler_driver.h"
#include "tests/support/expect.h"
#include "tests/support/net_driver.h"
#include "tests/support/process.h"
#include "tests/support/raw_trace.h"

namespace fabscope::testing {
namespace {

using namespace std::chrono_literals;

constexpr int communicators = 4;
constexpr int links = 6;  ///< That a communicator uses, one after the other.
constexpr int operations_per_link = 6;
constexpr int operations = links * operations_per_link;
constexpr int steps = 6;  ///< Of an operation, in each direction. All are open at once.
constexpr int phases = 200;

/// Each operation has a size of its own, which tells whose a transfer is.
constexpr int step_bytes(int communicator, int operation) {
  return 256 * (1 + communicator * operations + operation);
}
constexpr std::size_t slot_bytes = step_bytes(communicators, 0);

/// With more threads than cores, spinning would starve the one that is waited for.
void poll(const std::function<bool()>& is_done) {
  eventually([&] {
    if (is_done()) return true;
    std::this_thread::sleep_for(50us);
    return false;
  });
}

template <typename Item>
class Queue {
 public:
  void push(Item item) {
    const std::scoped_lock lock{mutex_};
    items_.push_back(std::move(item));
    filled_.notify_one();
  }
  Item pop() {
    std::unique_lock lock{mutex_};
    filled_.wait(lock, [&] { return !items_.empty(); });
    Item item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  std::deque<Item> items_;
};

/// Both ends of a connection. Without a net plugin NCCL's own transport would move the bytes, so
/// then every request is accepted and done at once.
class Link {
 public:
  explicit Link(const NetDriver* net) : net_{net} {
    if (!net) return;
    NetHandle handle{};
    void* listener = net->listen(net->devices() - 1, handle);
    poll([&] {
      if (!sender_) sender_ = net->try_connect(0, handle);
      if (!receiver_) receiver_ = net->try_accept(listener);
      return sender_ && receiver_;
    });
    NetDriver::require(net->finish.close_listen(listener));
    out_memory_ = net->register_memory(sender_, out_);
    in_memory_ = net->register_memory(receiver_, in_);
  }

  void close() const {
    if (!net_) return;
    NetDriver::require(net_->setup.dereg_mr(sender_, out_memory_));
    NetDriver::require(net_->setup.dereg_mr(receiver_, in_memory_));
    NetDriver::require(net_->finish.close_send(sender_));
    NetDriver::require(net_->finish.close_recv(receiver_));
  }

  void* try_post(bool sends, int step, int bytes, void* handle) {
    if (!net_) return this;
    if (!sends) {
      const Part part{slot(in_, step), 0, in_memory_, handle};
      return net_->try_receive(receiver_, {&part, 1});
    }
    const auto data = slot(out_, step).first(bytes);
    std::memset(data.data(), 1 + (bytes / 256 * steps + step) % 251, bytes);  // New for each step.
    return net_->try_send(sender_, {data, 0, out_memory_, handle});
  }

  /// Throws if what a finished request carried is wrong.
  bool test(void* request, bool sends, int step, int bytes) {
    if (!net_) return true;
    int size = -1;
    if (!net_->test(request, &size)) return false;
    if (size != bytes) throw std::runtime_error{"a transfer has the wrong size"};
    if (!sends && std::memcmp(slot(in_, step).data(), slot(out_, step).data(), bytes) != 0) {
      throw std::runtime_error{"a transfer has the wrong data"};
    }
    return true;
  }

 private:
  static std::span<std::byte> slot(std::span<std::byte> buffer, int step) {
    return buffer.subspan(step * slot_bytes, slot_bytes);
  }

  const NetDriver* net_;
  std::vector<std::byte> out_ = std::vector<std::byte>(steps * slot_bytes), in_ = out_;
  void *sender_ = nullptr, *receiver_ = nullptr, *out_memory_ = nullptr, *in_memory_ = nullptr;
};

/// One direction of an operation, with the events and states of NCCL's proxy.
class ProxyOperation {
 public:
  ProxyOperation(const ProfilerDriver& profiler, void* task, int channel, int bytes, bool sends)
      : profiler_{profiler},
        event_{profiler.start_proxy_operation(task, channel, steps, bytes, sends)},
        bytes_{bytes},
        sends_{sends} {
    for (int step = 0; sends && step < steps; ++step) {
      steps_[step] = profiler.start_step(event_, step);
      profiler.record(steps_[step].event, State::send_gpu_wait);
    }
  }

  /// Whether it has ended.
  bool progress(Link& link) {
    if (posted_ < steps) post(link);
    if (done_ < posted_ && link.test(requests_[done_], sends_, done_, bytes_)) finish();
    return done_ == steps;
  }

 private:
  void post(Link& link) {
    ProfilerDriver::Step& step = steps_[posted_];
    if (sends_) {
      profiler_.record(step.event, State::send_peer_wait);
    } else {
      step = profiler_.start_step(event_, posted_);  // Again after a refusal, with no stop.
    }
    requests_[posted_] = link.try_post(sends_, posted_, bytes_, &step);
    if (!requests_[posted_]) return;
    profiler_.record(step.event, sends_ ? State::send_wait : State::receive_wait,
                     sends_ ? bytes_ : 0);
    ++posted_;
  }

  void finish() {
    void* step = steps_[done_].event;
    if (!sends_) {
      profiler_.record(step, State::receive_flush_wait, bytes_);
      profiler_.record(step, State::receive_gpu_wait, bytes_);
    }
    profiler_.stop(step);
    if (++done_ == steps) profiler_.stop(event_);
  }

  const ProfilerDriver& profiler_;
  void* event_;
  int bytes_;
  bool sends_;
  int posted_ = 0, done_ = 0;
  std::array<ProfilerDriver::Step, steps> steps_{};
  std::array<void*, steps> requests_{};
};

class Communicator {
 public:
  Communicator(int index, ProfilerDriver& profiler, const NetDriver* net)
      : index_{index}, profiler_{profiler}, net_{net} {}

  /// The calling thread enqueues, and runs ahead of the other two.
  void run() {
    const std::jthread service{[this] { serve(); }}, progress{[this] { make_progress(); }};
    for (int operation = 0; operation < operations; ++operation) {
      const std::size_t bytes = steps * step_bytes(index_, operation);
      enqueued_.push(operation % 3 ? profiler_.all_reduce(bytes) : profiler_.exchange(bytes));
      std::this_thread::sleep_for(200us);
    }
  }

 private:
  /// While one link carries transfers, the one before is closed and the next is made.
  void serve() {
    for (int link = 0; link < links + 2; ++link) {
      if (link >= 2) used_.pop()->close();
      if (link < links) connected_.push(std::make_unique<Link>(net_));
    }
  }

  void make_progress() {
    for (int channel = 0; channel < links; ++channel) {
      std::unique_ptr<Link> link = connected_.pop();
      for (int i = 0; i < operations_per_link; ++i) {
        carry(*link, channel, step_bytes(index_, channel * operations_per_link + i));
      }
      used_.push(std::move(link));
    }
  }

  void carry(Link& link, int channel, int bytes) {
    const auto gpu_time_ns = [] {
      return std::chrono::system_clock::now().time_since_epoch() / 1ns;
    };
    const auto [send, receive] = enqueued_.pop();
    std::vector kernels{profiler_.start_kernel_channel(send, channel, gpu_time_ns())};
    if (receive != send) {
      kernels.push_back(profiler_.start_kernel_channel(receive, channel, gpu_time_ns()));
    }
    ProxyOperation sending{profiler_, send, channel, bytes, true};
    ProxyOperation receiving{profiler_, receive, channel, bytes, false};
    poll([&] {
      const bool sent = sending.progress(link);
      return receiving.progress(link) && sent;
    });
    for (void* kernel : kernels) {
      profiler_.record(kernel, State::kernel_channel_stop, gpu_time_ns());
      profiler_.stop(kernel);
    }
  }

  int index_;
  ProfilerDriver& profiler_;
  const NetDriver* net_;
  Queue<ProfilerDriver::Tasks> enqueued_;
  Queue<std::unique_ptr<Link>> connected_, used_;
};

void mark_phases() {
  const auto begin =
      reinterpret_cast<void (*)(const char*, long long)>(plugin_symbol("fabscope_phase_begin"));
  const auto end = reinterpret_cast<void (*)()>(plugin_symbol("fabscope_phase_end"));
  for (int phase = 0; phase < phases; ++phase) {
    begin(("phase" + std::to_string(phase % 50)).c_str(), phase);
    std::this_thread::sleep_for(100us);
    end();
  }
}

struct Versions {
  int net, profiler;
};

/// Any failure ends the process, with its message.
void run_job(Versions versions, bool with_net) {
  std::optional<NetDriver> shared;  // Up to v10 there is one init for all communicators.
  if (with_net && versions.net <= 10) shared.emplace(versions.net, ProfilerDriver::callback);
  std::latch together{communicators + 1};
  std::vector<std::jthread> threads;
  threads.reserve(communicators);
  for (int index = 0; index < communicators; ++index) {
    threads.emplace_back([&, index] {
      together.arrive_and_wait();
      std::optional<NetDriver> own;
      if (with_net && !shared) own.emplace(versions.net, ProfilerDriver::callback);
      const NetDriver* net = own ? &*own : shared ? &*shared : nullptr;
      ProfilerDriver profiler{versions.profiler, 1000U + index, "comm" + std::to_string(index)};
      Communicator{index, profiler, net}.run();
    });
  }
  together.arrive_and_wait();
  mark_phases();
}

class Concurrency : public ::testing::TestWithParam<Versions> {
 protected:
  /// In a process of its own, since a recording lasts until the exit.
  void record_job(bool with_net) const {
    const Finished done = Process{[&] {
                            ::setenv("FABSCOPE_OUT", out.c_str(), 1);
                            ::setenv("FABSCOPE_TRANSPORT", with_net ? "tcp" : "native", !with_net);
                            ::setenv("NCCL_SOCKET_IFNAME", "lo", 1);
                            ::setenv("FABSCOPE_RING_RECORDS", "4096", 1);  // Quick to map.
                            ::setenv("RANK", "0", 1);
                            ::setenv("WORLD_SIZE", "1", 1);
                            run_job(GetParam(), with_net);
                            std::exit(0);
                          }}.wait();
    ASSERT_EQ(done.status, 0) << done.err;
    ASSERT_THAT(trace::seal_all(out), IsEmpty());
  }

  /// Every phase and operation is there once, and each transfer is under its own operation.
  static void expect_nothing_mixed_up(const RawTrace& trace) {
    EXPECT_EQ(trace.attribute("lost_records"), 0);
    EXPECT_EQ(std::ssize(trace.texts("phases/name")), phases);
    const auto sizes = trace.numbers("operations/size_bytes");
    const auto groups = trace.texts("operations/group");
    std::map<std::pair<std::string, std::int64_t>, int> recorded, issued;
    for (std::size_t i = 0; i < sizes.size(); ++i) ++recorded[{groups[i], sizes[i]}];
    for (int index = 0; index < communicators; ++index) {
      for (int i = 0; i < operations; ++i) {
        issued[{"comm" + std::to_string(index), steps * step_bytes(index, i)}] = i % 3 ? 1 : 2;
      }
    }
    EXPECT_EQ(recorded, issued);
    EXPECT_EQ(std::ssize(trace.transfers()), communicators * operations * steps * 2);
    for (const RawTrace::Transfer& transfer : trace.transfers()) {
      ASSERT_EQ(steps * transfer.bytes, sizes.at(transfer.operation));
    }
  }

  ScratchFolder scratch;
  std::filesystem::path out = scratch.path() / "run";
};

TEST_P(Concurrency, CarriesAndAttributesOnTheEnvironmentsTransport) {
  ASSERT_NO_FATAL_FAILURE(record_job(true));
  expect_nothing_mixed_up(RawTrace{out, 0});
}

TEST_P(Concurrency, RecordsWithTheProfilerAlone) {
  ASSERT_NO_FATAL_FAILURE(record_job(false));
  expect_nothing_mixed_up(RawTrace{out, 0});
}

INSTANTIATE_TEST_SUITE_P(Abi, Concurrency,
                         ::testing::Values(Versions{10, 4}, Versions{11, 5}, Versions{12, 6}),
                         [](const auto& test) { return "v" + std::to_string(test.param.net); });

}  // namespace
}  // namespace fabscope::testing
