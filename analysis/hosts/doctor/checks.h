// The parts of `diagnose`, and what they share.
#pragma once

#include <limits>

#include "analysis/hosts/doctor/diagnosis.h"
#include "analysis/render/format.h"

namespace fabscope::doctor {

/// Takes what one check has to say about one place. If it says nothing, it has passed there.
class Notes {
 public:
  Notes(Diagnosis& diagnosis, std::string check, Place place);

  void add(Severity severity, std::string cause, std::string evidence, std::string fix) const;
  void error(std::string cause, std::string evidence, std::string fix) const;
  void warning(std::string cause, std::string evidence, std::string fix) const;
  void unchecked(std::string reason) const;

 private:
  Diagnosis& diagnosis_;
  std::string check_;
  Place place_;
};

/// Settings, the choice of ports, memlock and the clock.
void check_host(const Host& host, Diagnosis& diagnosis);
/// Link, MTU, GID and counters.
void check_port(const Host& host, const Port& port, Diagnosis& diagnosis);
/// DSCP, PFC, ECN, DCBX and ETS, on an active RoCE port.
void check_lossless(const Host& host, const Port& port, Diagnosis& diagnosis);
/// PCIe links, GPUDirect, ACS and the GPUs' distance from the NICs.
void check_pci(const Host& host, Diagnosis& diagnosis);
/// Hosts against each other, and ports against their like on the same host.
void check_differences(const std::vector<Host>& hosts, Diagnosis& diagnosis);

Place place_of(const Host& host, const Port& port);
/// Such as "mlx5_0:1".
std::string name_of(const Port& port);
const char* name_of(Transport transport);
/// The interface on which the port is brought up and given its MTU; empty if it has none.
std::string managed_interface(const Port& port);
inline bool is_roce(const Port& port) {
  return port.transport == Transport::roce || port.transport == Transport::soft_roce;
}
inline bool is_active(const Port& port) { return port.state == "ACTIVE"; }

/// Empty if it is unset or no whole number in the range. To NCCL, -1 means unset.
std::optional<int> number_setting(const Host& host, const std::string& variable, int maximum,
                                  int minimum = 0);
inline bool disables_rdma(const Host& host) {
  return number_setting(host, "NCCL_IB_DISABLE", std::numeric_limits<int>::max()) > 0;
}
/// What the port will send RDMA with.
int traffic_class(const Host& host, const Port& port);
/// The GID that a job would use; null if there is none.
const Gid* chosen_gid(const Port& port);

/// Such as "3" or "3, 4"; "none" for 0.
std::string priorities_in(int mask);

}  // namespace fabscope::doctor
