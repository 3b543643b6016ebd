#include "plugin/transport/choice.h"

#include <fmt/format.h>

#include "plugin/error.h"
#include "plugin/transport/tcp/tcp_transport.h"
#include "plugin/transport/verbs/verbs_transport.h"
#include "plugin/wrap/other_plugins.h"

namespace fabscope::plugin {

std::unique_ptr<Transport> open_transport(const TransportSettings& settings) {
  if (settings.transport == "verbs") return open_verbs(settings);
  if (settings.required.verbs) {
    if (settings.transport == "auto") return open_verbs(settings);
    throw Error{abi::Result::invalid_usage,
                fmt::format("what FABSCOPE_REQUIRE asks for takes verbs, but FABSCOPE_TRANSPORT is "
                            "{}. Unset one of them.",
                            settings.transport)};
  }
  if (settings.transport == "tcp") return open_tcp(settings, "");
  if (settings.transport == "wrap") throw Error{abi::Result::invalid_usage, wrapped_net().problem};
  if (settings.transport != "auto") {
    throw Error{
        abi::Result::invalid_usage,
        fmt::format("FABSCOPE_TRANSPORT={} is no transport. Use auto, verbs, tcp, wrap or native.",
                    settings.transport)};
  }
  try {
    return open_verbs(settings);
  } catch (const Error& error) {
    inform(fmt::format("using TCP: {}", error.what()));
    return open_tcp(settings, error.what());
  }
}

}  // namespace fabscope::plugin
