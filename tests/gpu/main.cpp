// The tests for a machine with a GPU. `tests/run --gpu` builds and starts them.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <charconv>
#include <iostream>

#include "tests/gpu/machine.h"
#include "tests/support/process.h"

namespace fabscope::gpu_test {
namespace {

constexpr const char* usage = R"(usage: fabscope-gpu-tests [OPTION...] [--gtest_filter=PATTERN]
  --np N                 ranks, which share the GPUs in turn: 2, 4, 6 and so on to 16 (4)
  --transport tcp|verbs  over loopback, or through this machine's RDMA NICs (tcp)
  --on-double            on the CUDA test double, with small sizes and no figure of speed
)";

bool parse(const Command& words, Machine& chosen) {
  for (auto next = words.begin(); next != words.end();) {
    const std::string& option = *next++;
    if (option == "--on-double") {
      chosen.on_double = true;
      continue;
    }
    if (next == words.end()) return false;
    const std::string& value = *next++;
    if (option == "--transport" && (value == "tcp" || value == "verbs")) {
      chosen.transport = value;
      continue;
    }
    const char* end = value.data() + value.size();
    const auto parsed = std::from_chars(value.data(), end, chosen.ranks);
    if (option != "--np" || parsed.ec != std::errc{} || parsed.ptr != end) return false;
  }
  return chosen.ranks >= 2 && chosen.ranks <= 16 && chosen.ranks % 2 == 0;
}

/// Prints the number of GPUs. For none it gives the reason, and it throws if the driver is broken.
void print_gpus() {
  void* driver = ::dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver) {
    std::cout << "0\n";
    std::cerr << "there is no NVIDIA driver (libcuda.so.1)";
    return;
  }
  constexpr int stub_library = 34, no_device = 100;
  int count = 0;
  int error = reinterpret_cast<int (*)(unsigned)>(::dlsym(driver, "cuInit"))(0);
  if (!error) error = reinterpret_cast<int (*)(int*)>(::dlsym(driver, "cuDeviceGetCount"))(&count);
  if (error && error != stub_library && error != no_device) {
    throw std::runtime_error{"the NVIDIA driver fails with CUDA error " + std::to_string(error) +
                             ". See what nvidia-smi says."};
  }
  std::cout << count << '\n';
  if (count == 0) std::cerr << "the NVIDIA driver shows no GPU";
}

int skip(const std::string& why) {
  std::cout << "The GPU tests are skipped: " << why << ".\n";
  return 0;
}

int run(int count, char** arguments) {
  if (count == 2 && std::string_view{arguments[1]} == "--help") {
    std::cout << usage;
    return 0;
  }
  ::testing::InitGoogleTest(&count, arguments);
  if (!parse({arguments + 1, arguments + count}, machine())) {
    std::cerr << usage;
    return 2;
  }
  if (machine().on_double) {
    if (const auto why = without_double()) return skip(*why);
    std::cout << "On the CUDA test double, which says nothing of a GPU or of speed.\n";
    return RUN_ALL_TESTS();
  }
  // In a child, so that this process holds no GPU.
  const testing::Finished probe = testing::Process{print_gpus}.wait();
  if (probe.status != 0) throw std::runtime_error{probe.err};
  machine().gpus = std::stoi(probe.out);
  if (machine().gpus == 0) return skip(probe.err);
  std::cout << machine().ranks << " ranks, GPUs: " << machine().gpus
            << ", transport: " << machine().transport << '\n';
  return RUN_ALL_TESTS();
}

}  // namespace
}  // namespace fabscope::gpu_test

int main(int count, char** arguments) {
  try {
    return fabscope::gpu_test::run(count, arguments);
  } catch (const std::exception& error) {
    std::cerr << "fabscope-gpu-tests: " << error.what() << '\n';
    return 1;
  }
}
