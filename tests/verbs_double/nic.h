// What the double's files share.
#pragma once

#include <array>
#include <deque>
#include <mutex>
#include <set>

#include "tests/verbs_double/double.h"

namespace fabscope::verbs_double {

struct Entry {
  ibv_wc completion;
  std::int64_t time_ns;
  std::uint32_t retires;  ///< Work requests of its pair's send queue.
};

struct Queue {
  ibv_cq_ex verbs;
  std::size_t capacity;
  bool is_stamped;
  std::multimap<std::int64_t, Entry> entries;  ///< By when they show.
  Entry current;
  bool is_polling;
};

struct QueuePair {
  ibv_qp verbs;
  ibv_qp_cap limits;
  std::deque<std::pair<std::uint64_t, ibv_sge>> receives;
  std::uint32_t open_sends;
  std::uint32_t unsignalled;
  std::int64_t busy_until_ns;
  bool is_misaddressed;
  std::deque<std::pair<ibv_send_wr, ibv_sge>> retrying;
};

struct Region {
  ibv_mr verbs;
  std::byte* content;
  bool on_gpu;
};

struct Nics {
  std::recursive_mutex mutex;
  State state;
  std::int64_t start_ns = 0;
  std::map<std::uint32_t, QueuePair*> pairs;
  std::map<std::uint32_t, Region*> regions;
  std::vector<const GpuMemory*> gpu_memory;
  std::map<int, std::deque<ibv_async_event>> events;  ///< By NIC.
  std::set<int> down;
  /// On their way to a GPU.
  std::vector<std::pair<std::byte*, std::vector<std::byte>>> posted_writes;
  std::uint32_t last_pair = 0x1200;
  /// Where there are other processes' NICs.
  void (*send_away)(QueuePair& from, const ibv_send_wr& request) = nullptr;
  void (*take_arrivals)() = nullptr;
};

Nics& nics();
std::uint64_t ticks_at(std::int64_t time_ns);
int index_of(const ibv_context* context);
bool is_infiniband(const ibv_context* context);
/// Whether a packet with this address gets from one NIC to the other.
bool leads(const ibv_ah_attr& path, ibv_context* from, ibv_context* to);
/// Sends what waited for ports that are up again.
void end_retries();
/// Aborts unless `holds`.
void insist(bool holds, const char* rule);

template <typename T>
T* refuse(int error) {
  errno = error;
  return nullptr;
}

int post_send(ibv_qp* verbs, ibv_send_wr* request, ibv_send_wr** refused);
int post_recv(ibv_qp* verbs, ibv_recv_wr* request, ibv_recv_wr** refused);
int poll_cq(ibv_cq* verbs, int maximum, ibv_wc* completions);
ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wish);

}  // namespace fabscope::verbs_double
