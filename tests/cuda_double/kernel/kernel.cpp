// Stands in for NCCL's kernel. As on a GPU, the channels run side by side, and each takes its
// batches in turn and tells the proxy when each starts and ends.
#include <atomic>
#include <bit>
#include <chrono>
#include <thread>
#include <vector>

#include "tests/cuda_double/double.h"
#include "tests/cuda_double/kernel/work.h"
#include "tests/cuda_double/releases.h"

namespace fabscope::cuda_double {
namespace {

struct Library {
  int version;
  layout::Release release;
  std::map<int, Function> functions;
};

const Library* library = nullptr;

using Item = std::vector<std::byte>;

/// Copies a batch's work items out of wherever they are kept.
void add_items(const Block& block, const layout::Launch& launch, const layout::Batch& batch,
               std::vector<Item>& items) {
  if (batch.kind == layout::registered) give_up("registered buffers are not played");
  const std::size_t bytes =
      batch.kind == layout::collective ? block.release.collective_bytes : sizeof(layout::Messages);
  for (std::size_t bit = 0; bit < 64; ++bit) {
    if (!(batch.present >> bit & 1)) continue;
    std::size_t offset = batch.first_offset + bit * bytes;
    for (std::byte& byte : items.emplace_back(bytes)) {
      byte = launch.storage == layout::Storage::in_arguments
                 ? reinterpret_cast<const std::byte*>(&launch)[offset]
                 : launch.work[offset & launch.work_mask];
      ++offset;
    }
  }
  if (launch.storage == layout::Storage::in_queue && block.release.reports_queue_reading) {
    std::atomic_ref{block.communicator.queue_read_to[block.index]}.store(
        batch.first_offset + std::bit_width(batch.present) * bytes);
  }
}

/// A GPU's global timer counts nanoseconds, and its driver sets it to about the time of day.
std::uint64_t global_timer() {
  return std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count();
}

/// Tells the proxy that the items, which come after `before` others, have started or ended.
void report(const Block& block, void* table, const layout::Batch& batch,
            std::span<const Item> items, std::uint64_t before) {
  if (!block.release.has_stamps) {
    std::atomic_ref{static_cast<std::uint64_t*>(table)[block.index]}.store(before + items.size());
    return;
  }
  std::uint64_t number = before;
  for (const Item& item : items) {
    ++number;
    const bool is_profiled =
        batch.kind == layout::collective
            ? read_at<layout::Collective>(item).is_profiled
            : batch.kind == layout::messages && read_at<layout::Messages>(item).is_profiled;
    if (!is_profiled) continue;
    layout::Stamp& stamp =
        static_cast<layout::Stamp*>(table)[block.index * layout::stamps + number % layout::stamps];
    stamp.time_ns = global_timer();
    std::atomic_ref{stamp.number}.store(number);
  }
}

void run_items(const Block& block, const layout::Batch& batch, std::span<const Item> items) {
  if (batch.kind == layout::messages) {
    std::vector<layout::Messages> messages;
    for (const Item& item : items) messages.push_back(read_at<layout::Messages>(item));
    return run_messages(block, messages);
  }
  const auto function = library->functions.find(batch.function);
  if (function == library->functions.end()) {
    give_up(
        "only AllGather, Broadcast, and sums or floats' averages by AllReduce or ReduceScatter are "
        "played, on rings and trees");
  }
  if (batch.kind == layout::merged_broadcast) {
    std::vector<layout::MergedBroadcast> parts;
    for (const Item& item : items) parts.push_back(read_at<layout::MergedBroadcast>(item));
    return run_merged(block, function->second.protocol, parts);
  }
  const auto run = function->second.is_on_tree ? run_on_tree : run_on_ring;
  for (const Item& item : items) run(block, Share{block, function->second, item});
}

void run_block(const Block& block, const layout::Launch& launch, const layout::Batch* batch) {
  auto& count = layout::field<std::uint64_t>(&block.channel(), block.release.work_count_at);
  for (std::vector<Item> items;; batch += batch->to_next) {
    add_items(block, launch, *batch, items);
    if (batch->goes_on_in_next) continue;
    report(block, block.tables.started, *batch, items, count);
    run_items(block, *batch, items);
    report(block, block.tables.ended, *batch, items, count);
    count += items.size();
    items.clear();
    if (batch->to_next == 0) return;
  }
}

void run_kernel(const layout::Launch& launch) {
  const layout::Release& release = library->release;
  const auto& communicator = layout::field<layout::Communicator>(launch.communicator, 0);
  const auto& tables = layout::field<layout::Tables>(launch.communicator, release.tables_at);
  const auto* first_batch = reinterpret_cast<const layout::Batch*>(&launch + 1);
  std::vector<std::jthread> blocks;
  for (int channel = 0; channel < 64; ++channel) {
    if (!(launch.channel_mask >> channel & 1)) continue;
    blocks.emplace_back(run_block, Block{release, communicator, tables, channel}, std::cref(launch),
                        first_batch++);
  }
}

/// NCCL's table has a row for each collective, reduction, type, algorithm and protocol, nested in
/// that order.
std::map<int, Function> played_functions(const int* numbers, const layout::Release& release) {
  constexpr std::size_t allgather = 1, broadcast = 13, merged = 16, protocols = 3;
  constexpr std::size_t allreduce_to_reducescatter = 1260;
  constexpr std::size_t types = 12, sum = 0, scaled_sum = 3;
  std::map<int, Function> functions;
  for (const layout::Protocol protocol : {layout::ll, layout::ll128, layout::simple}) {
    const int* rows = numbers + protocol;
    functions[rows[allgather]] = {Collective::allgather, Datatype::uint8, protocol};
    functions[rows[broadcast]] = {Collective::broadcast, Datatype::uint8, protocol};
    if (release.first_allreduce_row > merged) functions[rows[merged]] = functions[rows[broadcast]];
    rows += release.first_allreduce_row;
    for (std::size_t index = 0; is_reducible(static_cast<Datatype>(index)); ++index) {
      const auto type = static_cast<Datatype>(index);
      for (const std::size_t reduction : {sum, scaled_sum}) {
        const std::size_t row = (reduction * types + index) * protocols;
        const bool scaled = reduction == scaled_sum;
        // AllReduce's six algorithms start with tree and ring, and the other's four with ring.
        functions[rows[6 * row]] = {Collective::allreduce, type, protocol, true, scaled};
        functions[rows[6 * row + protocols]] = {Collective::allreduce, type, protocol, false,
                                                scaled};
        functions[rows[allreduce_to_reducescatter + 4 * row]] = {Collective::reducescatter, type,
                                                                 protocol, false, scaled};
      }
    }
  }
  return functions;
}

}  // namespace

void find_nccl_kernels(std::span<const Symbol> nccl, int version) {
  const auto table = std::ranges::find(nccl, "ncclDevFuncRowToId", &Symbol::name);
  if (table == nccl.end()) give_up("this NCCL has no symbol table");
  auto* found = new Library{version, layout::Release{version}, {}};
  if (plays_kernel_of(version)) {
    found->functions =
        played_functions(reinterpret_cast<const int*>(table->address), found->release);
  }
  library = found;
}

void launch_nccl_kernel(cudaStream_t stream, std::span<const std::byte> arguments) {
  if (!plays_kernel_of(library->version)) {
    give_up("the kernel of NCCL " + version_text(library->version) + " is not played");
  }
  // It must return at once: the proxy gets its work only after the launch.
  enqueue(stream, [copy = std::vector(arguments.begin(), arguments.end())] {
    run_kernel(*reinterpret_cast<const layout::Launch*>(copy.data()));
  });
}

}  // namespace fabscope::cuda_double
