// What the doctor asks of the running kernel, rather than reads from files. It only ever asks.
#pragma once

#include "analysis/hosts/doctor/facts.h"
#include "plugin/health/net_devices.h"

namespace fabscope::doctor {

class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual plugin::NetDevices& devices() = 0;
  /// The answer to DCB_CMD_IEEE_GET.
  virtual plugin::netlink::Answer dcb(const std::string& interface) = 0;
  virtual std::optional<bool> global_pause(const std::string& interface) = 0;
  virtual std::optional<int> pfc_watchdog_ms(const std::string& interface) = 0;
  virtual std::optional<double> rate_bits_per_s(const std::string& interface) = 0;
  /// One that other hosts can reach, so not a link-local one.
  virtual bool has_address(const std::string& interface) = 0;
  virtual std::optional<bool> clock_is_synchronized() = 0;
};

std::unique_ptr<Kernel> running_kernel();

/// From the body of an answer to DCB_CMD_IEEE_GET; empty if it is not one.
std::optional<Dcb> parse_dcb(plugin::netlink::View message);

}  // namespace fabscope::doctor
