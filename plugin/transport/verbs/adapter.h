#pragma once

#include <filesystem>
#include <map>
#include <mutex>

#include "plugin/transport/transport.h"
#include "plugin/transport/verbs/library.h"

namespace fabscope::plugin {

/// An open RDMA device: its limits, its clock, and what it has reported. Shared by all threads.
class Adapter {
 public:
  /// Null if it cannot be opened.
  static std::shared_ptr<Adapter> open(ibv_device& device);
  Adapter(VerbsHandle<ibv_context> context, const ibv_device_attr_ex& limits);

  [[nodiscard]] ibv_context* context() const { return context_.get(); }
  [[nodiscard]] const ibv_device_attr& limits() const { return limits_.orig_attr; }
  [[nodiscard]] std::string name() const { return context_->device->name; }
  [[nodiscard]] std::filesystem::path sysfs() const { return context_->device->ibdev_path; }

  /// Empty if it stamps no completions. `read` refers to this adapter, and is null if the driver
  /// does not show the clock.
  [[nodiscard]] std::optional<DeviceClock> clock() const;

  struct Trouble {
    /// When the port was first seen down, if it still is.
    std::optional<std::int64_t> down_since_ns;
    /// What has broken the device, or the completion queue or one of its queue pairs.
    std::string failure;
  };
  /// Takes the device's asynchronous events, at the price of a system call.
  Trouble trouble(int port, const ibv_cq* queue);
  /// Call before the queue is destroyed, since another may get its address.
  void forget(const ibv_cq* queue);

 private:
  void note(const ibv_async_event& event);

  VerbsHandle<ibv_context> context_;
  ibv_device_attr_ex limits_;

  std::mutex mutex_;
  std::map<int, std::int64_t> down_since_ns_;
  std::map<const ibv_cq*, ibv_event_type> failures_;  ///< Null stands for the whole device.
};

}  // namespace fabscope::plugin
