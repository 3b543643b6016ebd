/* The C API of libnccl-net-fabscope.so. Both calls do nothing unless the process is recorded. */
#ifndef FABSCOPE_H
#define FABSCOPE_H

#ifdef __cplusplus
extern "C" {
#endif

/* Starts a phase for the whole process. Operations enqueued from now on belong to it, however
 * late their transfers run. Phases nest; `iteration` is stored as given. */
void fabscope_phase_begin(const char* name, long long iteration);

/* Ends the innermost phase. */
void fabscope_phase_end(void);

#ifdef __cplusplus
}
#endif

#endif
