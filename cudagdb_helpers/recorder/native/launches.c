/* Records each kernel launch: its name, its number among those of that name, and its arguments. */
#include "recorder.h"

enum { EXTRA_BUFFER = 1, EXTRA_SIZE = 2 };
#define SEVERAL_MODULES UINT32_MAX

typedef struct {
  uint16_t offset, size;
} Parameter;

typedef struct {
  KernelName *name;
  bool is_kernel, is_measured; /* a library's kernel, which the driver also takes in place of a function */
  bool is_whole;               /* every parameter is listed */
  Blob layout;
  uint32_t module, count;
  Parameter parameters[];
} Function;

static Map names, functions;

static KernelName *name_entry(const char *text) {
  size_t size = strlen(text) + 1;
  Word key = 0;
  for (size_t n = 0; n < size; n++) key = mix(key, text[n]);
  KernelName *name = (KernelName *)map_get(&names, key);
  if (!name && (name = calloc(1, sizeof *name + size))) {
    name->name = intern_text(memcpy(name->text, text, size)), name->stem = stem_of(text);
    map_set(&names, key, (Word)name);
  }
  return name;
}

static void remember(Word handle, const char *name, const Function *known, const Parameter *parameters) {
  size_t size = known->count * sizeof *parameters;
  Function *function = malloc(sizeof *function + size);
  if (!function) return;
  *function = *known;
  HOLD_LOCK;
  if (size) function->layout = intern(memcpy(function->parameters, parameters, size), size);
  if (name) function->name = name_entry(name);
  KernelName *entry = function->name;
  if (entry && function->module && entry->module != function->module)
    entry->module = entry->module ? SEVERAL_MODULES : function->module;
  free((void *)map_set(&functions, handle, (Word)function));
}

ON_SUCCESS(on_get_function) {
  Word *a = call->arguments;
  Function function = {.is_kernel = call->variant == AS_LIBRARY, .module = LOCKED(module_number(a[1]))};
  remember(*(Word *)a[0], (const char *)a[2], &function, NULL);
}

ON_SUCCESS(on_get_kernels_function) {
  Word handle = *(Word *)call->arguments[0];
  lock();
  const Function *kernel = map_get(&functions, handle) ? NULL : (Function *)map_get(&functions, call->arguments[1]);
  Function function = kernel ? (Function){.name = kernel->name, .module = kernel->module} : (Function){0};
  unlock();
  if (kernel) remember(handle, NULL, &function, NULL);
}

static uint32_t ask_for_module(Word handle, bool is_kernel) {
  Word module;
  if (!settings.keeper_folder) return 0;
  if (is_kernel ? DRIVER(cuKernelGetLibrary, &module, handle) : DRIVER(cuFuncGetModule, &module, handle)) return 0;
  return LOCKED(module_number(module));
}

/* The driver doesn't say how many parameters there are, but refuses to describe one more. */
static void measure_parameters(Word handle, Function *function, Parameter *parameters) {
  for (size_t offset, size; function->count < MAX_PARAMETERS && !settings.sanitized; function->count++) {
    Status status = function->is_kernel ? DRIVER(cuKernelGetParamInfo, handle, function->count, &offset, &size)
                                        : DRIVER(cuFuncGetParamInfo, handle, function->count, &offset, &size);
    function->is_whole = status == INVALID_VALUE;
    if (status || offset + size > MAX_ARGUMENT_BYTES) break;
    parameters[function->count] = (Parameter){offset, size};
  }
  function->is_measured = true;
}

static void learn(Word handle) {
  lock();
  Function *seen = (Function *)map_get(&functions, handle), known = seen ? *seen : (Function){0};
  unlock();
  if (known.is_measured) return;
  const char *name = NULL;
  if (!known.name && DRIVER(cuFuncGetName, &name, handle)) known.is_kernel = !DRIVER(cuKernelGetName, &name, handle);
  if (!known.module) known.module = ask_for_module(handle, known.is_kernel);
  Parameter parameters[MAX_PARAMETERS];
  measure_parameters(handle, &known, parameters);
  remember(handle, name, &known, parameters);
}

static uint32_t pack_parameters(const Function *function, void **parameters, Described *described) {
  char *packed = described->arguments;
  uint32_t end = 0;
  for (uint32_t n = 0; n < function->count && parameters[n]; n++) {
    Parameter place = function->parameters[n];
    if (place.offset > end) memset(packed + end, 0, place.offset - end);
    memcpy(packed + place.offset, parameters[n], place.size);
    described->integers = with_small_integer(described->integers, parameters[n], place.size);
    end = place.offset + place.size;
  }
  return end;
}

static uint32_t copy_buffer(void **extra, char *packed) {
  const void *buffer = NULL;
  size_t size = 0;
  for (; *extra; extra += 2)
    if ((Word)*extra == EXTRA_BUFFER) buffer = extra[1];
    else if ((Word)*extra == EXTRA_SIZE && extra[1]) size = *(size_t *)extra[1];
  size = !buffer ? 0 : size < MAX_ARGUMENT_BYTES ? size : MAX_ARGUMENT_BYTES;
  if (size) memcpy(packed, buffer, size);
  return size;
}

static void list_pointers(const Function *function, Described *described) {
  for (uint32_t n = 0; n < function->count; n++) {
    Parameter place = function->parameters[n];
    if (place.size != sizeof(Word) || place.offset + place.size > described->launch.argument_bytes) continue;
    described->pointers[described->pointer_count].number = n;
    described->pointers[described->pointer_count++].at = place.offset;
  }
}

