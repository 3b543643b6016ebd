#include <nlohmann/json.hpp>

#include "analysis/hosts/doctor/output.h"
#include "workloads/input/json_text.h"

template <typename Value>
struct nlohmann::adl_serializer<std::optional<Value>> {
  static void to_json(json& out, const std::optional<Value>& value) {
    out = value ? json(*value) : json();
  }
  static void from_json(const json& in, std::optional<Value>& value) {
    value = in.is_null() ? std::nullopt : std::optional{in.get<Value>()};
  }
};

namespace fabscope::doctor {

using Json = nlohmann::json;

NLOHMANN_JSON_SERIALIZE_ENUM(Transport, {{Transport::infiniband, "infiniband"},
                                         {Transport::roce, "roce"},
                                         {Transport::soft_roce, "soft_roce"},
                                         {Transport::other_rdma, "other_rdma"},
                                         {Transport::tcp, "tcp"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ets, willing, class_of_priority, algorithm, percent)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Dcb, pfc_mask, dcbx_mode, priority_of_dscp, ets, max_kbits_per_s)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Interface, name, bond, up, mtu, dcb, dcb_error, global_pause,
                                   pfc_watchdog_ms, ecn_notify_mask, ecn_react_mask, cnp_dscp,
                                   cnp_priority)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gid, index, type, address, interface, on_vlan)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PciDevice, address, width, max_width, gtransfers_per_s,
                                   max_gtransfers_per_s, acs_control)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PciPath, devices, numa_node, iommu)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Counter, total, increase)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Port, device, number, transport, model, firmware, driver,
                                   driver_version, state, physical_state, rate_bits_per_s, mtu,
                                   gids, gid_index, forced_traffic_class, interfaces, pci, counters)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Clock, synchronized, offset_ns, offset_error_ns)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Host, name, kernel, settings, file_flaws, unselected_ports,
                                   left_out, mixed_kinds, ports, memlock_bytes, gpus, gpu_driver,
                                   gpu_driver_is_open, peer_memory, clock, watched_s)

namespace {

Json entry(const std::string& check, const Place& place) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"check", check},
          {"host", or_null(place.host)},
          {"device", or_null(place.device)},
          {"port", place.port},
          {"interface", or_null(place.interface)}};
}

}  // namespace

std::string json_report(const std::vector<Host>& hosts, const Diagnosis& diagnosis) {
  Json document{{"findings", Json::array()},
                {"unchecked", Json::array()},
                {"passed", diagnosis.passed},
                {"hosts", hosts}};
  for (const Finding& finding : diagnosis.findings) {
    Json& added = document["findings"].emplace_back(entry(finding.check, finding.place));
    added["severity"] = name_of(finding.severity);
    added["cause"] = finding.cause;
    added["evidence"] = finding.evidence;
    added["fix"] = finding.fix;
  }
  for (const Unchecked& each : diagnosis.unchecked) {
    document["unchecked"].emplace_back(entry(each.check, each.place))["reason"] = each.reason;
  }
  return json_document(document);
}

std::string serialize(const Host& host) { return json_text(Json(host)); }

Host deserialize(std::string_view line) { return Json::parse(line).get<Host>(); }

}  // namespace fabscope::doctor
