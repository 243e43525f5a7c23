/* Records what only the program can tell: its tensors' names and shapes, and what its TMA descriptors describe. */
#include "recorder.h"

enum { MAX_NOTE = 1 << 16, MAX_RANK = 5, FREE_NANOSECONDS = 500000000, SHARE_OF_TIME = 50 };

typedef void Inspector(Word launch, const char *arguments, size_t size);
static Inspector *inspector;

/* These two are for startup/, through ctypes. */
EXPORT void cudafault_inspect_with(Inspector *function) { STORE(inspector, function); }

EXPORT void cudafault_note(Word launch, const char *text, size_t size) {
  if (size > MAX_NOTE) return;
  Event event = event_here(NOTE, 0);
  event.other = (Other){launch, size};
  LOCKED(append(&event, text, size));
}

/* This takes the GIL, so it is only for an armed fault's kernel: its faulting launch, or any while there is time. */
void inspect_launch(const Event *event, const char *arguments) {
  static Word first, spent;
  const Plan *plan = current_plan();
  if (!plan || !LOAD(inspector) || !python_stack()) return;
  if (!LOAD(first)) STORE(first, event->time);
  bool has_time = LOAD(spent) < FREE_NANOSECONDS + (event->time - LOAD(first)) / SHARE_OF_TIME;
  bool is_wanted = plan->inspected && event->launch.number ? plan->inspected == event->launch.number : has_time;
  if (!is_wanted) return;
  Word started = now();
  LOAD(inspector)(event->sequence, arguments, event->launch.argument_bytes);
  __atomic_add_fetch(&spent, now() - started, __ATOMIC_RELEASE);
}

ON_SUCCESS(on_encode_tensor_map) {
  struct {
    char encoded[128];
    Word base, type, rank, extents[MAX_RANK], strides[MAX_RANK], box[MAX_RANK];
  } map = {.base = call->arguments[3], .type = (uint32_t)call->arguments[1], .rank = (uint32_t)call->arguments[2]};
  Word *a = call->arguments;
  if (map.rank > MAX_RANK) return;
  memcpy(map.encoded, (void *)a[0], sizeof map.encoded);
  for (size_t n = 0; n < map.rank; n++) {
    map.extents[n] = ((Word *)a[4])[n], map.box[n] = ((uint32_t *)a[6])[n];
    if (n + 1 < map.rank) map.strides[n] = ((Word *)a[5])[n];
  }
  Event event = event_here(TENSOR_MAP, 0);
  LOCKED(append(&event, &map, sizeof map));
}
