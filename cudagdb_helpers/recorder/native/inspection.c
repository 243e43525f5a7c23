/* Records what the program's Python knows of a launch: where its loops stand, and what its tensors are called.
 *
 * No one knows beforehand which launch will fault, so this has to be cheap enough for all of them. The counters of the
 * loops are read here. startup/frames.py is called only for a launch of a new kind, which means a new call stack, grid
 * or small integer, or a new size of a buffer in which it has found a tensor. Its note then serves every launch of that
 * kind.
 *
 * Taking the GIL inside a launch could deadlock a healthy job. So the main thread's launches are inspected in a pending
 * call, which Python makes as soon as the call that launched has returned, as it would run a signal handler.
 */
#include "recorder.h"

enum {
  MAX_NOTE = 1 << 16,
  NOTES_IN_HEAP = 4 << 20,
  MAX_QUEUED = 8,
  MAX_COUNTERS = 28,
  MAX_KINDS = 1 << 16,
  MAX_PLACES = 32
};
enum {
  FREE_NANOSECONDS = 500000000,
  SHARE_OF_TIME = 100,
  GIL_MILLISECONDS = 200,
  SMALL_INTEGERS = 1 << 23,
  UNNOTED = 1
};

typedef struct Counter {
  struct Counter *next;
  int slot; /* among the frame's variables, or -1 for a global */
  void *name;
  Blob description;
} Counter;

/* Holds where the launches of one call were given tensors. Other words may be padding, with any old pointer in it. */
typedef struct {
  size_t count;
  uint16_t offsets[MAX_PLACES]; /* each with its array's Format above it */
} Places;

typedef struct {
  Word sequence, call;
  size_t size;
  char arguments[MAX_ARGUMENT_BYTES];
} Queued;

static struct {
  int (*AddPendingCall)(int (*)(void *), void *);
  int (*Ensure)(void), (*HoldsGil)(void);
  void (*Release)(int);
  void *(*CallFunction)(void *, const char *, ...);
  void (*DecRef)(void *), (*Fetch)(void **, void **, void **), (*Restore)(void *, void *, void *);
  void *(*GetItem)(void *, void *);
  long long (*AsLongLong)(void *, int *);
  void *integer_type, *cell_type;
} python;

static void *inspector, *loop_finder; /* functions of startup/frames.py */
static uint32_t main_thread;
static Map places;   /* from a call, which is a kind of launch without its buffers' sizes, to its Places */
static Map notes;    /* from a kind of launch to its note */
static Map kernels;  /* from the stem of a name to the note that startup/pallas.py has made on its kernels */
static Map counters; /* from a code object to the head of its list of counters. The GIL guards it */
static size_t kind_count, note_bytes;
static Word first_launch, spent;
static __thread Word counters_hash;
static __thread struct {
  Word call;
  const char *arguments;
} inspected;
static __thread bool is_inspecting;

static Queued queue[MAX_QUEUED]; /* these three are the main thread's */
static size_t queued;
static Word pending_since; /* the first launch that the pending call is for */

/* The exported functions are for startup/, through ctypes. */
EXPORT void cudafault_inspect_with(void *inspect, void *find_loops) {
#define FIND(field, name) python.field = real_dlsym(RTLD_DEFAULT, name)
  FIND(AddPendingCall, "Py_AddPendingCall"), FIND(Ensure, "PyGILState_Ensure"), FIND(Release, "PyGILState_Release");
  FIND(CallFunction, "PyObject_CallFunction"), FIND(DecRef, "Py_DecRef"), FIND(GetItem, "PyDict_GetItem");
  FIND(Fetch, "PyErr_Fetch"), FIND(Restore, "PyErr_Restore");
  FIND(AsLongLong, "PyLong_AsLongLongAndOverflow");
  FIND(integer_type, "PyLong_Type"), FIND(cell_type, "PyCell_Type"), FIND(HoldsGil, "PyGILState_Check");
  main_thread = this_thread(), loop_finder = find_loops, STORE(inspector, inspect);
}

