// Device and pinned memory, and the handles through which processes share it.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "tests/cuda_double/double.h"
#include "tests/cuda_double/machine.h"

namespace fabscope::cuda_double {
namespace {

/// Where a block is, in terms that another process can follow.
struct Place {
  pid_t process;
  int file;  ///< -1 for private memory.
  off_t offset;
  std::size_t bytes;
};
static_assert(sizeof(Place) <= sizeof(cudaIpcMemHandle_t));

/// With NVLink, every block is a part of one memory file, which peers open through /proc.
class Allocations {
 public:
  void* allocate(std::size_t bytes) {
    const std::size_t page = ::getpagesize();
    bytes = (std::max<std::size_t>(bytes, 1) + page - 1) / page * page;
    const std::scoped_lock lock{mutex_};
    if (file_ < 0) return map({::getpid(), -1, 0, bytes}, false);
    const off_t offset = std::exchange(file_bytes_, file_bytes_ + static_cast<off_t>(bytes));
    if (::ftruncate(file_, file_bytes_) != 0) give_up("out of shared memory");
    return map({::getpid(), file_, offset, bytes}, false);
  }

  std::optional<Place> share(void* data) {
    const std::scoped_lock lock{mutex_};
    const auto block = blocks_.find(static_cast<std::byte*>(data));
    if (block == blocks_.end() || block->second.place.file < 0) return std::nullopt;
    block->second.is_shared = true;
    return block->second.place;
  }

  void* open(Place place) {
    const std::string path =
        "/proc/" + std::to_string(place.process) + "/fd/" + std::to_string(place.file);
    place.file = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
    if (place.file < 0) give_up("cannot open a peer's memory at " + path);
    const std::scoped_lock lock{mutex_};
    void* data = map(place, true);
    ::close(place.file);
    return data;
  }

  void release(void* data) {
    const std::scoped_lock lock{mutex_};
    const auto block = blocks_.extract(static_cast<std::byte*>(data));
    if (!block) return;
    const Place& place = block.mapped().place;
    // A shared block keeps its pages, since a peer may still be reading them.
    if (place.file >= 0 && !block.mapped().is_shared) ::madvise(data, place.bytes, MADV_REMOVE);
    ::munmap(data, place.bytes);
  }

  bool holds(const void* pointer) {
    const auto* byte = static_cast<const std::byte*>(pointer);
    const std::scoped_lock lock{mutex_};
    auto block = blocks_.upper_bound(byte);
    if (block == blocks_.begin()) return false;
    --block;
    return byte < block->first + block->second.place.bytes;
  }

 private:
  struct Block {
    Place place;
    bool is_shared;
  };

  void* map(const Place& place, bool is_shared) {
    const int kind = place.file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void* data =
        ::mmap(nullptr, place.bytes, PROT_READ | PROT_WRITE, kind, place.file, place.offset);
    if (data == MAP_FAILED) give_up("out of memory");
    blocks_[static_cast<std::byte*>(data)] = {place, is_shared};
    return data;
  }

  std::mutex mutex_;
  std::map<const std::byte*, Block> blocks_;
  int file_ = machine().nvlink ? ::memfd_create("gpu", MFD_CLOEXEC) : -1;
  off_t file_bytes_ = 0;
};

Allocations& allocations() {
  static auto* const all = new Allocations;
  return *all;
}

cudaError_t allocate(void** data, std::size_t bytes) {
  return give(data, allocations().allocate(bytes));
}

cudaError_t release(void* data) {
  allocations().release(data);
  return cudaSuccess;
}

cudaError_t share(cudaIpcMemHandle_t* handle, void* data) {
  const std::optional<Place> place = allocations().share(data);
  if (!place) return cudaErrorInvalidValue;
  std::memcpy(handle->reserved, &*place, sizeof(Place));
  return cudaSuccess;
}

cudaError_t open_shared(void** data, cudaIpcMemHandle_t handle, unsigned /*flags*/) {
  Place place{};
  std::memcpy(&place, handle.reserved, sizeof place);
  return give(data, allocations().open(place));
}

/// As in CUDA, ordinary memory is read before the call returns, and written before it does.
cudaError_t copy(void* to, const void* from, std::size_t bytes, int /*kind*/, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  const auto* source = static_cast<const std::byte*>(from);
  std::shared_ptr<std::vector<std::byte>> staged;
  if (!allocations().holds(from)) {
    staged = std::make_shared<std::vector<std::byte>>(source, source + bytes);
    source = staged->data();
  }
  enqueue(
      stream, [to, source, bytes, staged] { std::memcpy(to, source, bytes); }, Queued::never);
  if (!allocations().holds(to)) synchronize(stream);
  return cudaSuccess;
}

cudaError_t fill(void* data, int value, std::size_t bytes, cudaStream_t stream) {
  enqueue(
      stream, [=] { std::memset(data, value, bytes); }, Queued::never);
  return cudaSuccess;
}

}  // namespace

void add_memory(Functions& functions) {
  for (const char* name :
       {"cudaMalloc", "cudaHostAlloc", "cudaMallocAsync", "cudaMallocFromPoolAsync"}) {
    functions[name] = address_of(allocate);
  }
  for (const char* name : {"cudaFree", "cudaFreeHost", "cudaIpcCloseMemHandle"}) {
    functions[name] = address_of(release);
  }
  functions.insert({
      {"cudaIpcGetMemHandle", address_of(share)},
      {"cudaIpcOpenMemHandle", address_of(open_shared)},
      {"cudaMemcpyAsync", address_of(copy)},
      {"cudaMemsetAsync", address_of(fill)},
      {"cudaMemcpy", address_of([](void* to, const void* from, std::size_t bytes, int kind) {
         copy(to, from, bytes, kind, nullptr);
         synchronize(nullptr);
         return cudaSuccess;
       })},
      {"cudaMemset", address_of([](void* data, int value, std::size_t bytes) {
         fill(data, value, bytes, nullptr);
         synchronize(nullptr);
         return cudaSuccess;
       })},
      {"cudaMemPoolCreate", address_of([](void** pool) { return give(pool, &allocations()); })},
      {"cudaHostGetDevicePointer",
       address_of([](void** out, void* host) { return give(out, host); })},
      // Pinned and device memory are one here, and callers only ask whether CUDA knows of it.
      {"cudaPointerGetAttributes", address_of([](cudaPointerAttributes* out, const void* data) {
         const bool is_known = allocations().holds(data);
         return give(out, cudaPointerAttributes{is_known ? cudaMemoryTypeDevice
                                                         : cudaMemoryTypeUnregistered});
       })},
      {"cudaMemGetInfo", address_of([](std::size_t* free, std::size_t* total) {
         return give(free, *total = 1ULL << 32);
       })},
      {"cudaFreeAsync", address_of([](void* data, cudaStream_t on) {
         enqueue(on, [=] { release(data); });
         return cudaSuccess;
       })},
  });
}

}  // namespace fabscope::cuda_double
