#pragma once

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
  /// Whether it asks for this device by its whole name.
  [[nodiscard]] bool names(std::string_view name, int port = 0) const;
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  struct Entry {
    std::string name;
    std::optional<int> port;
  };
  [[nodiscard]] bool lists(std::string_view name, int port, bool whole) const;

  std::string text_;
  std::vector<Entry> entries_;
  bool exclude_ = false;
  bool exact_ = false;
};

}  // namespace fabscope::plugin
