// Preloaded, this holds up the process that is the first to begin removing a spool, as a busy
// machine may. It claims that place by making the folder that FIRST_REMOVAL names.
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int remove(const char* path) noexcept {
  static const auto real = reinterpret_cast<int (*)(const char*)>(::dlsym(RTLD_NEXT, "remove"));
  const int result = real(path);
  const char* claim = std::getenv("FIRST_REMOVAL");
  if (claim && std::string_view{path}.ends_with("/events") && ::mkdir(claim, 0700) == 0)
    ::usleep(500'000);
  return result;
}
