/* Runs the scan's kernel, and reads its results from a log in host memory. Nothing here waits for the GPU.
 *
 * Results are logged as they are finished, so a launch's come before those of any work that has to follow it. A scan
 * that is captured into a graph reports again at each replay.
 */
#include "recorder.h"

#include <sys/mman.h>

enum { MAX_SCANNERS = 16, MAX_BLOCKS = 1056, POLL_MICROSECONDS = 20000, PORTABLE_AND_MAPPED = 3 };

typedef struct {
  Word context, function, log_on_device;
  Log *log;
  uint32_t rows_read, accumulator;
} Scanner;

static pthread_mutex_t setting_up = PTHREAD_MUTEX_INITIALIZER;
static Scanner scanners[MAX_SCANNERS];
static bool has_reader;

static bool is_whole(Row *row, uint32_t stamp) {
  bool has_all = LOAD(row->tag.stamp) == stamp;
  for (int n = 0; n < ODDITIES; n++) has_all &= LOAD(row->found[n].stamp) == stamp;
  return has_all;
}

static void read_log(Scanner *scanner) {
  while (scanner->function) {
    Row *row = &scanner->log->rows[scanner->rows_read % LOG_ROWS];
    if ((int32_t)(LOAD(row->tag.stamp) - scanner->rows_read) > 1) scanner->function = 0, count_scan(false);
    if (!is_whole(row, scanner->rows_read + 1)) return;
    scanner->rows_read++, take_result(row);
  }
}

void read_scans(void) {
  if (!LOAD(has_reader)) return;
  HOLD_LOCK;
  for (Scanner *scanner = scanners; scanner < scanners + MAX_SCANNERS; scanner++) read_log(scanner);
}

static void *keep_reading(void *unused) {
  for (;; usleep(POLL_MICROSECONDS)) read_scans();
  return unused;
}

static Scanner set_up(Word context) {
  size_t size = sizeof(Log);
  Scanner scanner = {context, .log = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
  Word module;
  pthread_t thread;
  if (!has_reader && start_thread(&thread, keep_reading, NULL)) pthread_detach(thread), STORE(has_reader, true);
  if (!has_reader || scanner.log == MAP_FAILED) return scanner;
  int mode = relax_capture();
  if (!DRIVER(cuMemHostRegister_v2, scanner.log, size, PORTABLE_AND_MAPPED) &&
      !DRIVER(cuMemHostGetDevicePointer_v2, &scanner.log_on_device, scanner.log, 0) &&
      !DRIVER(cuModuleLoad, &module, settings.scan_code))
    DRIVER(cuModuleGetFunction, &scanner.function, module, "cudafault_scan");
  restore_capture(mode);
  return scanner;
}

static Scanner *find_scanner(Word context) {
  for (Scanner *scanner = scanners; scanner < scanners + MAX_SCANNERS; scanner++)
    if (LOAD(scanner->context) == context) return scanner;
  return NULL;
}

/* Loading a module may wait for running kernels, so this is first called as the context gets its first memory. */
bool can_scan(Word context) {
  if (!settings.scan_code || !context) return false;
  if (!find_scanner(context)) {
    pthread_mutex_lock(&setting_up);
    Scanner *vacant = find_scanner(context) ? NULL : find_scanner(0), made = vacant ? set_up(context) : (Scanner){0};
    if (vacant) LOCKED(*vacant = made);
    pthread_mutex_unlock(&setting_up);
  }
  HOLD_LOCK;
  return find_scanner(context) && find_scanner(context)->function;
}

bool is_scan_kernel(Word function) {
  HOLD_LOCK;
  for (const Scanner *scanner = scanners; scanner < scanners + MAX_SCANNERS; scanner++)
    if (function && scanner->function == function) return true;
  return false;
}

bool launch_scan(const Event *event, Batch *batch, unsigned count) {
  uint32_t blocks = 1;
  for (unsigned n = 0; n < count; n++)
    if (batch->extents[n].size / BYTES_PER_BLOCK >= blocks) blocks = batch->extents[n].size / BYTES_PER_BLOCK + 1;
  uint32_t most = count > 8 ? MAX_BLOCKS / 8 : MAX_BLOCKS;
  lock();
  Scanner *scanner = find_scanner(event->context);
  Word function = scanner ? scanner->function : 0;
  if (function) batch->log = scanner->log_on_device, batch->accumulator = scanner->accumulator;
  if (function) scanner->accumulator += count;
  unlock();
  return function && !DRIVER(cuLaunchKernel, function, blocks < most ? blocks : most, count, 1, SCAN_THREADS, 1, 1, 0,
                             event->stream, (void *[]){batch}, NULL);
}

/* A graph outlives its capture, and may have been given a pointer that its kernel never uses. */
uint32_t watch_for_free(Word start, Word size) {
  static uint32_t watches;
  Allocation *whole = allocation_at(start);
  if (!whole || start + size > whole->start + whole->size) return 0;
  if (!whole->watch && watches + 1 < WATCHES) whole->watch = ++watches;
  return whole->watch;
}

void note_freed(uint32_t watch) {
  for (Scanner *scanner = scanners; watch && scanner < scanners + MAX_SCANNERS; scanner++)
    if (scanner->function) STORE(scanner->log->is_freed[watch], true);
}

void drop_scanner(Word context) {
  read_scans();
  HOLD_LOCK;
  Scanner *scanner = find_scanner(context);
  if (scanner && scanner->log != MAP_FAILED) munmap(scanner->log, sizeof(Log));
  if (scanner) *scanner = (Scanner){0};
}

void forget_scanners(void) {
  memset(scanners, 0, sizeof scanners), has_reader = false, setting_up = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}
