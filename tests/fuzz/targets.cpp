#include "tests/fuzz/targets.h"

#include <arpa/inet.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "analysis/analyze.h"
#include "analysis/importers/logs/log.h"
#include "analysis/importers/switches/telemetry.h"
#include "emulator/fault.h"
#include "emulator/nccl_tests/command_line.h"
#include "launch/process/archive.h"
#include "launch/process/hosts.h"
#include "plugin/transport/rendezvous.h"
#include "workloads/core/split.h"
#include "workloads/input/timestamps.h"
#include "workloads/job/job.h"
#include "workloads/model/model.h"
#include "workloads/planning/topology_file.h"
#include "workloads/replay/recorded_job.h"
#include "workloads/serving/requests.h"

namespace fabscope::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr const char* stored_spool = "tests/stored/format-1/unsealed/spool/node0-8228";

std::string content(const fs::path& path) {
  std::ifstream file{FABSCOPE_SOURCE_DIR / path, std::ios::binary};
  if (!file) throw std::runtime_error{"cannot read " + path.string()};
  return {std::istreambuf_iterator{file}, {}};
}

std::string seed(const char* name) { return content(fs::path{"tests/fuzz/seeds"} / name); }
std::string example(const char* name) { return content(fs::path{"launch/examples"} / name); }

Options option(const char* key, const std::string& value) {
  Options options;
  options.set(key, value, key);
  return options;
}

/// The first letter chooses the parser.
void parse_quantity(const std::string& input, const fs::path& /*file*/) {
  const std::string text = input.empty() ? "" : input.substr(1, 300);  // They are typed.
  switch (input[0]) {
    case 's': to_text(parse_size(text)); break;
    case 'r': to_text(parse_rate(text)); break;
    case 't': to_ns(parse_time(text, true)); break;
    case 'x': parse_real(text, 0, 1e9); break;
    case 'p': parse_flops(text); break;
    case 'i': parse_integer(text, 0, INT32_MAX); break;
    case 'd': parse_timestamp(text); break;
    case 'f': parse_fault(text, 4); break;
    case 'n': nccl_tests::CommandLine{split("emulator " + text, ' ')}; break;
    default:
      if (const auto rule = Split::read(option("split", text)))
        std::ignore = rule->colours(std::vector(4, 0));
  }
}

