// Reads a host's facts, and changes nothing.
#pragma once

#include <charconv>
#include <filesystem>
#include <functional>

#include "launch/probe/kernel.h"
#include "plugin/os/sysfs.h"
#include "workloads/core/units.h"

namespace fabscope::doctor {

struct Sources {
  std::filesystem::path root;  ///< Holds sys, proc and etc.
  Kernel& kernel;
  std::map<std::string, std::string> environment;
  /// Called between the two readings of the counters; returns how long it took.
  std::function<Seconds()> watch;
};

Host gather(const Sources& sources);

/// This process's host. Throws InputError if `root` has no sys folder.
Host gather_here(const std::filesystem::path& root, Seconds watch);

// The parts of `gather`.

/// Adds the ports that the host's settings select.
void gather_ports(const Sources& sources, Host& host);
/// `device` is a PCI device's folder, or a link to it or to something below it.
PciPath gather_pci_path(const std::filesystem::path& device);
std::vector<PciPath> gather_gpus(const std::filesystem::path& root);

/// The number that a text starts with.
template <typename Number>
std::optional<Number> leading_number(std::string_view text) {
  Number value{};
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  return result.ec == std::errc{} ? std::optional{value} : std::nullopt;
}

template <typename Number>
std::optional<Number> read_number(const std::filesystem::path& file) {
  return leading_number<Number>(plugin::read_line(file));
}

/// For the files that say 0, or something absurd, when they do not know.
template <typename Number>
std::optional<Number> read_positive(const std::filesystem::path& file) {
  const auto value = read_number<Number>(file);
  return value > 0 && value < 100'000 ? value : std::nullopt;
}

}  // namespace fabscope::doctor
