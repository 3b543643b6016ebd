// What NCCL asks of a net plugin, through each exported version of the built library. The
// environment chooses the transport, so CTest runs this once for each.
#include <arpa/inet.h>
#include <sys/socket.h>

#include <cstring>
#include <deque>
#include <random>
#include <thread>

#include "plugin/os/descriptor.h"
#include "plugin/transport/rendezvous.h"
#include "tests/support/expect.h"
#include "tests/support/net_driver.h"
#include "tests/support/process.h"

namespace fabscope::testing {
namespace {

using ::testing::ThrowsMessage;

bool on_verbs() { return std::string{std::getenv("FABSCOPE_TRANSPORT")} == "verbs"; }

/// A connection from the first device to the last, with a registered buffer at each end.
class Pair {
 public:
  static constexpr std::size_t buffer_bytes = 3 << 20;

  explicit Pair(const NetDriver& net, const std::function<void(NetHandle&)>& meanwhile = nullptr,
                int receive_kind = abi::pointer_host)
      : net_{net} {
    NetHandle handle{};
    void* listener = net.listen(net.devices() - 1, handle);
    EXPECT_EQ(net.try_accept(listener), nullptr);
    if (meanwhile) meanwhile(handle);
    eventually([&] {
      if (!sender) sender = net.try_connect(0, handle);
      if (!receiver) receiver = net.try_accept(listener);
      return sender && receiver;
    });
    NetDriver::require(net.finish.close_listen(listener));
    std::mt19937_64 random{std::bit_cast<std::uintptr_t>(sender) % 97};
    for (std::size_t i = 0; i < buffer_bytes; i += 8) {
      const std::uint64_t word = random();
      std::memcpy(&out_[i], &word, sizeof word);
    }
    out_memory_ = net.register_memory(sender, out_);
    in_memory_ = net.register_memory(receiver, in_, receive_kind);
  }
  Pair(const Pair&) = delete;
  Pair& operator=(const Pair&) = delete;
  ~Pair() {
    close_sender();
    close_receiver();
  }

  void close_sender() { close(sender, out_memory_, net_.finish.close_send); }
  void close_receiver() { close(receiver, in_memory_, net_.finish.close_recv); }

  Part out(std::size_t offset, std::size_t bytes, int tag = 0) {
    return {std::span{out_}.subspan(offset, bytes), tag, out_memory_};
  }
  Part in(std::size_t offset, std::size_t bytes, int tag = 0) {
    return {std::span{in_}.subspan(offset, bytes), tag, in_memory_};
  }

  void* send(const Part& part) const {
    void* request = nullptr;
    eventually([&] { return request = net_.try_send(sender, part); });
    return request;
  }
  void* receive(const std::vector<Part>& parts) const {
    void* request = nullptr;
    eventually([&] { return request = net_.try_receive(receiver, parts); });
    return request;
  }

  /// Tests all in turn, as one thread must, and gives the sizes that each reports.
  [[nodiscard]] std::vector<std::vector<int>> finish(std::vector<void*> requests) const {
    std::vector<std::vector<int>> sizes(requests.size(), std::vector<int>(9, -1));
    eventually([&] {
      for (std::size_t i = 0; i < requests.size(); ++i) {
        if (requests[i] && net_.test(requests[i], sizes[i].data())) requests[i] = nullptr;
      }
      return std::ranges::count(requests, nullptr) == std::ssize(requests);
    });
    for (auto& each : sizes) std::erase(each, -1);
    return sizes;
  }

  /// Sends `bytes`, and expects them to arrive and nothing beyond them to change.
  void carry(std::size_t bytes, std::size_t capacity) {
    std::ranges::fill(in(0, capacity + 1).bytes, std::byte{0});
    void* receiving = receive({in(0, capacity)});
    EXPECT_THAT(finish({send(out(1, bytes)), receiving}), Each(ElementsAre(bytes)));
    EXPECT_TRUE(arrived(0, 1, bytes));
    EXPECT_EQ(in_[bytes], std::byte{0});
  }

  [[nodiscard]] bool arrived(std::size_t at, std::size_t from, std::size_t bytes) const {
    return std::memcmp(&in_[at], &out_[from], bytes) == 0;
  }

  void* sender = nullptr;
  void* receiver = nullptr;