/* A pool's segment says nothing about the tensor that a pointer is to. */
static Word size_behind(Word pointer) {
  const Allocation *buffer = tensor_starting_at(pointer);
  if (!buffer && settings.unpooled) buffer = allocation_at(pointer);
  return buffer ? mix(buffer->size, pointer - buffer->start) : 0;
}

static Word kind_of(Word call, const char *arguments) {
  const Places *known = (Places *)map_get(&places, call);
  for (size_t n = 0; known && n < known->count; n++) {
    Word pointer;
    memcpy(&pointer, arguments + known->offsets[n] % MAX_ARGUMENT_BYTES, sizeof pointer);
    call = mix(call, size_behind(pointer));
  }
  return call | 1;
}

static void add_places(Word call, const uint16_t *offsets, size_t count) {
  Places *known = (Places *)map_get(&places, call);
  if (!known && count && (known = calloc(1, sizeof *known))) map_set(&places, call, (Word)known);
  for (const uint16_t *offset = offsets; known && offset < offsets + count && known->count < MAX_PLACES; offset++) {
    size_t n = 0;
    while (n < known->count && known->offsets[n] != *offset) n++;
    if (n == known->count) known->offsets[known->count++] = *offset;
  }
}

/* The offsets are those of the arguments that the note has tensors for. */
EXPORT void cudafault_note(Word launch, const char *text, size_t size, const uint16_t *offsets, size_t count) {
  if (size > MAX_NOTE) return;
  Event event = event_here(NOTE, 0);
  event.other = (Other){launch, size};
  HOLD_LOCK;
  append(&event, text, size);
  if (!launch || !inspected.call || count > MAX_PLACES || (note_bytes += size) > NOTES_IN_HEAP) return;
  add_places(inspected.call, offsets, count);
  for (size_t n = 0; n < count; n++) learn_noted_format(inspected.arguments, offsets[n]);
  map_set(&notes, kind_of(inspected.call, inspected.arguments), intern(text, size));
}

/* Hashes the letters of a kernel's name, which are all that XLA is sure to leave of it. */
Word stem_of(const char *kernel) {
  Word stem = 0;
  for (; *kernel; kernel++)
    if ((*kernel | ' ') >= 'a' && (*kernel | ' ') <= 'z') stem = mix(stem, *kernel);
  return stem | 1;
}

/* A note that can't be kept still replaces the last one, which lacks the newest kernel. */
EXPORT void cudafault_note_kernel(const char *name, const char *text) {
  size_t size = strlen(text);
  HOLD_LOCK;
  bool fits = size <= MAX_NOTE && (note_bytes += size) <= NOTES_IN_HEAP;
  map_set(&kernels, stem_of(name), fits ? intern(text, size) : 0);
}

Blob note_on_kernel(const KernelName *name) { return map_get(&kernels, name->stem); }

EXPORT void cudafault_add_counter(Counter *head, int slot, void *name, const char *description) {
  Counter *counter = malloc(sizeof *counter);
  if (counter) *counter = (Counter){head->next, slot, name, LOCKED(intern_text(description))}, head->next = counter;
}

static bool has_succeeded(void *result) { return python.DecRef(result), result; }

/* Returns NULL if Python has raised an exception, as a signal's handler may at any time. */
static const Counter *counters_of(const PythonFrame *frame) {
  static const Counter NONE;
  Counter *head = (Counter *)map_get(&counters, frame->identity);
  if (head) return head;
  if (!(head = calloc(1, sizeof *head))) return &NONE;
  map_set(&counters, frame->identity, (Word)head);
  return has_succeeded(python.CallFunction(loop_finder, "OK", frame->code, head)) ? head : NULL;
}

static void *type_of(void *object) { return object ? ((void **)object)[1] : NULL; }

