// Every environment variable that the plugin reads. docs/plugin.md describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fabscope::plugin {

/// A list in the syntax of NCCL_IB_HCA and NCCL_SOCKET_IFNAME: prefixes with an optional
/// `:port`, separated by commas. A leading `^` excludes them, and `=` asks for whole names.
class NameFilter {
 public:
  explicit NameFilter(std::string_view text = {});
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] bool admits(std::string_view name, int port = 0) const;
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  struct Entry {
    std::string name;
    std::optional<int> port;
  };
  std::string text_;
  std::vector<Entry> entries_;
  bool exclude_ = false;
  bool exact_ = false;
};

struct RecordSettings {
  std::string folder;       ///< Empty: do not record.
  std::string ring_folder;  ///< Empty: beside the spool, unless that is a network file system.
  std::uint64_t ring_records = 1 << 17;
  std::uint64_t max_transfers = 1 << 24;
  int rank = -1;
  int ranks = -1;

  /// Throws on a value that cannot be used, naming the variable.
  static RecordSettings from_environment();
};

struct TransportSettings {
  std::string transport = "auto";
  bool force_flush = false;
  NameFilter interfaces;
  int tcp_sockets = 0;  ///< 0: chosen from the link's speed.
  std::string tcp_congestion;
  bool verbs_disabled = false;
  NameFilter verbs_ports;
  int gid_index = -1;
  int traffic_class = -1;
  int service_level = 0;
  int timeout = 20;
  int retry_count = 7;

  /// Throws on a value that cannot be used, naming the variable.
  static TransportSettings from_environment();
};

}  // namespace fabscope::plugin
