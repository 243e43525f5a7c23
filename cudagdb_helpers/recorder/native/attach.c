/* Lets cuda-gdb attach to the process, and keeps the program from noticing.
 *
 * The kernel restarts most system calls after a debugger's stop, but these few return EINTR. cuda-gdb stops and resumes
 * a CUDA process many times as it attaches, so they are called again here.
 */
#include "recorder.h"

#include <sys/prctl.h>

enum { DETACH_SECONDS = 10 };

/* Where only ancestors may attach, this admits whatever started the job, and the cuda-gdb that it runs. */
void allow_attach(void) {
  if (settings.watcher) prctl(PR_SET_PTRACER, settings.watcher, 0, 0, 0);
}

size_t read_start(const char *path, char *bytes, size_t size) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t count = file < 0 ? 0 : read(file, bytes, size);
  if (file >= 0) close(file);
  return count > 0 ? count : 0;
}

int tracer(void) {
  static const char FIELD[] = "TracerPid:";
  char status[1024];
  status[read_start("/proc/self/status", status, sizeof status - 1)] = 0;
  const char *field = strstr(status, FIELD);
  return field ? atoi(field + strlen(FIELD)) : -1;
}

static bool is_traced_by_cuda_gdb(void) {
  char path[32], name[16];
  snprintf(path, sizeof path, "/proc/%d/comm", tracer());
  name[read_start(path, name, sizeof name - 1)] = 0;
  return strstr(name, "cuda-gdb");
}

/* cuda-gdb has gone by the time that its last stop is felt, so one more interruption is put down to it.
   The plugin's own runs have it on them from start to end, and must get their signals' interruptions. */
static bool was_interrupted_by_attach(void) {
  static __thread Word last_seen;
  if (errno != EINTR || !settings.watcher || settings.plugin_folder) return false;
  bool is_traced = is_traced_by_cuda_gdb(), has_just_gone = now() - last_seen < DETACH_SECONDS * 1000000000ul;
  last_seen = is_traced ? now() : 0, errno = EINTR;
  return is_traced || has_just_gone;
}

#define RESTARTED(name)                                                       \
  EXPORT int name##_here(Word, Word, Word, Word, Word) __asm__(#name);        \
  int name##_here(Word a, Word b, Word c, Word d, Word e) {                   \
    static int (*next)(Word, Word, Word, Word, Word);                         \
    if (!LOAD(next)) STORE(next, (typeof(next))real_dlsym(RTLD_NEXT, #name)); \
    int result;                                                               \
    do result = LOAD(next)(a, b, c, d, e);                                    \
    while (result < 0 && was_interrupted_by_attach());                        \
    return result;                                                            \
  }
RESTARTED(epoll_wait)
RESTARTED(epoll_pwait)
RESTARTED(semop)
RESTARTED(semtimedop)
RESTARTED(sigtimedwait)
RESTARTED(sigwaitinfo)
