/* Reads the process's settings, follows its rank and its forks, and fills in what every event says about its caller. */
#include "recorder.h"

#include <sys/syscall.h>
#include <time.h>

Settings settings;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t handing_over = PTHREAD_MUTEX_INITIALIZER;
static __thread uint32_t thread_id;

static const char *const RANK_VARIABLES[] = {"RANK",     "CUDAFAULT_RANK",      "OMPI_COMM_WORLD_RANK", "PMIX_RANK",
                                             "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID"};
static const char TEST_VARIABLE[] = "PYTEST_CURRENT_TEST";
static char ranks[COUNT(RANK_VARIABLES)][32], test_name[1024], recorded_settings[1024];
static Blob test;
static bool is_described, identity_changed;

void lock(void) { pthread_mutex_lock(&mutex); }
void unlock(void) { pthread_mutex_unlock(&mutex); }
void complain(const char *what, const char *why) { dprintf(STDERR_FILENO, "cudafault: %s (%s).\n", what, why); }

Word now(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1000000000ul + time.tv_nsec;
}

static void update_identity(Header *header) {
  for (size_t n = COUNT(ranks); n--;)
    if (*ranks[n]) header->rank = intern_text(ranks[n]);
  test = intern_text(test_name);
  identity_changed = false;
}

void describe_process(Header *header) {
  char command[4096];
  size_t size = read_start("/proc/self/cmdline", command, sizeof command);
  header->command = size ? intern(command, size) : 0;
  header->settings = intern_text(recorded_settings);
  update_identity(header);
  is_described = true;
}

/* The rank and the test are followed as they are set, since getenv isn't safe while another thread sets one. */
static void note_variable(const char *name, const char *value) {
  size_t n = 0;
  while (n < COUNT(ranks) && strcmp(name, RANK_VARIABLES[n])) n++;
  bool is_rank = n < COUNT(ranks);
  if (!is_rank && strcmp(name, TEST_VARIABLE)) return;
  HOLD_LOCK;
  snprintf(is_rank ? ranks[n] : test_name, is_rank ? sizeof *ranks : sizeof test_name, "%s", value ? value : "");
  identity_changed = true;
}

EXPORT int setenv(const char *name, const char *value, int overwrite) {
  int (*next)(const char *, const char *, int) = real_dlsym(RTLD_NEXT, "setenv");
  int result = next(name, value, overwrite);
  if (!result && overwrite) note_variable(name, value);
  return result;
}

EXPORT int unsetenv(const char *name) {
  int (*next)(const char *) = real_dlsym(RTLD_NEXT, "unsetenv");
  int result = next(name);
  if (!result) note_variable(name, NULL);
  return result;
}

uint32_t this_thread(void) { return thread_id ? thread_id : (thread_id = syscall(SYS_gettid)); }

Event event_here(Kind kind, Word stream) {
  Event event = {.kind = kind, .flags = stream_flags(stream), .thread = this_thread(), .time = now(), .stream = stream};
  event.context = current_context(), event.stack = current_stack();
  HOLD_LOCK;
  if (identity_changed && is_described && journal_header()) update_identity(journal_header());
  event.test = test;
  return event;
}

void record_other(Kind kind, Word stream, Word handle, Word value) {
  Event event = event_here(kind, stream);
  event.other = (Other){handle, value};
  LOCKED(append(&event, NULL, 0));
}

/* A program holds no lock that its other threads need across a call that can wait for the GPU. */
static bool can_wait(const char *call) {
  return strstr(call, "Launch") || strstr(call, "Synchronize") || strstr(call, "Memcpy");
}

/* These errors mean that a kernel has faulted. Every later call returns them too, so the first is kept. No thread is
   told until the launch has been handed over, since any of them may then end the process. */
void note_status(Status status, const char *call) {
  if (status != 700 && status != 710 && (status < 714 || status > 719) && status != 721) return;
  Word failed_at = now();
  if (can_wait(call) && journal_header() && !journal_header()->error) finish_inspections();
  pthread_mutex_lock(&handing_over);
  read_scans();
  lock();
  note_last_nan();
  Header *header = journal_header();
  bool is_first = header && !header->error;
  if (is_first) copy_marks(header), header->failed_at = failed_at, header->error = status;
  unlock();
  if (is_first) record_other(DEVICE_ERROR, 0, 0, status), hand_over_fault(failed_at);
  pthread_mutex_unlock(&handing_over);
}

