/* Writes the gates' tables before each launch of a watched kernel, in that launch's stream. */
#include "recorder.h"

enum { MAX_WATCHED = 64, WIDEST_STORE = 32 };
enum { MAX_ROWS = TABLE_ROWS - 63 }; /* the rest are for ranges that the plugin adds during the launch */

typedef struct {
  Word handle, context; /* a library has no context */
  bool gated;
  const char *names; /* each starts with a letter for its kind; an empty one ends them */
} Watched;

typedef struct {
  GateTable gate;
  size_t count; /* of the rows in use */
} Table;

static Watched watched[MAX_WATCHED];
static size_t watched_count;
static unsigned generation;

#define EACH_NAME(name, names) for (const char *name = (names); *name; name += strlen(name) + 1)

void watch_module(Word handle, bool is_library, bool gated, const char *names) {
  Word context = is_library ? 0 : current_context();
  HOLD_LOCK;
  if (watched_count < MAX_WATCHED) watched[watched_count++] = (Watched){handle, context, gated, names};
  generation++;
}

void unwatch(Word gone) {
  HOLD_LOCK;
  for (size_t n = watched_count; n--;)
    if (watched[n].handle == gone || watched[n].context == gone) watched[n] = watched[--watched_count];
  generation++;
}

static bool names_kernel(const Watched *module, const char *kernel) {
  EACH_NAME (name, module->names)
    if (*name == KERNEL_NAME && strstr(kernel, name + 1)) return true;
  return false;
}

bool is_watched(KernelName *kernel) {
  if (kernel->watch_generation != generation) {
    kernel->watch_generation = generation, kernel->watched = false;
    for (size_t n = 0; n < watched_count; n++) kernel->watched |= names_kernel(&watched[n], kernel->text);
  }
  return kernel->watched;
}

/* A row holds the addresses at which an access may start. */
static void add_row(Table *table, const Plan *plan, Word start, Word end) {
  if (table->count < MAX_ROWS && start + plan->access_size <= end)
    table->gate.harmless[table->count++] = (Range){start, end - plan->access_size + 1};
}

static bool are_joined(const Allocation *buffer, const Allocation *next) {
  return buffer->kind == MAPPED && next->kind == MAPPED && buffer->start + buffer->size == next->start;
}

/* Adds the buffer that this allocation is part of, and returns the allocation after it. */
static const Allocation *add_buffer(Table *table, const Plan *plan, const Allocation *first, Word stream) {
  size_t count;
  const Allocation *all = live_allocations(&count), *last = first;
  while (first > all && are_joined(first - 1, first)) first--;
  while (last + 1 < all + count && are_joined(last, last + 1)) last++;
  bool distrusted = plan->distrust_other_streams && first->kind == STREAM_ORDERED && first->stream != stream;
  if (!distrusted) add_row(table, plan, first->start, last->start + last->size);
  return last + 1;
}

/* Makes the address where the fault would be in this run suspect, even if a neighbouring buffer lies there now. */
static void exclude_address(Table *table, Word address) {
  for (size_t n = 0, count = table->count; n < count; n++) {
    Range *row = &table->gate.harmless[n];
    if (address < row->start || address >= row->end) continue;
    if (table->count < MAX_ROWS) table->gate.harmless[table->count++] = (Range){address + 1, row->end};
    row->end = address;
  }
}

/* The gate searches from the top, so the buffers that the arguments point into come first. */
static void add_allocations(Table *table, const Plan *plan, Word stream, const char *arguments, size_t size) {
  size_t count;
  const Allocation *all = live_allocations(&count), *buffer;
  for (Word at = 0, pointer; at + sizeof pointer <= size && table->count < MAX_ROWS / 2; at += sizeof pointer) {
    memcpy(&pointer, arguments + at, sizeof pointer);
    if ((buffer = allocation_at(pointer))) add_buffer(table, plan, buffer, stream);
  }
  for (buffer = all; buffer < all + count && table->count < MAX_ROWS;) buffer = add_buffer(table, plan, buffer, stream);
  for (buffer = all; buffer < all + count; buffer++) {
    const Allocation *neighbour =
        buffer->size == plan->overrun_size ? allocation_at(buffer->start + plan->overrun_offset) : NULL;
    if (neighbour && neighbour != buffer && neighbour->kind != MAPPED)
      exclude_address(table, buffer->start + plan->overrun_offset);
  }
}

