/* Shows each module that may hold the armed fault to the plugin, which can answer with a gated copy to load. */
#include "recorder.h"

enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

static bool has_name_pattern(const Plan *plan, Bytes image) {
  const uint8_t *end = plan->name_patterns + sizeof plan->name_patterns;
  for (const uint8_t *pattern = plan->name_patterns; *pattern && pattern + *pattern + 1 < end; pattern += *pattern + 1)
    if (memmem(image.data, image.size, pattern + 1, *pattern)) return true;
  return false;
}

/* A fat binary may be compressed, but the library that it lies in names its kernels. */
static bool may_hold_fault(const Plan *plan, Bytes image) {
  if (!is_fat_binary(image.data)) return has_name_pattern(plan, image);
  Word base;
  const char *library = library_at((Word)image.data, &base);
  if (!library) return true;
  char *answer = ask_plugin(ABOUT_LIBRARY, (Bytes){library, strlen(library)}, (Bytes){0}, &(size_t){0});
  bool may = answer;
  free(answer);
  return may;
}

/* Returns the plugin's answer: the length of the names, the names for watch_module, then any gated copy. */
static char *ask_about(Bytes image, size_t *size) {
  uint32_t architectures[ASKED_DEVICES] = {0};
  int count = 0, major = 0, minor = 0;
  DRIVER(cuDeviceGetCount, &count);
  for (int device = 0; device < count && device < ASKED_DEVICES; device++) {
    DRIVER(cuDeviceGetAttribute, &major, CAPABILITY_MAJOR, device);
    DRIVER(cuDeviceGetAttribute, &minor, CAPABILITY_MINOR, device);
    architectures[device] = 10 * major + minor;
  }
  return ask_plugin(ABOUT_MODULE, BYTES_OF(architectures), image, size);
}

static char *consult_plugin(const Call *call, size_t *size) {
  const Plan *plan = current_plan();
  if (!plan || !call->arguments[1]) return NULL;
  Bytes image = image_given_to(call);
  char *answer = image.data && may_hold_fault(plan, image) ? ask_about(image, size) : NULL;
  if (call->variant & FROM_FILE) free((void *)image.data);
  return answer;
}

/* The driver may go on reading what it is given, so the copy is never freed. */
static Status load_copy(Call call, const char *copy) {
  static void *load_library, *load_module;
  const char *given = (const char *)call.arguments[1];
  call.arguments[1] = (Word)copy;
  if (call.variant & FROM_FILE) {
    call.function = call.variant & AS_LIBRARY ? driver_function(&load_library, "cuLibraryLoadData")
                                              : driver_function(&load_module, "cuModuleLoadData");
  } else if (is_wrapper(given)) {
    Wrapper *wrapper = malloc(sizeof *wrapper);
    if (!wrapper) return OUT_OF_MEMORY;
    *wrapper = *(const Wrapper *)given, wrapper->image = copy;
    call.arguments[1] = (Word)wrapper;
  }
  return forward(&call);
}

static Status load_watched(Call *call, const char *answer, size_t size) {
  const char *names = answer + sizeof(Word), *copy = names + *(const Word *)answer;
  bool has_copy = copy < answer + size, gated = has_copy && !load_copy(*call, copy);
  Status status = gated ? SUCCESS : forward(call);
  if (status) return status;
  if (has_copy && !gated) notify_plugin(MODULE_REJECTED);
  watch_module(*(Word *)call->arguments[0], call->variant & AS_LIBRARY, gated, names);
  return status;
}

Status on_load_module(Call *call) {
  size_t size;
  char *answer = consult_plugin(call, &size);
  Status status = answer ? load_watched(call, answer, size) : forward(call);
  if (!status) keep_image(call), record_other(LOAD_MODULE, 0, *(Word *)call->arguments[0], call->variant);
  return status;
}

Status on_unload_module(Call *call) {
  unwatch(call->arguments[0]);
  Status status = forward(call);
  LOCKED(forget_functions());
  if (!status) LOCKED(drop_image(call->arguments[0])), record_other(UNLOAD_MODULE, 0, call->arguments[0], 0);
  return status;
}

bool find_global(Word module, const char *name, bool is_library, Word *address, size_t *size) {
  return !(is_library ? DRIVER(cuLibraryGetGlobal, address, size, module, name)
                      : DRIVER(cuModuleGetGlobal_v2, address, size, module, name));
}
