#pragma once

#include <mutex>

#include "plugin/settings.h"
#include "plugin/transport/transport.h"
#include "plugin/transport/verbs/library.h"

namespace fabscope::plugin {

using Region = std::shared_ptr<ibv_mr>;

/// A port's protection domain and the memory registered in it. Shared by all threads.
class Regions {
 public:
  Regions(ibv_context* context, std::string port_name, const VerbsSettings& settings);

  /// A range inside a region of the same access shares that region, so its pages count once
  /// against the limit on locked memory. A region covers just the bytes that were asked for, and
  /// ends with its last user, so it never outlives the memory.
  Region for_data(const MemoryRange& range, int access);
  /// For the transport's own messages, which keep strict ordering.
  Region for_control(std::span<std::byte> bytes, int access);

  [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }
  [[nodiscard]] bool takes_dma_buf() const;
  /// Below /sys, the second PCI function by which a ConnectX-8 reaches a GPU without passing the
  /// CPU. Empty unless DMA-BUFs are registered with one.
  [[nodiscard]] const std::string& data_direct_path() const { return data_direct_path_; }
  [[nodiscard]] bool relaxes_ordering() const { return relaxed_; }

 private:
  struct Entry {
    MemoryRange range;
    int access;
    std::weak_ptr<ibv_mr> region;
  };

  [[nodiscard]] Region make(const MemoryRange& range, int access) const;

  VerbsHandle<ibv_pd> domain_;
  std::string port_name_;
  bool relaxed_;
  std::string data_direct_path_;
  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace fabscope::plugin
