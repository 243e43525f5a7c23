/* Reads the plugin's plan from a shared file, and asks it questions on a socket. recorder/link.py is the other end. */
#include "recorder.h"

#include <sys/mman.h>

static const Plan *plan;

static int open_folder(void) { return settings.plugin_folder ? open(settings.plugin_folder, O_PATH | O_CLOEXEC) : -1; }

static void report_wrong_version(void) {
  uint32_t own = PLAN_VERSION;
  complain("the recorder ignores the plugin's plan, which is of another version", "reinstall cudagdb-helpers");
  free(ask_plugin(WRONG_VERSION, BYTES_OF(own), (Bytes){0}, &(size_t){0}));
}

/* A plan of another version is never mapped, so the program runs as if no fault were armed. */
static void map_plan(void) {
  int folder = open_folder(), file = folder < 0 ? -1 : openat(folder, "plan", O_RDONLY | O_CLOEXEC);
  uint32_t version;
  if (file >= 0 && pread(file, &version, sizeof version, 0) == sizeof version) {
    void *mapped = version == PLAN_VERSION ? mmap(NULL, sizeof *plan, PROT_READ, MAP_SHARED, file, 0) : MAP_FAILED;
    if (mapped != MAP_FAILED) plan = mapped;
    if (version != PLAN_VERSION) report_wrong_version();
  }
  if (file >= 0) close(file);
  if (folder >= 0) close(folder);
}

const Plan *current_plan(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, map_plan);
  return plan && plan->armed ? plan : NULL;
}

char *ask_plugin(Question question, Bytes head, Bytes body, size_t *size) {
  return read_answer(open_question(settings.plugin_folder, 0, question, head, body), size);
}

void notify_plugin(Question question) { free(ask_plugin(question, (Bytes){0}, (Bytes){0}, &(size_t){0})); }