static bool read_counter(const PythonFrame *frame, const Counter *counter, Word *value) {
  void *object = counter->slot < 0 ? python.GetItem(frame->globals, counter->name) : variable_in(frame, counter->slot);
  if (type_of(object) == python.cell_type) object = ((void **)object)[2];
  int overflow = type_of(object) != python.integer_type;
  if (!overflow) *value = python.AsLongLong(object, &overflow);
  return !overflow;
}

/* Records every counter on the stack, if any has changed. The reader picks those whose loops hold the launch. */
static bool note_counters(Word since) {
  PythonFrame frames[MAX_PYTHON_FRAMES];
  Word rows[MAX_COUNTERS][2], count = 0, hash = 0;
  for (size_t depth = cudafault_python_frames(frames); depth--;) {
    const Counter *counter = counters_of(&frames[depth]);
    if (!counter) return false;
    while ((counter = counter->next) && count < MAX_COUNTERS) {
      if (!read_counter(&frames[depth], counter, &rows[count][1])) continue;
      rows[count][0] = counter->description, hash = mix(mix(hash, rows[count][0]), rows[count][1]), count++;
    }
  }
  if (hash == counters_hash) return true;
  Event event = {.kind = COUNTERS, .thread = this_thread(), .other = {since, count * sizeof *rows}};
  LOCKED(append(&event, rows, event.other.value));
  return counters_hash = hash, true;
}

static bool inspect(Word sequence, Word call, const char *arguments, size_t size) {
  Word started = now();
  inspected.call = call, inspected.arguments = arguments;
  bool is_done = has_succeeded(python.CallFunction(inspector, "KKK", sequence, arguments, size));
  __atomic_add_fetch(&spent, now() - started, __ATOMIC_RELEASE);
  return inspected.call = 0, is_done;
}

/* An exception is the program's own, from a signal's handler, so Python is left to raise it. */
static int after_launches(void *unused) {
  Word since = pending_since;
  if (!since) return 0;
  is_inspecting = true;
  bool is_fine = this_thread() != main_thread || note_counters(since);
  for (Queued *launch = queue; is_fine && this_thread() == main_thread && launch < queue + queued; launch++)
    is_fine = inspect(launch->sequence, launch->call, launch->arguments, launch->size);
  (void)unused, queued = 0, is_inspecting = false, STORE(pending_since, 0);
  return is_fine ? 0 : -1;
}

static void *raised[3];

static int raise_again(void *unused) { return python.Restore(raised[0], raised[1], raised[2]), (void)unused, -1; }

/* A driver call can't pass on the exception of a signal's handler, so Python raises it once that call has returned. */
static void raise_later(void) {
  python.Fetch(&raised[0], &raised[1], &raised[2]);
  if (this_thread() == main_thread) python.AddPendingCall(raise_again, NULL);
}

static void inspect_now(const Event *event, Word call, const char *arguments) {
  int state = python.Ensure();
  is_inspecting = true;
  if (!inspect(event->sequence, call, arguments, event->launch.argument_bytes)) raise_later();
  is_inspecting = false;
  python.Release(state);
}

static bool can_inspect(void) { return LOAD(inspector) && had_python_stack() && !is_inspecting; }

static bool has_time(const Event *event) {
  if (!LOAD(first_launch)) STORE(first_launch, event->time);
  return LOAD(spent) < FREE_NANOSECONDS + (event->time - LOAD(first_launch)) / SHARE_OF_TIME;
}

static Word call_of(const Event *event, const Described *described) {
  const Geometry *sizes = &described->launch.geometry;
  Word call = mix(mix(mix(described->integers, event->stack), described->launch.name), described->launch.module);
  for (int axis = 0; axis < 3; axis++) call = mix(mix(call, sizes->grid[axis]), sizes->block[axis]);
  return mix(call, described->launch.argument_bytes) | 1;
}

