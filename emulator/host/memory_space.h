#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "plugin/os/descriptor.h"
#include "workloads/core/pattern.h"
#include "workloads/core/tokens.h"

namespace fabscope::host {

/// Where the host backend's buffers live, and the kernels that work on them there. kernels.h says
/// what each kernel does. Every call has finished when it returns, and throws if it fails.
class MemorySpace {
 public:
  /// Its deleter frees or unmaps it.
  using Block = std::shared_ptr<std::byte>;

  struct Shared {
    Block block;
    std::string handle;  ///< Opaque bytes, for another process of this host.
  };

  virtual ~MemorySpace() = default;

  [[nodiscard]] virtual bool is_gpu() const = 0;

  /// Both are zeroed, and start at a page.
  virtual Block allocate(std::size_t bytes) = 0;
  virtual Shared allocate_shared(std::size_t bytes) = 0;
  /// Maps another process's block, which must outlive the result.
  virtual Block open_shared(const std::string& handle, std::size_t bytes) = 0;

  /// For registering a block of our own with a NIC, at offset 0. Empty if the driver has no
  /// DMA-BUF. A GPU that also has a link to its CPU, as on Grace, must be told of a NIC that
  /// reaches it `over_pcie`.
  virtual Descriptor dma_buf(std::span<std::byte> whole, bool over_pcie) = 0;

  /// Either side may be host memory.
  virtual void copy(std::span<std::byte> to, const std::byte* from) = 0;
  virtual void reduce(std::span<std::byte> total, const std::byte* other, Datatype datatype,
                      Reduction reduction) = 0;
  virtual void divide(std::span<std::byte> total, Datatype datatype, int ranks) = 0;
  virtual void fill(std::span<std::byte> buffer, const Pattern& pattern) = 0;
  virtual std::int64_t count_wrong(std::span<const std::byte> buffer, const Pattern& pattern) = 0;
  virtual void move_tokens(TokenKernel kernel, const TokenShape& shape,
                           const TokenBuffers<void*>& buffers) = 0;
};

}  // namespace fabscope::host