static int by_value(const void *a, const void *b) { return (*(Word *)a > *(Word *)b) - (*(Word *)a < *(Word *)b); }

/* Everything is harmless but a store that may reach the element, in the launch that is known to write it. */
static void add_all_but_element(Table *table, const Plan *plan, const Event *event, const char *arguments,
                                size_t size) {
  Word addresses[MAX_PER_LAUNCH], from = 0;
  Word number = event->kind == LAUNCH ? event->launch.number : event->replay.number;
  size_t count = number == plan->writing_launch ? find_element(&plan->written, arguments, size, addresses) : 0;
  qsort(addresses, count, sizeof *addresses, by_value);
  for (size_t n = 0; n < count; from = addresses[n++] + plan->written.size)
    table->gate.harmless[table->count++] = (Range){from, addresses[n] - WIDEST_STORE + 1};
  table->gate.harmless[table->count++] = (Range){from, ~0ul};
}

/* Adds the module's own variables, and returns where its table lies. */
static Word add_variables(Table *table, const Plan *plan, const Watched *module) {
  Word on_device = 0, address;
  size_t size;
  EACH_NAME (name, module->names) {
    if (*name == TABLE_NAME && !on_device && find_global(module->handle, name + 1, !module->context, &address, &size))
      on_device = address;
    if (*name == VARIABLE_NAME && plan->use_allocations &&
        find_global(module->handle, name + 1, !module->context, &address, &size))
      add_row(table, plan, address, address + size);
  }
  return on_device;
}

static void write_table(const Watched *module, const Event *event, Word signals, const char *arguments, size_t size) {
  static const Plan DISARMED;
  const Plan *plan = current_plan() ? current_plan() : &DISARMED;
  Table *table = malloc(sizeof *table);
  if (!table) return;
  table->gate.all_threads = plan->all_threads, table->gate.head_start = plan->head_start;
  table->gate.signals = signals, table->count = 0;
  for (uint32_t n = 0; n < plan->harmless_count && n < COUNT(plan->harmless); n++)
    table->gate.harmless[table->count++] = plan->harmless[n];
  Word shared = plan->static_shared + event->launch.geometry.shared;
  if (plan->static_shared && table->count && event->kind == LAUNCH && table->gate.harmless->end > shared)
    table->gate.harmless->end = shared;
  Word on_device = add_variables(table, plan, module);
  lock();
  if (plan->use_allocations) add_allocations(table, plan, event->stream, arguments, size);
  if (plan->written.size) add_all_but_element(table, plan, event, arguments, size);
  unlock();
  table->gate.harmless[table->count] = (Range){0, 0};
  if (on_device)
    DRIVER(cuMemcpyHtoDAsync_v2, on_device, &table->gate,
           (char *)&table->gate.harmless[table->count + 1] - (char *)&table->gate, event->stream);
  free(table); /* so small a copy from ordinary memory is taken before the call returns */
}

static void serve_gates(const Event *event, Word signals, const char *arguments, size_t size) {
  Watched modules[MAX_WATCHED];
  lock();
  size_t count = watched_count;
  memcpy(modules, watched, count * sizeof *modules);
  unlock();
  bool any_gated = false;
  for (Watched *module = modules; module < modules + count; module++) {
    if (!module->gated || (module->context && module->context != event->context)) continue;
    write_table(module, event, signals, arguments, size);
    any_gated = true;
  }
  await_debugger(any_gated && signals);
}

void prepare_launch(const Event *event, bool is_watched, const char *arguments, size_t size) {
  if (!is_watched && !settings.marks) return;
  if (event->flags & UNMARKED) return note_gap(UNMARKED_LAUNCHES);
  int mode = relax_capture(); /* another thread may be capturing */
  Word signals = share_signals(event->context);
  if (is_watched) serve_gates(event, signals, arguments, size);
  mark_launch(event, signals);
  restore_capture(mode);
}

void forget_gates(void) { watched_count = 0, generation++; }