KernelName *describe_launch(Word handle, Geometry geometry, void **parameters, void **extra, Described *described) {
  if (handle) learn(handle);
  Launch *launch = &described->launch;
  *launch = (Launch){.geometry = geometry}, described->integers = described->pointer_count = 0;
  HOLD_LOCK;
  const Function *function = (Function *)map_get(&functions, handle);
  KernelName *name = function ? function->name : NULL;
  if (name) launch->name = name->name, launch->layout = function->layout, launch->note = note_on_kernel(name);
  if (name) launch->module = function->module ?: name->module == SEVERAL_MODULES ? 0 : name->module;
  if (function && parameters) launch->argument_bytes = pack_parameters(function, parameters, described);
  else if (extra) launch->argument_bytes = copy_buffer(extra, described->arguments);
  if (function && settings.scan_code) list_pointers(function, described);
  described->is_partial = parameters ? !function || !function->is_whole : launch->argument_bytes == MAX_ARGUMENT_BYTES;
  return name;
}

static void count_launch(KernelName *name, int change) {
  if (name) name->launches += change;
  if (journal_header()) journal_header()->launches += change;
}

static void note_refusal(const Event *launch, KernelName *name, Status status) {
  lock();
  if (!(launch->flags & CAPTURED)) count_launch(name, -1);
  if (journal_header()) journal_header()->failed_launches++;
  unlock();
  record_other(LAUNCH_FAILED, launch->stream, launch->sequence, status);
}

static const LaunchAttribute *attribute_of(const LaunchConfig *config, int id) {
  for (unsigned n = 0; config->attributes && n < config->attribute_count; n++)
    if (config->attributes[n].id == id) return &config->attributes[n];
  return NULL;
}

/* Returns how many integers an attribute's value has, or 0 for one that names something of this process. */
static size_t integers_in(int id) {
  if (id == CLUSTER_SIZE || id == PREFERRED_CLUSTER_SIZE) return 3;
  return id == COOPERATIVE || id == CLUSTER_POLICY || id == MAY_START_EARLY || id == PRIORITY || id == SYNC_DOMAIN ||
         id == SHARED_CARVEOUT;
}

Blob intern_attributes(const LaunchAttribute *attributes, unsigned count) {
  KeptAttribute kept[8] = {0}, *end = kept;
  for (const LaunchAttribute *given = attributes; given && given < attributes + count && end < kept + COUNT(kept);
       given++)
    if (integers_in(given->id) && given->value[0])
      end->id = given->id, memcpy(end++->value, given->value, integers_in(given->id) * sizeof(int));
  return end > kept ? LOCKED(intern(kept, (end - kept) * sizeof *kept)) : 0;
}

/* A launch is recorded first, because a debugger can stop in the kernel before the call has returned.
 *
 * Nothing of ours goes in front of a launch that may start before the last has ended, since any work between the two
 * keeps them apart. A watched kernel's table is written there in any case.
 */
static Status launch(Call *call, Word function, LaunchConfig config, Word parameters, Word extra) {
  Described described;
  KernelName *name = describe_launch(function, config.geometry, (void **)parameters, (void **)extra, &described);
  if (described.launch.note && !is_from_xla(call)) described.launch.note = 0; /* a Pallas kernel's namesake */
  described.launch.attributes = intern_attributes(config.attributes, config.attribute_count);
  Event event = event_here(LAUNCH, stream_of(call, config.stream));
  const LaunchAttribute *early = attribute_of(&config, MAY_START_EARLY);
  bool runs = !(event.flags & CAPTURED), starts_early = early && early->value[0];
  lock();
  bool watched = name && is_watched(name);
  if (runs) count_launch(name, 1);
  if (described.is_partial) event.flags |= PARTIAL;
  if (settings.marks && runs && !watched && (starts_early || !may_mark(&event))) event.flags |= UNMARKED;
  Word to_inspect = find_note(&event, &described);
  event.launch = described.launch, event.launch.number = runs && name ? name->launches : 0;
  append(&event, described.arguments, event.launch.argument_bytes);
  unlock();
  if (attribute_of(&config, PROGRAMMATIC_EVENT) || attribute_of(&config, COMPLETION_EVENT))
    note_unfollowed(event.stream, ORDERS);
  if (watched) inspect_watched(&event, described.arguments);
  inspect_soon(call, &event, to_inspect, described.arguments);
  learn_variables(event.launch.module, event.context);
  if (runs && !starts_early && event.launch.module) copy_variables(&event);
  Scan *scan = scan_before_launch(&event, name, &described);
  if (runs) hand_over_if_wanted(&event, count_wanted(name, 1), described.arguments);
  if (runs) offer_sample(&event, function, described.integers);
  if (runs) prepare_launch(&event, watched, described.arguments, event.launch.argument_bytes);
  Status status = forward_launch(call, &event, described.arguments, event.launch.argument_bytes);
  if (status) note_refusal(&event, name, status);
  else if (!runs) note_captured_launch(&event);
  scan_after_launch(scan, !status);
  return status;
}

Status on_launch(Call *call) {
  Word *a = call->arguments;
  bool is_cooperative = call->variant == COOPERATIVE;
  LaunchAttribute cooperative = {.id = COOPERATIVE, .value = {true}};
  LaunchConfig config = {{{a[1], a[2], a[3]}, {a[4], a[5], a[6]}, a[7]}, a[8], &cooperative, is_cooperative};
  return launch(call, a[0], config, a[9], is_cooperative ? 0 : a[10]);
}

Status on_launch_ex(Call *call) {
  Word *a = call->arguments;
  return a[0] ? launch(call, a[1], *(LaunchConfig *)a[0], a[2], a[3]) : forward(call);
}

/* Once a module is gone, its handles can come to mean other functions. */
void forget_functions(void) { map_clear(&functions, true); }

void forget_launches(void) {
  forget_functions();
  map_clear(&names, true);
}
