#include "tests/windows/dictated_job.h"

#include <fcntl.h>

#include <cmath>
#include <thread>

#include "plugin/record/recorder.h"
#include "workloads/core/random.h"

namespace fabscope::testing {
namespace {

using spool::Event;
using spool::EventKind;
using spool::unknown;
using Fault = DictatedJob::Fault;

constexpr std::uint64_t communicator = 7;

class DictatedRank {
 public:
  DictatedRank(const DictatedJob& job, int rank)
      : job_{job},
        rank_{rank},
        recorder_{{.folder = job.folder, .ring_records = job.ring_records, .keep = job.keep}} {
    recorder_.attribute("rank", std::to_string(rank));
    recorder_.attribute("ranks", std::to_string(job.ranks));
    recorder_.attribute("host", "host" + std::to_string(rank));
    recorder_.attribute("transport", "verbs");
    if (!job.has_transfers) recorder_.attribute("record", "operations");
    recorder_.device(0,
                     {name("mlx5_0"), name("/pci/1"), 0, 0, 1, 4096, 100'000'000'000 / job.slower});
    const int next = (rank + 1) % job.ranks;
    if (!job.has_transfers) return;
    recorder_.connection({rank + 1U, job.start_ns, next, 0, 1, spool::Direction::send, false});
    recorder_.connection(
        {before_ + 1U, job.start_ns, before_, 0, 1, spool::Direction::receive, false});
  }

  void run(const std::function<void(std::int64_t)>& on_progress) {
    begin_phase("train");
    for (std::int64_t call = 0; call < job_.calls; ++call) {
      if (call % DictatedJob::calls_in_step == 0) {
        if (call > 0) end_phase(step_);
        step_ = begin_phase("step");
      }
      if (call % static_cast<std::int64_t>(job_.ring_records / 16) == 0) wait_for_drain();
      run_call(call);
      if (on_progress) on_progress(call + 1);
    }
    if (job_.absent_rank >= 0) {
      if (rank_ != job_.absent_rank) enter(job_.calls, now_ns_);
      for (int tick = 0; tick < 600; ++tick) read_counters(now_ns_ += 100'000'000);
    } else {
      end_phase(step_);
      end_phase(0);
    }
    recorder_.finish(job_.absent_rank < 0);
    // Its last sign of life is in real time.
    if (job_.absent_rank >= 0) std::filesystem::remove(recorder_.folder() / spool::status_file);
  }

 private:
  spool::Name name(const char* text) { return recorder_.name(text); }

  std::int32_t begin_phase(const char* text) {
    recorder_.record(
        Event{.kind = EventKind::phase_begin,
              .id = phases_,
              .phase_begin = {now_ns_, unknown, name(text), spool::PhaseKind::measured, unknown}});
    return phases_++;
  }
  void end_phase(std::int32_t id) {
    recorder_.record(Event{.kind = EventKind::phase_end, .id = id, .phase_end_ns = now_ns_});
  }

  void enter(std::int64_t call, std::int64_t time_ns) {
    recorder_.record(Event{.kind = EventKind::operation,
                           .id = call,
                           .operation = {time_ns, DictatedJob::size_bytes, step_, job_.ranks, 0,
                                         kind_, group_, type_, 0, 0}});
    recorder_.record(Event{.kind = EventKind::task,
                           .id = call,
                           .task = {{communicator, unknown, 0, 0}, unknown, rank_, unknown}});
    recorder_.record(Event{.kind = EventKind::task,
                           .id = call,
                           .task = {{communicator, call, ring_, simple_}, call, rank_, 1}});
  }

  void run_call(std::int64_t call) {
    const std::int64_t delay_ns = 500'000 * job_.slower;
    // All ranks draw the same.
    const std::int64_t ready_ns =
        now_ns_ + job_.slower * (DictatedJob::compute_ns - 20'000 +
                                 static_cast<std::int64_t>(Random{call}.below(40'001)));
    std::int64_t own_ns = ready_ns, last_ns = ready_ns;
    std::array<std::int64_t, 3> slow_ns{};  // Its send, its receive, and any.
    for (const Fault& fault : job_.faults) {
      const double since_s = static_cast<double>(now_ns_ - job_.start_ns) / 1e9 - fault.start_s;
      if (since_s < 0 || since_s >= fault.length_s) continue;
      if (fault.kind == Fault::slow_link) {
        slow_ns = {fault.rank == rank_ ? delay_ns : 0, fault.rank == before_ ? delay_ns : 0,
                   delay_ns};
        continue;
      }
      last_ns += fault.kind == Fault::late ? delay_ns : std::llround(fault.length_s * 1e9);
      if (fault.rank != rank_) continue;
      own_ns = last_ns;
      if (fault.kind != Fault::checkpoint) continue;
      const std::int32_t phase = begin_phase("checkpoint");
      now_ns_ = own_ns;
      end_phase(phase);
    }
    now_ns_ = last_ns + job_.slower * DictatedJob::collective_ns + slow_ns[2];
    enter(call, own_ns);
    for (std::uint32_t way = 0; way < 2 && job_.has_transfers; ++way) {
      const std::int64_t done_ns = last_ns + job_.slower * DictatedJob::wire_ns + slow_ns[way];
      recorder_.record(spool::Transfer{own_ns, way == 0 ? last_ns : own_ns, done_ns, unknown,
                                       spool::Attribution{rank_, call}.bits(),
                                       static_cast<std::uint64_t>(call + 1), 0,
                                       DictatedJob::transfer_bytes, way, 0, unknown});
    }
    if (job_.has_kernel_times)
      recorder_.record(
          Event{.kind = EventKind::kernel, .id = call, .kernel = {own_ns, now_ns_, now_ns_, 1}});
    sent_ = (call + 1) * DictatedJob::transfer_bytes;
    if (now_ns_ >= next_reading_ns_ || call + 1 == job_.calls) read_counters(now_ns_);
  }

  void read_counters(std::int64_t time_ns) {
    const std::array<spool::CounterValue, 2> values{
        {{name("tx_bytes"), sent_}, {name("link_downed"), 0}}};
    recorder_.counters(0, {time_ns, 0, 0}, values);
    next_reading_ns_ = time_ns + 100'000'000;
  }

  /// No time passes between the records here.
  void wait_for_drain() const {
    for (const char* ring : {"ring.0", "ring.1"}) {
      const Descriptor file{::open((recorder_.folder() / ring).c_str(), O_RDONLY | O_CLOEXEC)};
      spool::RingHeader header{};
      while (::pread(file.get(), &header, sizeof header, 0) > 0 &&
             header.head - header.tail > header.capacity / 2)
        std::this_thread::sleep_for(std::chrono::microseconds{200});
    }
  }

  const DictatedJob& job_;
  int rank_, before_ = (rank_ + job_.ranks - 1) % job_.ranks;
  plugin::Recorder recorder_;
  spool::Name kind_ = name("allreduce"), group_ = name("dp"), type_ = name("float"),
              ring_ = name("RING"), simple_ = name("SIMPLE");
  std::int64_t now_ns_ = job_.start_ns, next_reading_ns_ = 0;
  std::uint64_t sent_ = 0;
  std::int32_t phases_ = 0, step_ = unknown;
};

}  // namespace

void DictatedJob::record(int rank, const std::function<void(std::int64_t)>& on_progress) const {
  DictatedRank{*this, rank}.run(on_progress);
}

}  // namespace fabscope::testing
