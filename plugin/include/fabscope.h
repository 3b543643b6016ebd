/* Phase marks, for C99 and C++ with GCC or Clang. They do nothing unless the process is recorded.
 *
 * A program need not link libnccl-net-fabscope.so. Its first mark looks for the library, once:
 * among those already loaded and then, only if FABSCOPE_OUT is set, on the library path. If it is
 * not found, each mark costs one branch. Before glibc 2.34 the search needs -ldl, as CUDA does.
 *
 * Define FABSCOPE_LINKED before including this to get the library's own functions instead. */
#ifndef FABSCOPE_H
#define FABSCOPE_H

#ifndef FABSCOPE_LINKED
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Starts a phase for the whole process. Operations enqueued from now on belong to it, however
 * late their transfers run. Phases nest; `iteration` is stored as given. */
void fabscope_phase_begin(const char* name, long long iteration);

/* Ends the innermost phase. */
void fabscope_phase_end(void);

#ifndef FABSCOPE_LINKED
/* The rest is private. */

/* Each is null unless something else brings it into the program. */
static __typeof__(fabscope_phase_begin) fabscope_weak_begin
    __attribute__((weakref("fabscope_phase_begin")));
static __typeof__(fabscope_phase_end) fabscope_weak_end
    __attribute__((weakref("fabscope_phase_end")));
static void* fabscope_weak_dlopen(const char*, int) __attribute__((weakref("dlopen")));
static void* fabscope_weak_dlsym(void*, const char*) __attribute__((weakref("dlsym")));
static char* fabscope_weak_dlerror(void) __attribute__((weakref("dlerror")));

enum { fabscope_not_sought, fabscope_absent, fabscope_present };

struct FabscopeMarks {
  int state;
  __typeof__(&fabscope_phase_begin) begin;
  __typeof__(&fabscope_phase_end) end;
};

/* One for all the files of a program or library, so that a begin and its end find the same. */
extern struct FabscopeMarks fabscope_marks __attribute__((visibility("hidden")));
struct FabscopeMarks fabscope_marks __attribute__((weak)); /* NOLINT(misc-definitions-in-headers) */

static inline void fabscope_load(struct FabscopeMarks* found) {
  const char* const file = "libnccl-net-fabscope.so";
  const char* const folder = getenv("FABSCOPE_OUT");
  const int caller_errno = errno;
  void* const library =
      fabscope_weak_dlopen(file, folder && *folder ? RTLD_NOW : RTLD_NOW | RTLD_NOLOAD);
  if (library) {
    void* const begin = fabscope_weak_dlsym(library, "fabscope_phase_begin");
    void* const end = fabscope_weak_dlsym(library, "fabscope_phase_end");
    memcpy(&found->begin, &begin, sizeof begin); /* ISO C has no cast for this. */
    memcpy(&found->end, &end, sizeof end);
  }
  fabscope_weak_dlerror(); /* The program must not take our failure for its own. */
  errno = caller_errno;
}

/* Threads may search at once. The first to finish decides for all. */
static __attribute__((noinline, cold, unused)) int fabscope_seek(void) {
  struct FabscopeMarks found = {fabscope_absent, fabscope_weak_begin, fabscope_weak_end};
  int decided = fabscope_not_sought;
  if (!found.begin && fabscope_weak_dlopen && fabscope_weak_dlsym && fabscope_weak_dlerror) {
    fabscope_load(&found);
  }
  if (found.begin && found.end) {
    __atomic_store_n(&fabscope_marks.begin, found.begin, __ATOMIC_RELAXED);
    __atomic_store_n(&fabscope_marks.end, found.end, __ATOMIC_RELAXED);
    found.state = fabscope_present;
  }
  return __atomic_compare_exchange_n(&fabscope_marks.state, &decided, found.state, 0,
                                     __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)
             ? found.state
             : decided;
}

static inline int fabscope_is_present(void) {
  const int state = __atomic_load_n(&fabscope_marks.state, __ATOMIC_ACQUIRE);
  if (__builtin_expect(state == fabscope_absent, 1)) return 0;
  return state == fabscope_present || fabscope_seek() == fabscope_present;
}

static inline void fabscope_begin_if_present(const char* name, long long iteration) {
  if (fabscope_is_present()) {
    __atomic_load_n(&fabscope_marks.begin, __ATOMIC_RELAXED)(name, iteration);
  }
}

static inline void fabscope_end_if_present(void) {
  if (fabscope_is_present()) __atomic_load_n(&fabscope_marks.end, __ATOMIC_RELAXED)();
}

#define fabscope_phase_begin fabscope_begin_if_present
#define fabscope_phase_end fabscope_end_if_present
#endif

#ifdef __cplusplus
}
#endif

#endif
