/* Shows each module that may hold the armed fault to the plugin, which can answer with a gated copy to load. */
#include "recorder.h"

enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, PTX_INPUT = 1, FAT_BINARY_INPUT = 2 };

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

/* The driver's linker compiles PTX as a load would. It needs a context, which a library's load doesn't. Among several
 * GPUs there is no telling which the program will use, and a context on another would take memory from someone else.
 */
static char *ask_about_compiled(Bytes image, size_t *size) {
  Word own = current_context(), context = own, linker;
  Bytes cubin;
  char *answer = NULL;
  int devices = 0;
  if (!own && (DRIVER(cuDeviceGetCount, &devices) || devices != 1)) return NULL;
  if (!own && (DRIVER(cuDevicePrimaryCtxRetain, &context, 0) || DRIVER(cuCtxSetCurrent, context))) return NULL;
  if (!DRIVER(cuLinkCreate_v2, 0, NULL, NULL, &linker)) {
    int kind = is_fat_binary(image.data) ? FAT_BINARY_INPUT : PTX_INPUT;
    if (!DRIVER(cuLinkAddData_v2, linker, kind, image.data, image.size, NULL, 0, NULL, NULL) &&
        !DRIVER(cuLinkComplete, linker, &cubin.data, &cubin.size))
      answer = ask_about(cubin, size);
    DRIVER(cuLinkDestroy, linker);
  }
  if (!own) DRIVER(cuCtxSetCurrent, 0), DRIVER(cuDevicePrimaryCtxRelease_v2, 0);
  return answer;
}

static char *consult_plugin(const Call *call, size_t *size) {
  const Plan *plan = current_plan();
  if (!plan || !call->arguments[1]) return NULL;
  Bytes image = image_given_to(call);
  char *answer = image.data && may_hold_fault(plan, image) ? ask_about(image, size) : NULL;
  char *compiled = answer && answer[sizeof(Word)] == COMPILE_FIRST ? ask_about_compiled(image, size) : NULL;
  if (compiled) free(answer), answer = compiled;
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
  } else if (is_wrapper(given) && is_fat_binary(copy)) {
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
