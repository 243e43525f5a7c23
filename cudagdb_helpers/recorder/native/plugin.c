/* Reads the plugin's plan from a shared file, and asks it questions on a socket. recorder/link.py is the other end. */
#include "recorder.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

static const Plan *plan;

static int open_folder(void) { return settings.plugin_folder ? open(settings.plugin_folder, O_PATH | O_CLOEXEC) : -1; }

static void report_wrong_version(void) {
  uint32_t own = PLAN_VERSION;
  complain("the recorder ignores the plugin's plan, which is of another version", "reinstall cudagdb-helpers");
  free(ask_plugin(WRONG_VERSION, &own, sizeof own, NULL, 0, &(size_t){0}));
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

/* The socket is named through its folder's descriptor, because its own path may be too long for an address. */
static int connect_to_plugin(void) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  int folder = open_folder(), connection = folder < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), failed;
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket", folder);
  do failed = connection >= 0 && connect(connection, (struct sockaddr *)&address, sizeof address);
  while (failed && errno == EINTR);
  if (failed) close(connection);
  if (folder >= 0) close(folder);
  return failed ? -1 : connection;
}

static bool transfer_all(int connection, const void *data, size_t size, bool sending) {
  for (char *at = (char *)data; size;) {
    ssize_t moved = sending ? send(connection, at, size, MSG_NOSIGNAL) : recv(connection, at, size, 0);
    if (moved > 0) at += moved, size -= moved;
    else if (!moved || errno != EINTR) return false;
  }
  return true;
}

/* Returns the answer, which the caller frees, or NULL if it is empty or the plugin has gone. */
char *ask_plugin(Question question, const void *head, size_t head_size, const void *body, size_t body_size,
                 size_t *size) {
  int connection = connect_to_plugin();
  if (connection < 0) return NULL;
  Word opening[] = {question, getpid(), head_size + body_size};
  bool asked = transfer_all(connection, opening, sizeof opening, true) &&
               transfer_all(connection, head, head_size, true) && transfer_all(connection, body, body_size, true);
  char *answer = asked && transfer_all(connection, size, sizeof *size, false) && *size ? malloc(*size) : NULL;
  if (answer && !transfer_all(connection, answer, *size, false)) free(answer), answer = NULL;
  close(connection);
  return answer;
}

void notify_plugin(Question question) { free(ask_plugin(question, NULL, 0, NULL, 0, &(size_t){0})); }
