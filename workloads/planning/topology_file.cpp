#include "workloads/planning/topology_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <fstream>
#include <set>

#include "workloads/core/common_options.h"
#include "workloads/input/csv.h"
#include "workloads/input/options.h"
#include "workloads/input/text.h"
#include "workloads/input/text_file.h"
#include "workloads/input/toml_file.h"

namespace fabscope {
namespace {

namespace fs = std::filesystem;

constexpr int maximum = 1 << 20;
constexpr std::int64_t max_links = 1 << 22;

constexpr std::array keys{"kind",
                          "tiers",
                          "line-rate",
                          "ranks-per-host",
                          "ranks-per-leaf",
                          "leaves",
                          "spines",
                          "oversubscription",
                          "uplink-rate",
                          "leaves-per-pod",
                          "cores-per-spine",
                          "core-oversubscription",
                          "core-rate",
                          "placement",
                          "leaf-of-rank",
                          "pxn",
                          "queue-pairs",
                          "flowlet",
                          "seed",
                          "paths",
                          "mtu",
                          "header-bytes",
                          "bitstring-lengths",
                          "list-length",
                          "gpu",
                          "nvlink-rate",
                          "balancing",
                          "link",
                          "link-latency",
                          "buffer",
                          "headroom",
                          "pfc",
                          "pfc-watchdog",
                          "ecn",
                          "ecn-min",
                          "ecn-max",
                          "clock-error"};

std::string text_of(const toml::node& node) {
  if (const auto* list = node.as_array()) {
    std::string items;
    for (const toml::node& item : *list) items += text_of(item) + ",";
    return items;
  }
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  return plain_text(node).value_or("");
}

Options read_keys(const fs::path& path) {
  const toml::table root = read_toml(path);
  Options options;
  for (const auto& [name, node] : root) {
    std::string key = folded(name.str());
    std::ranges::replace(key, '_', '-');
    options.set(key, text_of(node), origin_of(path, node, key));
    if (std::ranges::count(keys, key) > 0) continue;
    options.reject(key, fmt::format("unknown key. A topology has no tables, and these keys: {}.",
                                    fmt::join(keys, ", ")));
  }
  return options;
}

/// In rising order, each once.
std::vector<int> parse_list(const std::string& text, int low, int high) {
  std::set<int> values;
  for (const std::string& item : split(text)) {
    values.insert(static_cast<int>(parse_integer(item, low, high)));
  }
  return {values.begin(), values.end()};
}

std::vector<int> parse_bitstring_lengths(const std::string& text) {
  std::vector<int> lengths = parse_list(text, 64, 4096);
  for (const int length : lengths) {
    if (std::has_single_bit(static_cast<unsigned>(length))) continue;
    throw InputError{fmt::format("BIER has no length {}. Give powers of two.", length)};
  }
  return lengths;
}

KnownPaths read_paths(const fs::path& path, const Topology& topology) {
  CsvReader csv{path, read_text_file(path, 256)};
  while (csv.next() && !csv.find({"spine"})) continue;
  const auto source = csv.find({"source"});
  const auto destination = csv.find({"destination"});
  const auto spine = csv.find({"spine"});
  const auto core = csv.find({"core"});
  const auto bytes = csv.find({"bytes"});
  if (!source || !destination || !spine) {
    throw InputError{path.string() + ": it needs the columns source, destination and spine."};
  }
  const auto index = [&](std::optional<std::size_t> column, const char* name, int count) {
    if (!column) csv.reject(fmt::format("this path needs a {0}. Add a column `{0}`.", name));
    const double value = csv.number(*column, name, true);
    if (value >= 0 && value < count && value == std::floor(value)) return static_cast<int>(value);
    csv.reject(fmt::format("{} is {}, and must be from 0 to {}.", name, value, count - 1));
  };
  KnownPaths paths{path.string(), {}};
  while (csv.next()) {
    const int from = index(source, "source", topology.ranks);
    const int to = index(destination, "destination", topology.ranks);
    const int up = topology.leaf_of(topology.sender_for(from, to));
    const int down = topology.leaf_of(to);
    if (up == down || topology.host_of(from) == topology.host_of(to)) continue;
    if (csv.cell(*spine).empty()) {
      csv.reject("these ranks are on two leaves, and have no spine. Check the placement.");
    }
    const double weight = bytes ? csv.number(*bytes, "bytes", true) : 1;
    if (weight < 0) csv.reject("bytes cannot be negative.");
    const bool leaves_pod = topology.pod_of(up) != topology.pod_of(down);
    const KnownPaths::Path way{index(spine, "spine", topology.spines),
                               leaves_pod ? index(core, "core", topology.cores_per_spine) : 0,
                               weight};
    if (weight > 0) paths.by_pair[{from, to}].push_back(way);
  }
  return paths;
}

class Reader {
 public:
  Reader(fs::path path, Options options, const JobFacts& job)
      : path_{std::move(path)}, options_{std::move(options)}, job_{job} {}

