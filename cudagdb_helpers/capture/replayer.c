/* Runs a captured CUDA launch again, with its buffers at the addresses that they had in the job.
 *
 *     cc replayer.c -o replayer -ldl && ./replayer
 *
 * It needs the NVIDIA driver and no CUDA toolkit. It follows launch.txt, in its own folder, one line at a time:
 *
 *   needs ARCHITECTURE UUID     choose a GPU: the one with this UUID, or else any that can run the code
 *   reserve START SIZE          set addresses aside
 *   map START SIZE              map zeroed memory there
 *   copy START SIZE DESCRIPTOR  map a copy of the memory that another process has shared
 *   adopt START SIZE DESCRIPTOR map that memory itself
 *   fill START FILE             copy in the bytes of a .npy file
 *   buffer START SIZE           give the true bounds of a buffer to cudafault, if it is there
 *   module FILE                 load the code
 *   variable NAME FILE          set one of the module's variables from a .npy file
 *   attribute ID X Y Z          add an attribute to the next launch
 *   launch KERNEL GRID BLOCK SHARED_BYTES ARGUMENTS_IN_HEX
 *   unmap                       unmap all memory
 *   keep, restore               set a copy of all memory aside, and go back to that copy
 *   write START BYTES_IN_HEX    change some memory
 *   read START SIZE             print some memory, in hex
 *   pin START SIZE DESCRIPTOR   map a file there, as host memory that kernels can reach
 *   listen                      take the next lines from standard input
 *
 * The exit status is 0 if every kernel ran to its end, 1 if one faulted, and 2 if the launch could not be set up.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

typedef unsigned long Word;
enum { FAULTED = 1, NOT_SET_UP = 2, NPY_HEADER = 128, MAX_STARTS = 8, MAX_MAPPINGS = 1 << 16, MAX_ATTRIBUTES = 16 };
enum { OUT_OF_MEMORY = 2, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, MAX_DYNAMIC_SHARED = 8, ANY_CLUSTER_SIZE = 14 };
enum { USUAL_STACK = 8 << 20, FOR_DEVICE = 2 };

static FILE *script;
static char **command_line;
static void *driver, *module, *earlier_module;
static int device;
typedef struct {
  Word start, size, kept;
} Mapping;
static Mapping mappings[MAX_MAPPINGS];
static struct {
  int id, unused, value[16];
} attributes[MAX_ATTRIBUTES];
static unsigned mapping_count, attribute_count;

__attribute__((noreturn, format(printf, 2, 3))) static void end(int status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("replay: ", stderr), vfprintf(stderr, format, arguments), fputs("\n", stderr);
  exit(status);
}

/* Every function that is called here takes only integers and pointers. */
static int call(const char *name, const Word a[static 5]) {
  int (*function)(Word, Word, Word, Word, Word) = (int (*)(Word, Word, Word, Word, Word))dlsym(driver, name);
  if (!function) end(NOT_SET_UP, "the NVIDIA driver is too old, since it has no %s", name);
  return function(a[0], a[1], a[2], a[3], a[4]);
}
#define TRY(name, ...) call(#name, (Word[5]){__VA_ARGS__})
#define CALL(name, ...) check(#name, TRY(name, __VA_ARGS__))
#define AT(object) ((Word)(&(object)))

static const char *error_name(int status) {
  const char *name = NULL;
  TRY(cuGetErrorName, status, AT(name));
  return name ? name : "an unknown error";
}

static void check(const char *name, int status) {
  if (status == OUT_OF_MEMORY) end(NOT_SET_UP, "the GPU has too little free memory");
  if (status) end(NOT_SET_UP, "%s failed with %s", name, error_name(status));
}

static char *word(void) {
  char *text;
  if (fscanf(script, "%ms", &text) != 1) end(NOT_SET_UP, "launch.txt is cut short");
  return text;
}

static Word number(void) { return strtoul(word(), NULL, 0); }

static char *contents_of(const char *path, size_t *size) {
  struct stat status;
  FILE *file = fopen(path, "rb");
  char *bytes = file && !fstat(fileno(file), &status) ? calloc(status.st_size + 1, 1) : NULL;
  if (!bytes || fread(bytes, 1, status.st_size, file) != (size_t)status.st_size)
    end(NOT_SET_UP, "%s can't be read", path);
  return fclose(file), *size = status.st_size, bytes;
}

/* Something of this process lies where a buffer has to, so it starts again with another layout. With no limit on its
   stack, Linux puts a process's libraries and mappings far below those of an ordinary one. */
static void start_again(Word address) {
  char starts[] = {getenv("REPLAY_STARTS") ? *getenv("REPLAY_STARTS") + 1 : '1', 0};
  struct rlimit stack;
  setenv("REPLAY_STARTS", starts, 1);
  getrlimit(RLIMIT_STACK, &stack);
  stack.rlim_cur = stack.rlim_cur == stack.rlim_max ? USUAL_STACK : stack.rlim_max;
  setrlimit(RLIMIT_STACK, &stack);
  personality(personality(0xffffffff) & ~ADDR_NO_RANDOMIZE);
  if (atoi(starts) < MAX_STARTS) execv(command_line[0], command_line);
  end(NOT_SET_UP, "the address %#lx is not free in this process", address);
}