 private:
  void close(void*& comm, void* memory, abi::Result (*call)(void*)) const {
    if (!comm) return;
    EXPECT_EQ(net_.setup.dereg_mr(comm, memory), abi::Result::success);
    EXPECT_EQ(call(std::exchange(comm, nullptr)), abi::Result::success);
  }

  const NetDriver& net_;
  std::vector<std::byte> out_ = std::vector<std::byte>(buffer_bytes);
  std::vector<std::byte> in_ = std::vector<std::byte>(buffer_bytes);
  void* out_memory_ = nullptr;
  void* in_memory_ = nullptr;
};

class Net : public ::testing::TestWithParam<int> {
 protected:
  static void SetUpTestSuite() {
    ::setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    ::setenv("FABSCOPE_TRANSPORT", "tcp", 0);
  }

  NetDriver net{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(Version, Net, ::testing::Values(9, 10, 11, 12),
                         ::testing::PrintToStringParamName());

TEST_P(Net, DescribesItsDevices) {
  EXPECT_EQ(net.name, "fabscope");
  ASSERT_EQ(net.devices(), on_verbs() ? 2 : 1);
  const int last = net.devices() - 1;
  const DeviceFacts facts = net.facts(last);
  EXPECT_EQ(facts.name, on_verbs() ? "rxe1" : "lo");
  EXPECT_EQ(facts.pointer_kinds, abi::pointer_host);
  EXPECT_GT(facts.speed_mbps, 0);
  EXPECT_GT(facts.max_comms, 1000);
  EXPECT_EQ(facts.max_recvs, 8);
  EXPECT_EQ(facts.fused_count, 1);
  EXPECT_EQ(facts.first_fused, last);
  EXPECT_EQ(facts.max_p2p_bytes, 1 << 30);
  EXPECT_EQ(facts.max_collective_bytes, 1 << 30);
  EXPECT_THAT([&] { return net.facts(last + 1); },
              ThrowsMessage<std::exception>(HasSubstr("no device")));
}

TEST_P(Net, KeepsItsHandleWithin128Bytes) {
  std::array<NetHandle, 2> handles{};
  handles[1].fill(std::byte{0x5a});
  NetDriver::require(net.finish.close_listen(net.listen(0, handles[0])));  // Never accepted.
  EXPECT_THAT(handles[1], Each(std::byte{0x5a}));
}

TEST_P(Net, CarriesEverySizeIntoALargerReceive) {
  Pair pair{net};
  for (const std::size_t bytes : {0, 1, 63, 4097, 65'536, 65'537, 262'144, 2'500'001}) {
    pair.carry(bytes, bytes);
    pair.carry(bytes, bytes + 1000);
  }
}

TEST_P(Net, HoldsASendBackUntilItsReceiveIsPosted) {
  Pair pair{net};
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(net.try_send(pair.sender, pair.out(0, 8)), nullptr);
  pair.carry(8, 8);
}

TEST_P(Net, PicksABufferByTagWithinTheOldestReceive) {
  Pair pair{net};
  void* first = pair.receive({pair.in(0, 100, 7), pair.in(100, 100, 3), pair.in(200, 100, 7)});
  void* second = pair.receive({pair.in(300, 100, 5)});
  void* three = pair.send(pair.out(1000, 30, 3));
  // Its own receive is posted, but it is not its turn.
  for (int i = 0; i < 100; ++i) ASSERT_EQ(net.try_send(pair.sender, pair.out(0, 50, 5)), nullptr);
  void* seven = pair.send(pair.out(2000, 70, 7));
  void* empty = pair.send(pair.out(0, 0, 7));
  const auto sizes =
      pair.finish({first, second, three, seven, empty, pair.send(pair.out(0, 50, 5))});
  EXPECT_THAT(sizes[0], ElementsAre(70, 30, 0));
  EXPECT_THAT(sizes[1], ElementsAre(50));
  EXPECT_TRUE(pair.arrived(0, 2000, 70) && pair.arrived(100, 1000, 30) && pair.arrived(300, 0, 50));
}

TEST_P(Net, AllowsItsFullCountOfOpenRequestsAndThenSaysAskAgain) {
  Pair pair{net};
  for (int lap = 0; lap < 2; ++lap) {
    std::vector<void*> requests;
    for (std::size_t receive = 0; receive < 32; ++receive) {
      std::vector<Part> group(8);
      for (int tag = 0; tag < 8; ++tag) group[tag] = pair.in((receive * 8 + tag) * 64, 64, tag);
      requests.push_back(pair.receive(group));
    }
    const Part one_more = pair.in(0, 64);
    EXPECT_EQ(net.try_receive(pair.receiver, {&one_more, 1}), nullptr);
    for (std::size_t send = 0; send < 256; ++send) {
      requests.push_back(pair.send(pair.out(lap + send * 64, 64, static_cast<int>(send % 8))));
    }
    EXPECT_THAT(pair.finish(requests), Each(Each(64)));
    EXPECT_TRUE(pair.arrived(0, lap, std::size_t{256} * 64));
  }
}

TEST_P(Net, KeepsADeepQueueOfMixedSizesGoing) {
  Pair pair{net};
  std::mt19937 random{9};
  constexpr std::size_t count = 300, slot = Pair::buffer_bytes / 20;
  std::vector<std::size_t> sizes(count);
  for (std::size_t& size : sizes) size = random() % 16 ? random() % (2 << random() % 14) : slot - 9;
  const auto place = [](std::size_t message) { return message % 20 * slot; };
  std::deque<void*> sends, receives;
  std::size_t posted = 0, sent = 0, arrived = 0;
  eventually([&] {
    for (; posted < count && receives.size() < 20; ++posted) {
      receives.push_back(pair.receive({pair.in(place(posted), sizes[posted] + posted % 2 * 9)}));
    }
    if (void* request =
            sent < count ? net.try_send(pair.sender, pair.out(sent, sizes[sent])) : nullptr) {
      sends.push_back(request);
      ++sent;
    }
    if (!sends.empty() && net.test(sends.front())) sends.pop_front();
    if (int size = -1; !receives.empty() && net.test(receives.front(), &size)) {
      EXPECT_EQ(size, sizes[arrived]);
      EXPECT_TRUE(pair.arrived(place(arrived), arrived, sizes[arrived])) << arrived;
      receives.pop_front();
      ++arrived;
    }
    return arrived == count && sends.empty();
  });
}

TEST_P(Net, HasNoMoreUseForABufferOnceItsSendIsDone) {
  Pair pair{net};
  const Part source = pair.out(0, 200'000);
  const std::vector<std::byte> sent{source.bytes.begin(), source.bytes.end()};
  void* receiving = pair.receive({pair.in(0, sent.size())});
  void* sending = pair.send(source);
  // The receiver reads as late as it can.
  for (int turn = 1; !net.test(sending); ++turn) {
    if (turn > 1000 && receiving && net.test(receiving)) receiving = nullptr;
  }
  std::ranges::fill(source.bytes, std::byte{0});
  eventually([&] { return !receiving || net.test(receiving); });
  EXPECT_TRUE(std::ranges::equal(pair.in(0, sent.size()).bytes, sent));
}

TEST_P(Net, TakesNullForTheSizesAndForAnEmptyMessage) {
  Pair pair{net};
  void* receiving = pair.receive({Part{}});
  void* sending = pair.send(Part{});
  eventually([&] { return net.test(sending, nullptr); });
  eventually([&] { return net.test(receiving, nullptr); });
  pair.carry(5, 5);
}

TEST_P(Net, RefusesASendThatOverflows) {
  Pair pair{net};
  pair.receive({pair.in(0, 10)});
  EXPECT_THAT([&] { pair.send(pair.out(0, 11)); },
              ThrowsMessage<std::exception>(HasSubstr("11 bytes does not fit")));
}

TEST_P(Net, FlushesGpuMemoryAndNothingElse) {
  Pair host{net};
  host.carry(100, 100);
  EXPECT_EQ(net.flush(host.receiver, host.in(0, 100)), nullptr);
  if (!on_verbs()) {
    EXPECT_THAT([&] { net.register_memory(host.receiver, host.in(0, 8).bytes, abi::pointer_cuda); },
                ThrowsMessage<std::exception>(HasSubstr("cannot reach GPU memory")));
    return;
  }
  // Peer memory is registered by its address, so host memory can play its part.
  Pair gpu{net, nullptr, abi::pointer_cuda};
  for (int i = 0; i < 40; ++i) {
    gpu.carry(100, 100);
    void* flush = net.flush(gpu.receiver, gpu.in(0, 100));
    ASSERT_NE(flush, nullptr);
    eventually([&] { return net.test(flush); });
  }
  EXPECT_EQ(net.flush(gpu.receiver, gpu.in(0, 0)), nullptr);
}

TEST_P(Net, NamesTheFixWhenADmaBufIsRefused) {
  Pair pair{net};
  void* memory = nullptr;
  EXPECT_NE(net.setup.reg_mr_dma_buf(pair.receiver, pair.in(0, 0).bytes.data(), 4096,
                                     abi::pointer_cuda, 0, STDERR_FILENO, &memory),
            abi::Result::success);
  EXPECT_THAT(last_warning(), HasSubstr(on_verbs() ? "NCCL_DMABUF_ENABLE" : "verbs"));
}

TEST_P(Net, FailsRatherThanHangsWhenThePeerHasGone) {
  Pair waiting_receiver{net};
  void* request = waiting_receiver.receive({waiting_receiver.in(0, 8)});
  waiting_receiver.close_sender();
  EXPECT_THAT([&] { eventually([&] { return net.test(request); }); },
              ThrowsMessage<std::exception>(HasSubstr("127.0.0.1")));

  Pair waiting_sender{net};
  waiting_sender.close_receiver();
  EXPECT_THAT([&] { waiting_sender.send(waiting_sender.out(0, 8)); },
              ThrowsMessage<std::exception>(HasSubstr("closed the connection")));

  // Its CTS messages are there, so the sender finds out while it writes, which must raise no
  // SIGPIPE.
  Pair writing_sender{net};
  writing_sender.receive({writing_sender.in(0, Pair::buffer_bytes)});
  writing_sender.close_receiver();
  EXPECT_THROW(std::ignore = writing_sender.finish(
                   {writing_sender.send(writing_sender.out(0, Pair::buffer_bytes))}),
               std::runtime_error);
}

TEST_P(Net, DeliversWhatASenderFinishedBeforeItClosed) {
  Pair pair{net};
  void* request = pair.receive({pair.in(0, 30'000)});
  EXPECT_THAT(pair.finish({pair.send(pair.out(0, 30'000))}), Each(ElementsAre(30'000)));
  pair.close_sender();
  EXPECT_THAT(pair.finish({request}), Each(ElementsAre(30'000)));
}

TEST_P(Net, ClosesInTheMiddleOfATransfer) {
  {
    Pair pair{net};
    pair.receive({pair.in(0, Pair::buffer_bytes)});
    pair.send(pair.out(0, Pair::buffer_bytes));
  }
  Pair{net}.carry(1000, 1000);
}

TEST_P(Net, IgnoresCallersWithoutTheToken) {
  std::vector<Descriptor> strangers;
  const auto intrude = [&](NetHandle& handle) {
    plugin::Invitation invitation{};
    std::memcpy(&invitation, handle.data(), sizeof invitation);
    // More than a listener keeps track of, and some that say nothing at all.
    for (int i = 0; i < 150; ++i) {
      const std::size_t bytes = std::array{0, 3, 500}[i % 3] + i / 75 * 7;
      const int fd = strangers.emplace_back(::socket(AF_INET, SOCK_STREAM, 0)).get();
      ASSERT_EQ(::connect(fd, &invitation.address.any, invitation.address.size()), 0);
      ASSERT_EQ(::write(fd, std::string(bytes, 'x').data(), bytes), bytes);
      const linger reset{1, 0};
      if (i % 5 == 0 && ::setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) == 0)
        strangers.pop_back();
    }
  };
  Pair{net, intrude}.carry(1000, 1000);
}

TEST_P(Net, RefusesAHandleThatIsNotItsOwn) {
  NetHandle garbage{};
  EXPECT_THAT([&] { net.try_connect(0, garbage); },
              ThrowsMessage<std::exception>(HasSubstr("FABSCOPE_TRANSPORT")));
}

TEST_P(Net, ServesSeveralThreadsAtOnce) {
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (unsigned seed = 0; seed < 3; ++seed) {
    threads.emplace_back([seed] {
      const NetDriver own{GetParam()};
      Pair pair{own};
      std::mt19937 random{seed};
      for (int i = 0; i < 20; ++i) pair.carry(random() % 200'000, 200'000);
    });
  }
}

}  // namespace
}  // namespace fabscope::testing