  Scenario read() {
    read_leaves();
    if (!shape_.is_rail && !options_.has("placement")) read_leaf_of_rank();
    read_upper_tiers();
    Scenario scenario{shape_};
    const auto counts = [](const std::string& text) { return parse_list(text, 1, 256); };
    scenario.queue_pairs = options_.get("queue-pairs", counts).value_or(scenario.queue_pairs);
    scenario.flowlet = options_.get("flowlet", parse_size).value_or(scenario.flowlet);
    if (scenario.flowlet.count == 0) options_.reject("flowlet", "give a size, such as \"512K\".");
    scenario.seed = options_.integer("seed", 0, 1LL << 53).value_or(0);
    Packets& packets = scenario.packets;
    packets.payload_bytes = options_.integer("mtu", 64, 65536).value_or(packets.payload_bytes);
    packets.header_bytes = options_.integer("header-bytes", 0, 4096).value_or(packets.header_bytes);
    packets.bitstring_lengths = options_.get("bitstring-lengths", parse_bitstring_lengths)
                                    .value_or(packets.bitstring_lengths);
    packets.list_length = count("list-length").value_or(packets.list_length);
    scenario.paths = options_.get("paths", [&](const std::string& name) {
      return read_paths(path_.parent_path() / name, shape_);
    });
    const auto balancing =
        options_.choice("balancing", {path_choice_names.begin(), path_choice_names.end()});
    scenario.balancing =
        static_cast<PathChoice>(std::ranges::find(path_choice_names, balancing.value_or("ecmp")) -
                                path_choice_names.begin());
    scenario.queueing = read_queueing(packets);
    for (const std::string& word : options_.arguments()) scenario.keys.push_back(word.substr(2));
    static_cast<void>(options_.given(option::gpu));
    static_cast<void>(options_.given(option::nvlink_rate));
    options_.reject_unused(fmt::format("a {} of {} tiers{}",
                                       shape_.is_rail ? "rail fabric" : "Clos", shape_.tiers(),
                                       scenario.queueing.is_infiniband ? " on InfiniBand" : ""));
    return scenario;
  }

 private:
  [[nodiscard]] std::optional<int> count(const char* key) const {
    const auto value = options_.integer(key, 1, maximum);
    return value ? std::optional{static_cast<int>(*value)} : std::nullopt;
  }

  int needed(const char* key) const {
    if (const auto value = count(key)) return *value;
    throw InputError{
        fmt::format("{0}: it lacks {1}. Add a line like {1} = 16.", path_.string(), key)};
  }

  [[nodiscard]] Queueing read_queueing(const Framing& framing) const {
    Queueing own;
    own.is_infiniband = options_.choice("link", {"roce", "infiniband"}) == "infiniband";
    own.link_latency = options_.time("link-latency").value_or(own.link_latency);
    if (own.link_latency < Seconds{1e-9} || own.link_latency > Seconds{0.01})
      options_.reject("link-latency", "give a time from 1ns to 10ms.");
    own.clock_error = options_.time("clock-error").value_or(own.clock_error);
    if (own.clock_error > Seconds{1}) options_.reject("clock-error", "the most is 1s.");
    own.has_pfc = own.has_ecn = !own.is_infiniband;
    if (own.is_infiniband) return own;
    own.buffer = options_.get("buffer", parse_size).value_or(own.buffer);
    if (const auto least = 128 * framing.payload_bytes; count_of(own.buffer) < least)
      options_.reject("buffer", fmt::format("give at least {} bytes, for 128 packets.", least));
    own.headroom = options_.get("headroom", parse_size);
    own.has_pfc = options_.choice("pfc", {"true", "false"}) != "false";
    own.pfc_watchdog = options_.time("pfc-watchdog").value_or(own.pfc_watchdog);
    own.has_ecn = options_.choice("ecn", {"true", "false"}) != "false";
    own.ecn_min = options_.get("ecn-min", parse_size);
    own.ecn_max = options_.get("ecn-max", parse_size);
    if (own.ecn_min.has_value() != own.ecn_max.has_value() ||
        (own.ecn_min && own.ecn_min->count > own.ecn_max->count)) {
      options_.reject(own.ecn_min ? "ecn-min" : "ecn-max",
                      "give ecn-min and ecn-max together, the first no larger.");
    }
    return own;
  }

