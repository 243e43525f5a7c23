/* Intercepts the program's calls to the driver, which it reaches by linking, by dlsym and by cuGetProcAddress. */
#include "recorder.h"

/* Sanitizers call dlsym before they are ready to check anything, and their checks would undo its tail call. */
#define BARE __attribute__((no_sanitize("address", "thread", "undefined")))
#define PARAMETERS \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l, Word m, Word n

typedef struct {
  const char *name;
  Handler *handler;
  int variant;
  bool per_thread;
  void *ours, *drivers, *next;
} Hook;

static __thread bool inside;
static void *driver;
static unsigned closed;

typedef void *Lookup(void *, const char *);
BARE static Lookup *system_dlsym(void) {
  static Lookup *function;
  if (!LOAD(function)) {
    Lookup *oldest = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    STORE(function, oldest ? oldest : (Lookup *)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17"));
  }
  return LOAD(function);
}

void *real_dlsym(void *handle, const char *name) {
  void *volatile function = system_dlsym()(handle, name); /* no tail call: RTLD_NEXT must count from this library */
  if (!function) dlerror();
  return function;
}

static char absent;

void *driver_function(void **cache, const char *name) {
  void *function = LOAD(*cache);
  if (function) return function == &absent ? NULL : function;
  if (!LOAD(driver)) STORE(driver, dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
  if (!LOAD(driver)) return dlerror(), NULL;
  function = real_dlsym(LOAD(driver), name);
  STORE(*cache, function ? function : (void *)&absent);
  return function;
}

Status forward(Call *call) {
  Word *a = call->arguments;
  Status (*function)(PARAMETERS) = call->function;
  return function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13]);
}

/* A library that is preloaded after this one still gets its turn. If it calls back, it gets the driver. */
static void *next_function(Hook *hook) {
  void *next = LOAD(hook->next);
  if (next) return next;
  void *drivers = driver_function(&hook->drivers, hook->name);
  next = real_dlsym(RTLD_NEXT, hook->name);
  STORE(hook->next, next = next ? next : drivers);
  return next;
}

static Status enter(Hook *hook, Call *call) {
  call->function = inside ? driver_function(&hook->drivers, hook->name) : next_function(hook);
  call->variant = hook->variant, call->per_thread = hook->per_thread;
  if (!call->function) return NOT_INITIALIZED;
  if (inside || !settings.journal_folder) return forward(call);
  int error = errno;
  inside = true;
  Status status = hook->handler(call);
  note_status(status, hook->name);
  inside = false, errno = error;
  return status;
}

enum {
#define HOOK(name, ...) name##_hook,
#include "hooks.def"
  HOOKS
};
static Hook hooks[HOOKS];

/* The table holds a local name for each hook, since the exported one may resolve to another library's. */
#define HOOK(name, ...)                                                                                \
  static Status name##_here(PARAMETERS) {                                                              \
    return enter(&hooks[name##_hook], &(Call){.arguments = {a, b, c, d, e, f, g, h, i, j, k, l, m, n}, \
                                              .caller = __builtin_return_address(0)});                 \
  }                                                                                                    \
  EXPORT Status name(PARAMETERS) __attribute__((alias(#name "_here")));
#include "hooks.def"

static Hook hooks[HOOKS] = {
#define HOOK(name, handler, variant, per_thread) {#name, handler, variant, per_thread, name##_here, NULL, NULL},
#include "hooks.def"
};

/* Matching on the address, not the name, leaves the choice among a function's versions to the driver. */
Status on_get_address(Call *call) {
  const char *name = (const char *)call->arguments[0];
  void **function = (void **)call->arguments[1];
  Status status = forward(call);
  for (Hook *hook = hooks; !status && *function && hook < hooks + HOOKS; hook++) {
    bool is_version = !strncmp(hook->name, name, strlen(name));
    if (is_version && *function == driver_function(&hook->drivers, hook->name)) return *function = hook->ours, status;
  }
  return status;
}

static Hook *hook_named(const char *name) {
  for (Hook *hook = hooks; hook < hooks + HOOKS; hook++)
    if (!strcmp(hook->name, name)) return hook;
  return NULL;
}

__attribute__((noinline)) static void *find_hooked(void *handle, Hook *hook) {
  void *drivers = driver_function(&hook->drivers, hook->name), *function = real_dlsym(handle, hook->name);
  if (function == hook->ours && !drivers) return system_dlsym()(RTLD_NEXT, "no CUDA driver has this function");
  if (!function) return system_dlsym()(handle, hook->name); /* again, for dlerror to tell */
  return function == drivers && !inside ? hook->ours : function;
}

BARE EXPORT void *dlsym(void *handle, const char *name) {
  Hook *hook = handle != RTLD_NEXT && name[0] == 'c' && name[1] == 'u' ? hook_named(name) : NULL;
  if (hook) return find_hooked(handle, hook);
  return system_dlsym()(handle, name); /* a tail call, since the answer depends on who asks */
}

/* Another library may come to lie where this one did, so what is known by address goes stale. */
EXPORT int dlclose(void *handle) {
  int (*next)(void *) = real_dlsym(RTLD_NEXT, "dlclose");
  int result = next(handle);
  __atomic_add_fetch(&closed, 1, __ATOMIC_RELEASE);
  return result;
}

unsigned libraries_closed(void) { return LOAD(closed); }
