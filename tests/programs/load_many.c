// Usage: load_many THREADS FILE...   Each thread loads each cubin.
// "library" stands for the driver's own module, FILE.so for the one in that library, and "exec" starts afresh.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int cuLibraryLoadData(void *, const void *, long, long, long, long, long, long);
const void *library_module(void);

static void *load_all(void *names) {
  for (char **name = names; *name; name++) {
    if (!strcmp(*name, "exec")) {
      name[-1] = "load_many", name[0] = "1";
      execv("/proc/self/exe", name - 1);
    }
    if (strstr(*name, ".so")) {
      void *library = dlopen(*name, RTLD_NOW);
      cuLibraryLoadData(NULL, dlsym(library, "module"), 1, 2, 3, 4, 5, 6);
      dlclose(library);
      continue;
    }
    char *image = calloc(1 << 20, 1);
    FILE *file = fopen(*name, "rb");
    if (file) fread(image, 1, 1 << 20, file), fclose(file);
    cuLibraryLoadData(NULL, strcmp(*name, "library") ? image : library_module(), 1, 2, 3, 4, 5, 6);
    free(image);
  }
  return NULL;
}

void loaded_all(void) {}

int main(int argc, char **argv) {
  pthread_t threads[8];
  for (int n = 0; n < atoi(argv[1]); n++) pthread_create(&threads[n], NULL, load_all, argv + 2);
  for (int n = 0; n < atoi(argv[1]); n++) pthread_join(threads[n], NULL);
  loaded_all();
}
