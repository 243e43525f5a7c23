/* Keeps copies of `__device__` and `__constant__` variables, which no process can read once a kernel has faulted.
 *
 * Each copy is made in a launch's own stream, just before it, so the last one made is what a faulting kernel found.
 * A variable that kernels may write is copied every time. Any other is copied after the host has written it.
 */
#include "recorder.h"

enum { MAX_VARIABLES = 1024, MAX_ALWAYS_COPIED = 16, ALWAYS_COPIED_BYTES = 256 << 10, MAX_BYTES = 16 << 20 };
enum { PORTABLE = 1, HOST_PAGE = 4096 };

typedef struct {
  uint32_t module;
  Word context, address, size;
  char *name, *copy; /* `copy` is NULL while the variable has the value that it was loaded with */
  bool is_always_copied, was_written;
} Variable;

typedef enum { UNASKED, HAS_NONE, HAS_SOME } Knowledge;

static Variable variables[MAX_VARIABLES];
static size_t variable_count;
static Map knowledge; /* by module and context */

#define EACH_VARIABLE(variable) for (Variable *variable = variables; variable < variables + variable_count; variable++)

static Word key_of(uint32_t module, Word context) { return mix(mix(0, context), module); }

static void add_variable(Variable wanted, const char *name) {
  HOLD_LOCK;
  Variable *known = variables;
  while (known < variables + variable_count && known->address != wanted.address) known++;
  if (known < variables + variable_count) known->is_always_copied |= wanted.is_always_copied;
  else if (variable_count < MAX_VARIABLES && wanted.size <= MAX_BYTES && (wanted.name = strdup(name)))
    variables[variable_count++] = wanted;
}

ON_SUCCESS(on_get_global) {
  Word *a = call->arguments, address = a[0] ? *(Word *)a[0] : 0, size = a[1] ? *(Word *)a[1] : 0;
  uint32_t module = LOCKED(module_number(a[2]));
  if (module && address && (size || find_global(a[2], (const char *)a[3], call->variant, &address, &size)))
    add_variable((Variable){.module = module, .context = current_context(), .address = address, .size = size},
                 (const char *)a[3]);
}

void note_variable_write(Word address) {
  EACH_VARIABLE(variable)
  if (address - variable->address < variable->size) {
    Word key = key_of(variable->module, variable->context);
    variable->was_written = true;
    if (map_get(&knowledge, key)) map_set(&knowledge, key, HAS_SOME);
  }
}

static void ask_which_are_written(uint32_t module, Word context) {
  Word handle = handle_if_it_may_write_variables(module);
  Bytes image = handle ? copy_of_image(module) : (Bytes){0};
  char *names = image.data ? ask_keeper(ABOUT_VARIABLES, image) : NULL;
  size_t count = 0, bytes = 0;
  for (const char *name = names; name && *name && count < MAX_ALWAYS_COPIED; name += strlen(name) + 1) {
    Variable variable = {.module = module, .context = context, .is_always_copied = true};
    bool is_found = find_global(handle, name, LOCKED(is_library(module)), &variable.address, &variable.size);
    if (is_found && bytes + variable.size <= ALWAYS_COPIED_BYTES)
      add_variable(variable, name), count++, bytes += variable.size;
  }
  free(names), free((void *)image.data);
}

void learn_variables(uint32_t module, Word context) {
  if (!module || LOCKED(map_get(&knowledge, key_of(module, context)))) return;
  int mode = relax_capture();
  ask_which_are_written(module, context);
  restore_capture(mode);
  LOCKED(map_set(&knowledge, key_of(module, context), HAS_SOME));
}

/* The memory is never freed, since a copy into it may be under way. */
static char *pinned_memory(size_t size) {
  char *memory = aligned_alloc(HOST_PAGE, round_up(size, HOST_PAGE));
  if (memory && DRIVER(cuMemHostRegister_v2, memory, round_up(size, HOST_PAGE), PORTABLE)) return free(memory), NULL;
  return memory ? memset(memory, 0, size) : NULL;
}

static void copy_variable(Variable variable, Word stream) {
  int mode = relax_capture();
  char *copy = variable.copy ?: pinned_memory(variable.size);
  if (copy && DRIVER(cuMemcpyDtoHAsync_v2, copy, variable.address, variable.size, stream)) copy = variable.copy;
  restore_capture(mode);
  if (copy == variable.copy) return;
  HOLD_LOCK;
  EACH_VARIABLE(kept)
  if (kept->address == variable.address) kept->copy = copy;
}

void copy_variables(const Event *event) {
  uint32_t module = event->kind == LAUNCH ? event->launch.module : 0; /* a graph may use any */
  bool has_some = false;
  lock();
  bool may_have_some = !module || map_get(&knowledge, key_of(module, event->context)) == HAS_SOME;
  for (size_t n = 0; may_have_some && n < variable_count; n++) {
    Variable variable = variables[n];
    if (variable.context != event->context || (module && variable.module != module)) continue;
    has_some |= variable.is_always_copied, variables[n].was_written = false;
    if (variable.is_always_copied || variable.was_written) unlock(), copy_variable(variable, event->stream), lock();
  }
  if (module && may_have_some && !has_some) map_set(&knowledge, key_of(module, event->context), HAS_NONE);
  unlock();
}

Bytes copied_variables(uint32_t module, Word context) {
  char *data = NULL;
  size_t size = 0;
  FILE *all = open_memstream(&data, &size);
  if (!all) return (Bytes){0};
  lock();
  EACH_VARIABLE(variable) {
    if (variable->module != module || variable->context != context || !variable->copy) continue;
    SentVariable sent = {variable->address, variable->size, strlen(variable->name), variable->is_always_copied};
    fwrite(&sent, sizeof sent, 1, all), fputs(variable->name, all), fwrite(variable->copy, variable->size, 1, all);
  }
  unlock();
  fclose(all);
  return (Bytes){data, size};
}

void drop_variables(uint32_t module, Word context) {
  for (size_t n = variable_count; n--;)
    if (variables[n].module == module || variables[n].context == context)
      free(variables[n].name), variables[n] = variables[--variable_count];
  if (context) map_clear(&knowledge, false);
}

void forget_variables(void) { variable_count = 0, map_clear(&knowledge, false); }
