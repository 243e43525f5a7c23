// Built as libcuda.so: one function, shaped as the driver's are. It prints what it was handed.
#define _GNU_SOURCE
#include <elf.h>
#include <stdio.h>
#include <string.h>

static int load(void *module, const char *image, long a, long b, long c, long d, long e, long f) {
  const Elf64_Ehdr *header = (const void *)image;
  int gated = !memcmp(image, ELFMAG, SELFMAG) && memmem(image, header->e_shoff, "__cudafault_table", 17);
  int intact = !module && a == 1 && b == 2 && c == 3 && d == 4 && e == 5 && f == 6;
  puts(!intact ? "load: damaged" : gated ? "load: gated" : "load: as it was");
  fflush(stdout);
  return 0;
}

#ifdef DIRECT
int cuLibraryLoadData() __attribute__((alias("load")));
#else
__attribute__((used)) static void *implementation = load;
__asm__(".pushsection .text\n.globl cuLibraryLoadData\n.type cuLibraryLoadData, @function\n"
        "cuLibraryLoadData: test %rsp, %rsp\njmp *implementation(%rip)\n.popsection");
#endif

// A module inside a library, behind the runtime's wrapper.
static const unsigned packed[4] = {0xba55ed50, 0x100001};
const struct {
  unsigned magic, version;
  const void *image, *unused;
} wrapped = {0x466243b1, 1, packed};
const void *library_module(void) { return &wrapped; }
