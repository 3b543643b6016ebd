// usage: fabscope-fuzz RUNS [SEED [TARGET...]]
// Gives each parser RUNS changed inputs. It must accept or refuse each one, without a crash,
// another exception, or a huge allocation. Inputs that reach new code are changed further, if the
// parsers were compiled to report that.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>
#include <typeinfo>
#include <utility>

#include "launch/process/scratch_folder.h"
#include "tests/fuzz/mutator.h"
#include "tests/fuzz/targets.h"
#include "workloads/core/units.h"
#include "workloads/input/input_error.h"

namespace {

constexpr std::size_t max_allocation = 128 << 20;
bool has_overreached = false;

constexpr std::size_t places = 1 << 20;
std::array<bool, places> reached;
std::size_t reached_count = 0;

}  // namespace

// NOLINTNEXTLINE(*-identifier*): GCC calls it by this name in each basic block.
extern "C" __attribute__((no_sanitize("address", "undefined"))) void __sanitizer_cov_trace_pc() {
  bool* place = reinterpret_cast<bool*>(&reached) +
                reinterpret_cast<std::uintptr_t>(__builtin_return_address(0)) / 4 % places;
  reached_count += !*place;
  *place = true;
}

void* operator new(std::size_t size) {
  has_overreached |= size > max_allocation;
  if (void* memory = size > max_allocation ? nullptr : std::malloc(size)) return memory;
  throw std::bad_alloc{};
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace fabscope::fuzz {
namespace {

struct Result {
  bool is_accepted = false;
  std::string fault{};
};

Result try_input(const Target& target, const std::string& input,
                 const std::filesystem::path& file) {
  std::ofstream{file, std::ios::binary} << input;
  Result result;
  try {
    target.parse(input, file);
    result.is_accepted = true;
  } catch (const InputError& error) {
    if (std::string_view{error.what()}.size() > 2000) result.fault = "its refusal fills the screen";
  } catch (const std::exception& error) {
    result.fault = fmt::format("{}: {:.60}", typeid(error).name(), error.what());
  }
  if (std::exchange(has_overreached, false) && !target.may_ask_much)
    result.fault = "it asks for over 128 MiB at once";
  return result;
}

bool fuzz(const Target& target, std::int64_t runs, std::int64_t seed) {
  const ScratchFolder folder;
  const std::filesystem::path file = folder.path() / "input";
  // After a crash, the input that caused it stays there.
  fmt::print(stderr, "{} in {}: ", target.name, file.string());
  std::vector<std::string> inputs = target.seeds;
  for (const std::string& input : inputs) {
    if (try_input(target, input, file).is_accepted) continue;
    fmt::print(stderr, "FAULT: a seed is not accepted: {:.60}\n", input);
    return false;
  }
  Random random{seed};
  std::set<std::string> faults;
  std::int64_t accepted = 0;
  Seconds slowest{0};
  for (std::int64_t run = 0; run < runs; ++run) {
    const std::string input = mutate(inputs, random);
    const std::size_t reached_before = reached_count;
    const auto start = std::chrono::steady_clock::now();
    const Result result = try_input(target, input, file);
    slowest = std::max<Seconds>(slowest, std::chrono::steady_clock::now() - start);
    accepted += result.is_accepted;
    if (result.is_accepted && reached_count > reached_before &&
        input.size() < 2 * inputs[0].size() + 2000)
      inputs.push_back(input);
    if (result.fault.empty() || !faults.insert(result.fault).second) continue;
    const std::string kept = fmt::format("{}-{}-{}.fault", target.name, seed, run);
    std::ofstream{kept, std::ios::binary} << input;
    fmt::print(stderr, "\n  FAULT in {}: {}\n", kept, result.fault);
  }
  fmt::print(stderr, "accepted {} of {}; the slowest took {}\n", accepted, runs, to_text(slowest));
  return faults.empty();
}

}  // namespace
}  // namespace fabscope::fuzz

int main(int argc, char** argv) try {
  using namespace fabscope;
  const std::vector<std::string> words{argv + 1, argv + argc};
  const std::int64_t runs = parse_integer(words.empty() ? "" : words[0], 1, INT32_MAX);
  const std::int64_t seed = words.size() > 1 ? parse_integer(words[1], 0, INT32_MAX) : 1;
  int tried = 0, failed = 0;
  for (const fuzz::Target& target : fuzz::all_targets()) {
    if (words.size() > 2 && std::ranges::count(words, target.name) == 0) continue;
    ++tried;
    failed += !fuzz::fuzz(target, std::max<std::int64_t>(runs / target.cost, 1), seed);
  }
  if (tried < std::ssize(words) - 2) throw InputError{"a target is unknown, or named twice."};
  return failed == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\nusage: fabscope-fuzz RUNS [SEED [TARGET...]]\n", error.what());
  return 2;
}