static bool is_in_driver(void *code) {
  Word base;
  const char *library = library_at((Word)code, &base);
  return library && (strstr(library, "/libcuda.so") || strstr(library, "/libcudadebugger.so"));
}

/* The driver aborts once it has written a dump. The lock may be held, so this does without it. */
EXPORT void abort(void) {
  void (*next)(void) = real_dlsym(RTLD_NEXT, "abort");
  Header *header = open_header();
  if (header && !header->error) copy_marks(header);
  if (header && settings.scan_code && !pthread_mutex_trylock(&mutex)) unlock(), read_scans(), LOCKED(note_last_nan());
  if (header) header->ending = is_in_driver(__builtin_return_address(0)) ? ABORTED_BY_DRIVER : ABORTED;
  next();
  __builtin_trap();
}

__attribute__((destructor)) static void note_exit(void) {
  if (open_header()) open_header()->ending = EXITED;
}

/* AddressSanitizer refuses to start behind a preloaded library, in case that defines malloc. This one doesn't. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

/* A forked child starts a journal of its own, if it ever calls the driver. */
static void start_afresh(void) {
  forget_journal(), forget_stacks(), forget_python_stacks(), forget_allocations(), forget_tensors();
  forget_launches(), forget_graphs(), forget_gates(), forget_signals(), forget_sharing();
  forget_guards(), forget_waits(), forget_images(), forget_variables(), forget_hand_over();
  thread_id = test = 0, is_described = false, handing_over = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  forget_inspections(), forget_autograd(), forget_scanners(), forget_lineages(), forget_fills(), forget_contents();
  allow_attach();
  unlock();
}

static const char *copy_of(const char *variable) {
  const char *value = getenv(variable);
  return value && *value ? strdup(value) : NULL;
}

static size_t number_in(const char *variable) {
  const char *value = getenv(variable);
  return value ? strtoul(value, NULL, 10) : 0;
}

static void describe_settings(void) {
  size_t padding = settings.padding + settings.sanitizer_padding;
  char *at = recorded_settings;
  at += sprintf(at, "padding=%zu unpooled=%d guard=%d marks=%d quarantine=%d fills=%d", padding, settings.unpooled,
                settings.guard, settings.marks, settings.quarantine, settings.fills);
  for (size_t n = 0; n < COUNT(settings.unguarded_sizes) && settings.unguarded_sizes[n]; n++)
    at += sprintf(at, " spared%zu=%zu", n, settings.unguarded_sizes[n]);
}

__attribute__((constructor)) static void start(void) {
  settings = (Settings){
      .journal_folder = copy_of("CUDAFAULT_JOURNALS"),
      .plugin_folder = copy_of("CUDAFAULT_PLUGIN"),
      .keeper_folder = copy_of("CUDAFAULT_KEEPER"),
      .scan_code = copy_of("CUDAFAULT_SCAN"),
      .fills = number_in("CUDAFAULT_FILLS"),
      .scans_any_graph = number_in("CUDAFAULT_SCAN_ANY_GRAPH"),
      .offers_samples = number_in("CUDAFAULT_SAMPLES"),
      .wanted_launch = number_in("CUDAFAULT_WANTED_LAUNCH"),
      .mark_interval = number_in("CUDAFAULT_MARK_INTERVAL"),
      .padding = number_in("CUDAFAULT_PADDING"),
      .sanitizer_padding = number_in("CUDAFAULT_SANITIZER_PADDING"),
      .unpooled = number_in("CUDAFAULT_UNPOOLED"),
      .sanitized = number_in("CUDAFAULT_SANITIZED"),
      .guard = number_in("CUDAFAULT_GUARD"),
      .watcher = number_in("CUDAFAULT_WATCHER"),
      .marks = number_in("CUDAFAULT_MARKS"),
      .quarantine = number_in("CUDAFAULT_QUARANTINE"),
      .silent = number_in("CUDAFAULT_SILENT"),
  };
  char *unguarded_sizes = getenv("CUDAFAULT_SPARED");
  for (size_t n = 0; unguarded_sizes && n < COUNT(settings.unguarded_sizes); n++)
    settings.unguarded_sizes[n] = strtoul(unguarded_sizes, &unguarded_sizes, 10);
  describe_settings();
  for (size_t n = 0; n < COUNT(ranks); n++) note_variable(RANK_VARIABLES[n], getenv(RANK_VARIABLES[n]));
  note_variable(TEST_VARIABLE, getenv(TEST_VARIABLE));
  allow_attach(), read_kept_variables();
  pthread_atfork(lock, unlock, start_afresh);
}
