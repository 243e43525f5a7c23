/* Measures the images that modules are loaded from, and keeps them, since the driver never gives one back. */
#include "recorder.h"

#include <elf.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#define FATBIN_MAGIC 0xba55ed50u
enum { WRAPPER_MAGIC = 0x466243b1 };

typedef struct {
  Bytes image;
  bool is_copy, is_installed, is_library;
  Word handle;
} Module;

static Map numbers, modules; /* from a module's or a library's handle to its number, and from that to its Module */
static uint32_t module_count;

static uint32_t magic_of(const char *image) {
  uint32_t magic = 0;
  memcpy(&magic, image, strnlen(image, sizeof magic));
  return magic;
}

bool is_fat_binary(const char *image) { return magic_of(image) == FATBIN_MAGIC; }
bool is_wrapper(const char *image) { return magic_of(image) == WRAPPER_MAGIC; }
static bool is_cubin(const char *image) { return !strncmp(image, ELFMAG, SELFMAG); }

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
  if (is_fat_binary(image)) return memcpy(&fatbin, image, sizeof fatbin), fatbin.header_size + fatbin.size;
  return is_cubin(image) ? cubin_size(image) : strlen(image);
}

static Bytes read_file(const char *path) {
  struct stat status;
  int file = open(path, O_RDONLY | O_CLOEXEC);
  char *bytes = file >= 0 && !fstat(file, &status) ? calloc(status.st_size + 1, 1) : NULL;
  if (bytes && pread(file, bytes, status.st_size, 0) != status.st_size) free(bytes), bytes = NULL;
  if (file >= 0) close(file);
  return (Bytes){bytes, bytes ? status.st_size : 0};
}

static const char *unwrapped(const char *given) { return is_wrapper(given) ? ((const Wrapper *)given)->image : given; }

Bytes image_given_to(const Call *call) {
  const char *given = (const char *)call->arguments[1];
  return call->variant & FROM_FILE ? read_file(given) : (Bytes){unwrapped(given), image_size(unwrapped(given))};
}

static Bytes copy_of(Bytes image) {
  char *copy = calloc(image.size + 1, 1);
  return (Bytes){copy ? memcpy(copy, image.data, image.size) : NULL, image.size};
}

static bool is_cuda_library(const char *path) {
  static const char *const NAMES[] = {"/libcublas",   "/libcudnn",    "/libcufft",    "/libcurand",
                                      "/libcusolver", "/libcusparse", "/libcutensor", "/libnccl"};
  for (size_t n = 0; n < COUNT(NAMES); n++)
    if (strstr(path, NAMES[n])) return true;
  return false;
}

/* Python's packages also load the cubins of the user's own kernels, so only a fat binary is taken for a package's. */
static bool is_installed(Word address, const char *image) {
  Word base;
  const char *path = library_at(address, &base);
  return path && (is_cuda_library(path) || (is_fat_binary(image) && strstr(path, "-packages/")));
}

/* An image in a library's file stays where it is. The program may free any other as soon as it is loaded. */
static Module module_loaded_by(const Call *call) {
  Module module = {.is_copy = true, .is_library = call->variant & AS_LIBRARY, .handle = *(Word *)call->arguments[0]};
  if (call->variant & FROM_FILE) return module.image = image_given_to(call), module;
  const char *image = unwrapped((const char *)call->arguments[1]);
  Word base;
  module.is_copy = !is_fat_binary(image) || !library_at((Word)image, &base);
  module.image = module.is_copy ? copy_of(image_given_to(call)) : image_given_to(call);
  module.is_installed = is_installed(module.is_copy ? (Word)call->caller : (Word)image, image);
  return module;
}

void keep_image(const Call *call) {
  Module *module = settings.keeper_folder ? malloc(sizeof *module) : NULL;
  if (!module) return;
  *module = module_loaded_by(call);
  HOLD_LOCK;
  map_set(&numbers, module->handle, ++module_count), map_set(&modules, module_count, (Word)module);
}

void drop_image(Word handle) {
  uint32_t number = map_set(&numbers, handle, 0);
  Module *module = (Module *)map_set(&modules, number, 0);
  if (module && module->is_copy) free((void *)module->image.data);
  free(module), drop_variables(number, 0);
}

uint32_t module_number(Word handle) { return map_get(&numbers, handle); }

bool is_library(uint32_t number) {
  const Module *module = (Module *)map_get(&modules, number);
  return module && module->is_library;
}

/* A library has a module in each context. */
ON_SUCCESS(on_get_module) { LOCKED(map_set(&numbers, *(Word *)call->arguments[0], module_number(call->arguments[1]))); }

/* The program may have closed the library that an image lay in. */
static bool is_still_there(Bytes image) {
  Word start = (Word)image.data & -getpagesize();
  return !msync((void *)start, (Word)image.data + image.size - start, MS_ASYNC) && is_fat_binary(image.data);
}

Bytes copy_of_image(uint32_t number) {
  HOLD_LOCK;
  const Module *module = (Module *)map_get(&modules, number);
  if (!module || !module->image.data || !(module->is_copy || is_still_there(module->image))) return (Bytes){0};
  return copy_of(module->image);
}

Word handle_if_it_may_write_variables(uint32_t number) {
  static const char SECTION[] = ".nv.global";
  HOLD_LOCK;
  const Module *module = (Module *)map_get(&modules, number);
  if (!module || !module->image.data || module->is_installed) return 0;
  bool has_none = module->is_copy && is_cubin(module->image.data) &&
                  !memmem(module->image.data, module->image.size, SECTION, strlen(SECTION));
  return has_none ? 0 : module->handle;
}

void forget_images(void) { map_clear(&numbers, false), map_clear(&modules, true); }
