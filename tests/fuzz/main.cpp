// usage: fabscope-fuzz TARGET [OPTION OF LIBFUZZER...]
// The parser must accept or refuse each input, without a crash or another exception.
#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "launch/process/scratch_folder.h"
#include "tests/fuzz/targets.h"
#include "workloads/input/input_error.h"

// NOLINTBEGIN(*-identifier*, *-c-arrays): libFuzzer and the linker choose these names.
extern "C" int LLVMFuzzerRunDriver(int* argc, char*** argv,
                                   int (*test)(const std::uint8_t* data, std::size_t size));

// GCC reports each basic block by a call that libFuzzer no longer takes.
[[gnu::section("__libfuzzer_extra_counters")]] std::uint8_t block_counts[1 << 16];
extern "C" [[gnu::no_sanitize("address", "undefined")]] void __wrap___sanitizer_cov_trace_pc() {
  ++block_counts[reinterpret_cast<std::uintptr_t>(__builtin_return_address(0)) %
                 sizeof block_counts];
}
// NOLINTEND(*-identifier*, *-c-arrays)

namespace {

using namespace fabscope;

fuzz::Target target;

const std::filesystem::path& scratch() {
  static const ScratchFolder folder;
  return folder.path();
}

void parse(const std::string& input) {
  std::ofstream{scratch() / "input"} << input;
  target.parse(input, scratch() / "input");
}

int test(const std::uint8_t* data, std::size_t size) try {
  parse({data, data + size});
  return 0;
} catch (const InputError& error) {
  if (std::string_view{error.what()}.size() > 2000) throw;  // It would fill the screen.
  return 0;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(*-exception-escape): libFuzzer reports the abort.
  const std::vector<fuzz::Target> all = fuzz::all_targets();
  const auto chosen = std::ranges::find(all, argc > 1 ? argv[1] : "", &fuzz::Target::name);
  if (chosen == all.end()) {
    fmt::print(stderr, "usage: fabscope-fuzz TARGET [-runs=N] [-seed=N]. The targets:\n");
    for (const fuzz::Target& each : all) fmt::print(stderr, "  {}\n", each.name);
    return 2;
  }
  target = *chosen;
  std::string corpus = scratch() / "corpus";
  std::filesystem::create_directory(corpus);
  for (int number = 0; const std::string& seed : target.seeds) {
    parse(seed);
    std::ofstream{fmt::format("{}/{}", corpus, number++)} << seed;
  }
  std::string words = "-dict=" FABSCOPE_SOURCE_DIR "/tests/fuzz/seeds/numbers.dict";
  std::string limit = target.may_ask_much ? "-rss_limit_mb=0" : "-malloc_limit_mb=128";
  std::vector<char*> arguments{argv[0], words.data(), limit.data(), corpus.data()};
  arguments.insert(arguments.end(), argv + 2, argv + argc);
  argc = static_cast<int>(arguments.size());
  argv = arguments.data();
  return LLVMFuzzerRunDriver(&argc, &argv, test);
}
