/* Shows each module that may hold the armed fault to the plugin, which can answer with a gated copy to load. */
#include "recorder.h"

#include <elf.h>
#include <sys/param.h>
#include <sys/stat.h>

enum { WRAPPER_MAGIC = 0x466243b1, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
#define FATBIN_MAGIC 0xba55ed50u

typedef struct {
  uint32_t magic, version;
  const char *image;
  void *more;
} Wrapper;

typedef struct {
  const char *bytes;
  size_t size;
} Image;

static uint32_t magic_of(const char *image) {
  uint32_t magic = 0;
  memcpy(&magic, image, strnlen(image, sizeof magic));
  return magic;
}

static size_t cubin_size(const char *image) {
  Elf64_Ehdr header;
  Elf64_Shdr section;
  memcpy(&header, image, sizeof header);
  size_t size =
      MAX(header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr), header.e_shoff + header.e_shnum * sizeof section);
  for (size_t n = 0; n < header.e_shnum; n++) {
    memcpy(&section, image + header.e_shoff + n * sizeof section, sizeof section);
    bool has_bytes = section.sh_type == SHT_PROGBITS || section.sh_type == SHT_STRTAB || section.sh_type == SHT_SYMTAB;
    if (has_bytes) size = MAX(size, section.sh_offset + section.sh_size);
  }
  return size;
}

static size_t image_size(const char *image) {
  struct {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
  } fatbin;
  if (magic_of(image) == FATBIN_MAGIC) return memcpy(&fatbin, image, sizeof fatbin), fatbin.header_size + fatbin.size;
  return strncmp(image, ELFMAG, SELFMAG) ? strlen(image) : cubin_size(image);
}

static Image read_file(const char *path) {
  struct stat status;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  char *bytes = file >= 0 && !fstat(file, &status) ? calloc(status.st_size + 1, 1) : NULL;
  if (bytes && pread(file, bytes, status.st_size, 0) != status.st_size) free(bytes), bytes = NULL;
  if (file >= 0) close(file);
  return (Image){bytes, bytes ? status.st_size : 0};
}

static bool has_name_pattern(const Plan *plan, Image image) {
  const uint8_t *end = plan->name_patterns + sizeof plan->name_patterns;
  for (const uint8_t *pattern = plan->name_patterns; *pattern && pattern + *pattern + 1 < end; pattern += *pattern + 1)
    if (memmem(image.bytes, image.size, pattern + 1, *pattern)) return true;
  return false;
}

/* A fat binary may be compressed, but the library that it lies in names its kernels. */
static bool may_hold_fault(const Plan *plan, Image image) {
  if (magic_of(image.bytes) != FATBIN_MAGIC) return has_name_pattern(plan, image);
  Word base;
  const char *library = library_at((Word)image.bytes, &base);
  if (!library) return true;
  char *answer = ask_plugin(ABOUT_LIBRARY, library, strlen(library), NULL, 0, &(size_t){0});
  bool may = answer;
  free(answer);
  return may;
}

/* Returns the plugin's answer: the length of the names, the names for watch_module, then any gated copy. */
static char *ask_about(Image image, size_t *size) {
  uint32_t architectures[ASKED_DEVICES] = {0};
  int count = 0, major = 0, minor = 0;
  DRIVER(cuDeviceGetCount, &count);
  for (int device = 0; device < count && device < ASKED_DEVICES; device++) {
    DRIVER(cuDeviceGetAttribute, &major, CAPABILITY_MAJOR, device);
    DRIVER(cuDeviceGetAttribute, &minor, CAPABILITY_MINOR, device);
    architectures[device] = 10 * major + minor;
  }
  return ask_plugin(ABOUT_MODULE, architectures, sizeof architectures, image.bytes, image.size, size);
}

static char *consult_plugin(const Call *call, size_t *size) {
  const Plan *plan = current_plan();
  const char *given = (const char *)call->arguments[1];
  if (!plan || !given) return NULL;
  bool from_file = call->variant & FROM_FILE;
  if (!from_file && magic_of(given) == WRAPPER_MAGIC) given = ((const Wrapper *)given)->image;
  Image image = from_file ? read_file(given) : (Image){given, image_size(given)};
  char *answer = image.bytes && may_hold_fault(plan, image) ? ask_about(image, size) : NULL;
  if (from_file) free((void *)image.bytes);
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
  } else if (magic_of(given) == WRAPPER_MAGIC) {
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
  if (!status) record_other(LOAD_MODULE, 0, *(Word *)call->arguments[0], call->variant);
  return status;
}

Status on_unload_module(Call *call) {
  unwatch(call->arguments[0]);
  Status status = forward(call);
  LOCKED(forget_functions());
  if (!status) record_other(UNLOAD_MODULE, 0, call->arguments[0], 0);
  return status;
}