static int architecture_of(int candidate) {
  int major, minor;
  CALL(cuDeviceGetAttribute, AT(major), CAPABILITY_MAJOR, candidate);
  CALL(cuDeviceGetAttribute, AT(minor), CAPABILITY_MINOR, candidate);
  return 10 * major + minor;
}

static int has_uuid(int candidate, const char *wanted) {
  unsigned char uuid[16];
  char text[2 * sizeof uuid + 1];
  if (TRY(cuDeviceGetUuid_v2, AT(uuid), candidate)) return 0;
  for (size_t n = 0; n < sizeof uuid; n++) sprintf(text + 2 * n, "%02x", uuid[n]);
  return !strcmp(text, wanted);
}

static void choose_gpu(void) {
  int needed = number(), count = 0;
  const char *uuid = word();
  void *context;
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver || TRY(cuInit, 0) || TRY(cuDeviceGetCount, AT(count)) || !count)
    end(NOT_SET_UP, "it needs a GPU of compute capability %d.%d, and this machine has none", needed / 10, needed % 10);
  device = -1;
  for (int candidate = 0; candidate < count; candidate++) {
    int own = architecture_of(candidate);
    if (own / 10 == needed / 10 && own >= needed && (device < 0 || has_uuid(candidate, uuid))) device = candidate;
  }
  if (device < 0)
    end(NOT_SET_UP, "it needs a GPU of compute capability %d.%d, and this machine's is %d.%d", needed / 10, needed % 10,
        architecture_of(0) / 10, architecture_of(0) % 10);
  CALL(cuDevicePrimaryCtxRetain, AT(context), device), CALL(cuCtxSetCurrent, (Word)context);
}

static void reserve(void) {
  Word start = number(), size = number(), given = 0;
  if (TRY(cuMemAddressReserve, AT(given), size, 0, start, 0) || given != start) start_again(start);
}

static void map_at(Word start, Word size, Word memory) {
  int access[] = {1, device, 3};
  CALL(cuMemMap, start, size, 0, memory, 0), CALL(cuMemSetAccess, start, size, AT(access), 1),
      CALL(cuMemRelease, memory);
}

static void keep_mapped(Word start, Word size, Word memory) {
  if (mapping_count == MAX_MAPPINGS) end(NOT_SET_UP, "the launch has too many buffers");
  map_at(start, size, memory), mappings[mapping_count++] = (Mapping){start, size, 0};
}

static int create(Word *memory, Word size) {
  int properties[8] = {1, 0, 1, device};
  return TRY(cuMemCreate, (Word)memory, size, AT(properties), 0);
}

static Word shared_memory(void) {
  Word memory;
  CALL(cuMemImportFromShareableHandle, AT(memory), number(), 1);
  return memory;
}

static void map(void) {
  Word start = number(), size = number(), memory;
  check("cuMemCreate", create(&memory, size)), keep_mapped(start, size, memory), CALL(cuMemsetD8_v2, start, 0, size);
}

static void adopt(void) {
  Word start = number(), size = number();
  keep_mapped(start, size, shared_memory());
}

/* With no room for a copy the kernel works on the original, as it had in the job. */
static void copy(void) {
  Word start = number(), size = number(), original = shared_memory(), memory, source;
  if (create(&memory, size)) return keep_mapped(start, size, original);
  keep_mapped(start, size, memory);
  CALL(cuMemAddressReserve, AT(source), size, 0, 0, 0), map_at(source, size, original);
  CALL(cuMemcpyDtoD_v2, start, source, size), CALL(cuCtxSynchronize, 0);
  CALL(cuMemUnmap, source, size), CALL(cuMemAddressFree, source, size);
}

static void unmap(void) {
  while (mapping_count) mapping_count--, CALL(cuMemUnmap, mappings[mapping_count].start, mappings[mapping_count].size);
}

static void fill_from(const char *path, Word start, size_t room) {
  size_t size;
  char *bytes = contents_of(path, &size);
  if (size < NPY_HEADER || size - NPY_HEADER > room) end(NOT_SET_UP, "%s doesn't fit where it belongs", path);
  CALL(cuMemcpyHtoD_v2, start, (Word)bytes + NPY_HEADER, size - NPY_HEADER), free(bytes);
}

static void fill(void) {
  Word start = number();
  fill_from(word(), start, SIZE_MAX);
}

static void buffer(void) {
  Word start = number(), size = number();
  void (*tell_recorder)(Word, Word) = (void (*)(Word, Word))dlsym(RTLD_DEFAULT, "cudafault_declare_buffer");
  if (tell_recorder) tell_recorder(start, size);
}

static void load_module(void) {
  size_t size;
  earlier_module = earlier_module ? earlier_module : module;
  CALL(cuModuleLoadData, AT(module), (Word)contents_of(word(), &size));
}