Word with_small_integer(Word hash, const void *parameter, size_t size) {
  Word value = 0;
  if (size <= sizeof value) memcpy(&value, parameter, size);
  return value < SMALL_INTEGERS ? mix(hash, value) : hash;
}

/* Gives the launch the note of its kind, unless its kernel has one. Returns its call if the kind is new. */
Word find_note(const Event *event, Described *described) {
  if (described->launch.note || !settings.keeper_folder || !can_inspect()) return 0;
  Word call = call_of(event, described), note = map_get(&notes, kind_of(call, described->arguments));
  const Places *known = settings.scan_code ? (Places *)map_get(&places, call) : NULL;
  for (size_t n = 0; known && n < known->count; n++) learn_noted_format(described->arguments, known->offsets[n]);
  described->launch.note = note == UNNOTED ? 0 : note;
  return note || kind_count == MAX_KINDS ? 0 : call;
}

/* Triton's launcher lets go of the GIL only around the launch, and holds no lock, so there it is safe to take. */
static bool is_from_triton(const Call *call) {
  Word base;
  const char *path = library_at((Word)call->caller, &base);
  return path && (strstr(path, "/__triton_launcher") || strstr(path, "/cuda_utils."));
}

void inspect_soon(const Call *call, const Event *event, Word to_inspect, const char *arguments) {
  if (!settings.keeper_folder || !can_inspect()) return;
  bool is_main = this_thread() == main_thread;
  if (is_main && !pending_since && !python.AddPendingCall(after_launches, NULL)) STORE(pending_since, event->sequence);
  if (!to_inspect || !has_time(event) || (is_main && (!pending_since || queued == MAX_QUEUED))) return;
  LOCKED(map_set(&notes, kind_of(to_inspect, arguments), UNNOTED), kind_count++);
  if (is_main) {
    Queued *launch = &queue[queued++];
    launch->sequence = event->sequence, launch->call = to_inspect, launch->size = event->launch.argument_bytes;
    memcpy(launch->arguments, arguments, launch->size);
  } else if (is_from_triton(call)) inspect_now(event, to_inspect, arguments);
}

static void *take_turn_at_gil(void *unused) { return python.Release(python.Ensure()), unused; }

/* Whoever has the GIL may be waiting for a lock that this thread holds, so another thread tries it first. */
static bool can_take_gil(void) {
  pthread_t thread;
  if (python.HoldsGil()) return true;
  if (!start_thread(&thread, take_turn_at_gil, NULL)) return false;
  return has_joined(thread, GIL_MILLISECONDS) || (pthread_detach(thread), false);
}

/* Inspects the launches of a call that has not returned yet. The caller must hold no lock. */
void finish_inspections(void) {
  if (!LOAD(pending_since) || this_thread() != main_thread || is_inspecting || !can_take_gil()) return;
  int state = python.Ensure();
  if (after_launches(NULL)) raise_later();
  python.Release(state);
}

/* Launches that are still to be inspected must not be taken to have the earlier ones' counters. */
void abandon_inspections(void) {
  Event no_counters = {.kind = COUNTERS, .thread = main_thread, .other = {LOAD(pending_since), 0}};
  if (no_counters.other.handle) LOCKED(append(&no_counters, NULL, 0));
}

/* A debugger may stop the kernel before its launch has returned, so an armed fault's launches can't wait. */
void inspect_watched(const Event *event, const char *arguments) {
  const Plan *plan = current_plan();
  if (!plan || !can_inspect()) return;
  if (plan->inspected && event->launch.number ? plan->inspected == event->launch.number : has_time(event))
    inspect_now(event, 0, arguments);
}

void forget_inspections(void) {
  map_clear(&notes, false), map_clear(&kernels, false), map_clear(&places, true), map_clear(&counters, true);
  main_thread = this_thread(), kind_count = note_bytes = counters_hash = pending_since = queued = 0;
}
