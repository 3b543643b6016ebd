#include "plugin/transport/choice.h"

#include <fmt/format.h>

#include "plugin/error.h"
#include "plugin/wrap/wrap.h"

namespace fabscope::plugin {
namespace {

std::unique_ptr<Transport> open_verbs_or_tcp(const TransportSettings& settings) {
  const bool may_use_tcp = settings.transport == "auto" && !settings.required.verbs;
  PortChoice ports;
  if (!settings.verbs.disabled) ports = choose_rdma_ports(settings.sysfs, settings.verbs.ports);
  if (ports.rails.empty() && ports.left_out.empty()) {
    const char* reason = settings.verbs.disabled
                             ? "NCCL_IB_DISABLE is set."
                             : "this host has no RDMA device (see `ibv_devinfo`).";
    if (!may_use_tcp) throw Error{abi::Result::system_error, reason};
    inform(fmt::format("using TCP: {}", reason));
    return open_tcp(settings, reason);
  }
  try {
    return open_verbs(settings, std::move(ports));
  } catch (const Error& error) {
    // TCP would measure another network, or the same one at a fraction of its speed.
    if (!may_use_tcp) throw;
    throw Error{error.result(),
                fmt::format("{} To measure TCP on purpose, give --transport tcp or set "
                            "NCCL_IB_DISABLE=1.",
                            error.what())};
  }
}

}  // namespace

std::unique_ptr<Transport> open_transport(const TransportSettings& settings) {
  if (settings.transport == "verbs" || settings.transport == "auto") {
    return open_verbs_or_tcp(settings);
  }
  if (settings.required.verbs) {
    throw Error{abi::Result::invalid_usage,
                fmt::format("what FABSCOPE_REQUIRE asks for takes verbs, but FABSCOPE_TRANSPORT is "
                            "{}. Unset one of them.",
                            settings.transport)};
  }
  if (settings.transport == "tcp") return open_tcp(settings, "");
  if (settings.transport == "wrap") throw Error{abi::Result::invalid_usage, wrapped_net().problem};
  throw Error{
      abi::Result::invalid_usage,
      fmt::format("FABSCOPE_TRANSPORT={} is no transport. Use auto, verbs, tcp, wrap or native.",
                  settings.transport)};
}

}  // namespace fabscope::plugin