  void read_leaves() {
    shape_.ranks = job_.ranks;
    shape_.line_rate = options_.get("line-rate", parse_rate);
    if (!shape_.line_rate) shape_.line_rate = job_.line_rate;
    shape_.ranks_per_host =
        std::min(options_.given(option::ranks_per_host).value_or(job_.ranks_per_host), job_.ranks);
    shape_.is_rail =
        options_.choice("kind", {"clos", "rail", "rail-optimized"}).value_or("clos") != "clos";
    if (shape_.is_rail) {
      shape_.has_pxn = options_.choice("pxn", {"true", "false"}) != "false";
    } else {
      shape_.is_spread = options_.choice("placement", {"packed", "spread"}) == "spread";
    }
    const int rails = shape_.is_rail ? shape_.ranks_per_host : 1;
    const int on_a_rail = divide_up(job_.ranks, rails);
    const auto leaves = count("leaves");
    if (leaves && *leaves % rails != 0) {
      options_.reject("leaves", fmt::format("give a multiple of the {} rails.", rails));
    }
    shape_.ranks_per_leaf = leaves && !options_.has("ranks-per-leaf")
                                ? divide_up(on_a_rail, *leaves / rails)
                                : needed("ranks-per-leaf");
    const int minimum = divide_up(on_a_rail, shape_.ranks_per_leaf) * rails;
    shape_.leaves = leaves.value_or(minimum);
    if (shape_.leaves < minimum) {
      options_.reject(
          "leaves", fmt::format("{} ranks need {}. Give more, leave this out, or use fewer ranks.",
                                job_.ranks, minimum));
    }
  }

  void read_leaf_of_rank() {
    const auto read = [&](const std::string& text) {
      std::vector<int> ports, filled(shape_.leaves);
      for (const std::string& item : split(text)) {
        const auto leaf = static_cast<int>(parse_integer(item, 0, shape_.leaves - 1));
        if (filled[leaf] == shape_.ranks_per_leaf)
          throw InputError{fmt::format("leaf {} has more than {} ranks. Raise ranks-per-leaf.",
                                       leaf, filled[leaf])};
        ports.push_back(leaf * shape_.ranks_per_leaf + filled[leaf]++);
      }
      if (std::ssize(ports) < shape_.ranks)
        throw InputError{fmt::format("give a leaf for each of the {} ranks.", shape_.ranks)};
      return ports;
    };
    shape_.ports = options_.get("leaf-of-rank", read).value_or(std::vector<int>{});
  }

  void read_upper_tiers() {
    const bool has_cores = options_.has("leaves-per-pod") || options_.has("cores-per-spine");
    const bool has_three = options_.integer("tiers", 2, 3).value_or(has_cores ? 3 : 2) == 3;
    shape_.spines = needed("spines");
    shape_.leaves_per_pod = has_three ? needed("leaves-per-pod") : shape_.leaves;
    shape_.capacity[1] = capacity("uplink-rate", "oversubscription",
                                  static_cast<double>(shape_.ranks_per_leaf) / shape_.spines);
    if (has_three) {
      shape_.cores_per_spine = needed("cores-per-spine");
      shape_.capacity[2] =
          capacity("core-rate", "core-oversubscription",
                   shape_.capacity[1] * shape_.leaves_per_pod / shape_.cores_per_spine);
    }
    const std::int64_t leaves = shape_.leaves;
    const std::int64_t links = leaves * (shape_.ranks_per_leaf + shape_.spines) +
                               std::int64_t{shape_.pods()} * shape_.spines * shape_.cores_per_spine;
    if (links <= max_links) return;
    throw InputError{
        fmt::format("{}: this fabric has {} links, and the most is {}. Check its counts.",
                    path_.string(), links, max_links)};
  }

  /// Of an uplink, in line rates. With `non_blocking` a switch has as much upward as downward.
  double capacity(const char* rate_key, const char* ratio_key, double non_blocking) const {
    const auto ratio = options_.get(ratio_key, parse_oversubscription);
    const auto rate = options_.get(rate_key, parse_rate);
    if (!rate) return non_blocking / ratio.value_or(1);
    if (ratio)
      options_.reject(ratio_key, fmt::format("{} settles this. Give one of the two.", rate_key));
    if (!shape_.line_rate) options_.reject(rate_key, "the NICs' rate is not known. Add line-rate.");
    return rate->bits_per_s / shape_.line_rate->bits_per_s;
  }

  fs::path path_;
  Options options_;
  JobFacts job_;
  Topology shape_;
};

}  // namespace

TopologyFile::TopologyFile(fs::path path) : path_{std::move(path)}, keys_{read_keys(path_)} {}

void write_topology(const fs::path& file, const std::vector<std::string>& keys) {
  toml::table root;
  for (const std::string& each : keys)
    root.insert_or_assign(each.substr(0, each.find('=')), each.substr(each.find('=') + 1));
  if (!(std::ofstream{file} << root << std::endl))
    throw std::runtime_error{fmt::format("cannot write {}. Check the disk.", file.string())};
}

OptionSpecs host_options() {
  return {option::line_rate, option::ranks_per_host, option::gpu, option::nvlink_rate};
}

Options TopologyFile::hosts() const { return keys_.only(host_options()); }

Scenario TopologyFile::scenario(const JobFacts& job, const Options& overrides) const {
  return Reader{path_, overrides.only(host_options()).over(keys_), job}.read();
}

}  // namespace fabscope