/// The input is a caller's first bytes, in which zeros at the start stand for the right token.
void greet(const std::string& input, const fs::path& /*file*/) {
  using namespace plugin;
  Address loopback{};
  loopback.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  Handle handle{};
  Acceptor acceptor{Protocol::tcp, loopback, 0, "", handle};
  std::string bytes = input.substr(0, 1024);
  const bool has_token = bytes.starts_with(std::string(sizeof Greeting::token, '\0'));
  if (has_token) std::memcpy(bytes.data(), &acceptor.invitation().token, sizeof Greeting::token);
  Socket caller = Socket::connect(loopback, acceptor.invitation().address, "");
  while (!caller.connected()) continue;
  for (std::size_t done = 0; !caller.write_part(std::as_bytes(std::span{bytes}), done);) continue;
  const linger reset{1, 0};  // Or the ports would run out.
  ::setsockopt(caller.descriptor(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  std::optional<Caller> admitted;
  for (int attempt = 0; attempt < 3 && !admitted; ++attempt) admitted = acceptor.poll();
  if (admitted && (!has_token || admitted->greeting.flow >= admitted->greeting.flows)) {
    throw std::logic_error{"the acceptor let a stranger in"};
  }
  if (!admitted) throw InputError{"the acceptor stayed shut"};
}

std::string good_greeting() {
  plugin::Greeting greeting{.token = 0, .rank = 1, .flow = 0, .flows = 2};
  greeting.address.v4.sin_family = AF_INET;
  return {reinterpret_cast<const char*>(&greeting), sizeof greeting};
}

constexpr std::array spool_files{"events", "ring.0", "ring.1", "transfers.7", "open"};

/// The first byte chooses which file of a stored spool the rest replaces.
void seal_and_analyze(const std::string& input, const fs::path& file) {
  if (input.empty()) return;
  const fs::path run = file.parent_path() / "run";
  const fs::path spool = run / "spool" / fs::path{stored_spool}.filename();
  fs::remove_all(run);
  fs::create_directories(spool);
  fs::copy(fs::path{FABSCOPE_SOURCE_DIR} / stored_spool, spool);
  std::ofstream{spool / spool_files.at(static_cast<unsigned char>(input[0]) % spool_files.size())}
      << input.substr(1);
  // Or it would pass for one that another host is still writing.
  fs::last_write_time(spool / "events", fs::file_time_type::clock::now() - std::chrono::hours{1});
  analyze_folder(run, std::nullopt);
}

std::vector<std::string> spool_seeds() {
  std::vector<std::string> seeds;
  seeds.reserve(spool_files.size());
  for (const char* name : spool_files) {
    seeds.push_back(static_cast<char>(seeds.size()) + content(fs::path{stored_spool} / name));
  }
  return seeds;
}

std::string good_archive() {
  std::ostringstream stream{"hello", std::ios::ate};
  gather::write_archive({{0, FABSCOPE_SOURCE_DIR "/tests/fuzz/seeds/hosts"}}, stream);
  return stream.str();
}

void unpack(const std::string& input, const fs::path& file) try {
  const fs::path folder = file.parent_path() / "unpacked";
  fs::remove_all(folder);
  fs::create_directory(folder);
  std::istringstream stream{input};
  gather::unpack_archive(stream, folder);
} catch (const fs::filesystem_error&) {
  throw;
} catch (const std::runtime_error& error) {
  throw InputError{error.what()};
}

}  // namespace

std::vector<Target> all_targets() {
  using Input = const std::string&;
  using File = const fs::path&;
  return {
      {"quantities",
       {"s1.5GiB", "r400Gbit/s", "t50ms", "x1/64", "p400T", "i4096", "d2025-03-01T12:00:00.5+01:00",
        "d1740830400.25", "fslow-link:rank=2,rate=100M,from=1s,until=2s",
        "fclock-skew:rank=1,offset=-5ms", "nall_reduce_perf -b 8 -e1GB --blocking=0 -a 3",
        "gMOD 0x2"},
       parse_quantity},
      {"handshake", {good_greeting()}, greet},
      {"spool", spool_seeds(), seal_and_analyze, true},
      {"logs",
       {seed("nccl-tests.log"), seed("nccl-tests.json")},
       [](Input, File file) { analyze_log(file); }},
      {"requests",
       {seed("requests.csv"), seed("requests.jsonl")},
       [](Input, File file) { serving::read_request_trace(file); }},
      {"matrix",
       {seed("matrix.csv")},
       [](Input, File file) {
         Job{"alltoall", option("matrix", file), 3};
       }},
      {"pytorch",
       {seed("pytorch.json"), seed("pytorch-old.json")},
       [](Input, File file) { read_pytorch_trace(file, 4); }},
      {"model",
       {example("llama-3-8b.json"), example("deepseek-v3.json"), seed("sliding-model.json")},
       [](Input, File file) {
         std::ignore = KvCache{read_model(file), max_context, Datatype::float64}.rule();
       }},
      {"switches",
       {seed("switch-counters.csv")},
       [](Input, File file) { read_switch_telemetry({file}); }},
      {"job",
       {seed("job.toml")},
       [](Input, File file) {
         Job{file, {}, 4};
       }},
      {"topology",
       {example("clos.toml"), example("rail.toml")},
       [](Input, File file) {
         static_cast<void>(TopologyFile{file}.scenario({1024, 8, BitRate{400e9}}));
       }},
      {"hosts", {seed("hosts")}, [](Input, File file) { read_hosts(option("hostfile", file)); }},
      {"archive", {good_archive()}, unpack}};
}

}  // namespace fabscope::fuzz
