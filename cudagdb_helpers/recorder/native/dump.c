/* The driver may return a kernel's error while it is still writing the dump. A program that then exits cuts the dump
 * short, so it is held until the driver, having finished, aborts it. */
#include "recorder.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TICK_MICROSECONDS = 10000, TICKS_TO_APPEAR = 100, TICKS_TO_GROW = 3000 };
static bool none_appeared, has_stalled; /* so that no later call waits again */

static off_t dump_size(void) {
  char path[PATH_MAX];
  struct stat file;
  snprintf(path, sizeof path, "%s.%d", settings.dump_stem, getpid());
  return stat(path, &file) ? -1 : file.st_size;
}

void await_dump(void) {
  if (!settings.dump_stem) return;
  off_t size = dump_size();
  if (size < 0 ? LOAD(none_appeared) : LOAD(has_stalled)) return;
  for (int idle = 0; idle < (size < 0 ? TICKS_TO_APPEAR : TICKS_TO_GROW); idle++) {
    usleep(TICK_MICROSECONDS);
    off_t before = size;
    if ((size = dump_size()) != before) idle = 0;
  }
  STORE(*(size < 0 ? &none_appeared : &has_stalled), true);
}

__attribute__((destructor)) static void await_begun_dump(void) {
  if (settings.dump_stem && dump_size() >= 0) await_dump();
}
