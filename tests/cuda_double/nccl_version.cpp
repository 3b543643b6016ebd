// Prints the version of the NCCL library at a path, so that a test need not load it to find out.
#include <dlfcn.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: nccl-version LIBRARY\n", stderr);
    return 2;
  }
  void* library = ::dlopen(argv[1], RTLD_NOW);
  void* get = library ? ::dlsym(library, "ncclGetVersion") : nullptr;
  if (!get) {
    std::fprintf(stderr, "%s\n", ::dlerror());
    return 1;
  }
  int version = 0;
  const int result = reinterpret_cast<int (*)(int*)>(get)(&version);
  std::printf("%d\n", version);
  return result;
}
