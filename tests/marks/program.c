/* Marks phases, and says whether the plugin is then in the process. It is C99 and C++.
 * usage: program nested|threads [LIBRARY], where the library is loaded first, as NCCL would. */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "plugin/include/fabscope.h"

void end_in_another_file(void);

static void nested(void) {
  void (*const begin)(const char*, long long) = fabscope_phase_begin;
  begin("step", 7);
  fabscope_phase_begin("backward", 1LL << 40);
  fabscope_phase_end();
  end_in_another_file();
}

static void* mark_often(void* unused) {
  for (int i = 0; i < 50; ++i) {
    fabscope_phase_begin("thread", i);
    fabscope_phase_end();
  }
  return unused;
}

static void threads(void) {
  pthread_t all[4];
  for (int i = 0; i < 4; ++i) pthread_create(&all[i], NULL, mark_often, NULL);
  for (int i = 0; i < 4; ++i) pthread_join(all[i], NULL);
}

int main(int count, char** arguments) {
  if (count < 2 || (count > 2 && !dlopen(arguments[2], RTLD_NOW | RTLD_LOCAL))) return 2;
  errno = EDOM;
  (strcmp(arguments[1], "threads") == 0 ? threads : nested)();
  const int left_a_trace = errno != EDOM || dlerror();
  if (dlopen("libnccl-net-fabscope.so", RTLD_NOW | RTLD_NOLOAD)) {
    puts("loaded");
  } else {
    puts(left_a_trace ? "absent, but errno or dlerror has changed" : "absent");
  }
  return 0;
}