static void variable(void) {
  const char *name = word(), *path = word();
  Word start, size;
  if (!TRY(cuModuleGetGlobal_v2, AT(start), AT(size), (Word)module, (Word)name)) fill_from(path, start, size);
}

static void attribute(void) {
  if (attribute_count == MAX_ATTRIBUTES) end(NOT_SET_UP, "the launch has too many attributes");
  attributes[attribute_count].id = number();
  for (int n = 0; n < 3; n++) attributes[attribute_count].value[n] = number();
  attribute_count++;
}

static char *bytes_in_hex(size_t *size) {
  char *hex = word() + strlen("0x"), *bytes = calloc(strlen(hex) + 1, 1);
  for (*size = 0; hex[2 * *size] && sscanf(hex + 2 * *size, "%2hhx", (unsigned char *)&bytes[*size]) == 1;) ++*size;
  return bytes;
}

static void keep(void) {
  for (Mapping *each = mappings; each < mappings + mapping_count; each++)
    CALL(cuMemAlloc_v2, AT(each->kept), each->size), CALL(cuMemcpyDtoD_v2, each->kept, each->start, each->size);
}

static void restore(void) {
  for (Mapping *each = mappings; each < mappings + mapping_count; each++)
    if (each->kept) CALL(cuMemcpyDtoD_v2, each->start, each->kept, each->size);
}

static void write_memory(void) {
  Word start = number();
  size_t size;
  char *bytes = bytes_in_hex(&size);
  CALL(cuMemcpyHtoD_v2, start, (Word)bytes, size);
}

static void read_memory(void) {
  Word start = number(), size = number();
  unsigned char *bytes = malloc(size);
  CALL(cuMemcpyDtoH_v2, (Word)bytes, start, size), fputs("memory: ", stderr);
  for (Word n = 0; n < size; n++) fprintf(stderr, "%02x", bytes[n]);
  fputs("\n", stderr), free(bytes);
}

static void pin(void) {
  Word start = number(), size = number();
  if (mmap((void *)start, size, PROT_READ | PROT_WRITE, MAP_SHARED, number(), 0) != (void *)start) start_again(start);
  CALL(cuMemHostRegister_v2, start, size, FOR_DEVICE);
}

static void listen(void) { script = stdin; }

/* A kernel is looked for in the latest module, and then in the first. */
static void launch(void) {
  struct {
    unsigned sizes[6], shared;
    void *stream, *attributes;
    unsigned attribute_count;
  } config = {.attributes = attributes, .attribute_count = attribute_count};
  void *kernel;
  Word name = (Word)word();
  if (TRY(cuModuleGetFunction, AT(kernel), (Word)module, name))
    CALL(cuModuleGetFunction, AT(kernel), (Word)(earlier_module ? earlier_module : module), name);
  for (int n = 0; n < 6; n++) config.sizes[n] = number();
  config.shared = number(), attribute_count = 0;
  size_t size;
  char *arguments = bytes_in_hex(&size);
  Word extra[] = {1, (Word)arguments, 2, AT(size), 0};
  if (config.shared) TRY(cuFuncSetAttribute, (Word)kernel, MAX_DYNAMIC_SHARED, config.shared);
  if (config.attribute_count) TRY(cuFuncSetAttribute, (Word)kernel, ANY_CLUSTER_SIZE, 1);
  CALL(cuCtxSynchronize, 0), CALL(cuLaunchKernelEx, AT(config), (Word)kernel, 0, size ? AT(extra) : 0);
  int status = TRY(cuCtxSynchronize, 0);
  if (status) end(FAULTED, "the kernel faulted with error %d, %s", status, error_name(status));
  fputs("replay: the kernel ran to its end\n", stderr);
}

static const struct {
  const char *name;
  void (*follow)(void);
} COMMANDS[] = {{"needs", choose_gpu},
                {"reserve", reserve},
                {"map", map},
                {"copy", copy},
                {"adopt", adopt},
                {"fill", fill},
                {"buffer", buffer},
                {"module", load_module},
                {"variable", variable},
                {"attribute", attribute},
                {"launch", launch},
                {"unmap", unmap},
                {"keep", keep},
                {"restore", restore},
                {"write", write_memory},
                {"read", read_memory},
                {"pin", pin},
                {"listen", listen},
                {NULL, NULL}};

int main(int count, char **words) {
  char *folder = dirname(strdup(words[0])), *name;
  if (chdir(folder) || !(script = fopen("launch.txt", "re"))) end(NOT_SET_UP, "%s has no launch.txt", folder);
  if (asprintf(&words[0], "%s/%s", getcwd(NULL, 0), basename(words[0])) < 0) return NOT_SET_UP;
  (void)count, command_line = words;
  while (fscanf(script, "%ms", &name) == 1) {
    size_t n = 0;
    while (COMMANDS[n].name && strcmp(name, COMMANDS[n].name)) n++;
    if (!COMMANDS[n].name) end(NOT_SET_UP, "launch.txt has a line that is not known here");
    COMMANDS[n].follow();
  }
  return 0;
}
