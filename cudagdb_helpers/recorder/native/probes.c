/* Copies one element of a buffer out before and after each launch, to learn which launch wrote it.
 *
 * Addresses differ between runs, so the plan names the element by its allocation's size and its offset there.
 */
#include "recorder.h"

static size_t add_once(Word *addresses, size_t count, const Allocation *allocation, const Element *element) {
  if (!allocation || allocation->size != element->allocation_size || count == MAX_PER_LAUNCH) return count;
  for (size_t n = 0; n < count; n++)
    if (addresses[n] == allocation->start + element->offset) return count;
  addresses[count] = allocation->start + element->offset;
  return count + 1;
}

size_t find_element(const Element *element, const char *arguments, size_t size, Word addresses[static MAX_PER_LAUNCH]) {
  size_t count = 0;
  for (Word at = 0, pointer; at + sizeof pointer <= size; at += sizeof pointer) {
    memcpy(&pointer, arguments + at, sizeof pointer);
    count = add_once(addresses, count, allocation_at(pointer), element);
  }
  return count;
}

/* A graph's arguments are not at hand, so any allocation of the right size will do. */
static size_t find_anywhere(const Element *element, Word *addresses) {
  size_t total, count = 0;
  const Allocation *all = live_allocations(&total);
  for (size_t n = 0; n < total; n++) count = add_once(addresses, count, &all[n], element);
  return count;
}

static void copy_out(Probe **probes, size_t count, bool after, Word size, Word stream) {
  int mode = relax_capture();
  for (size_t n = 0; n < count; n++)
    DRIVER(cuMemcpyDtoHAsync_v2, after ? &probes[n]->after : &probes[n]->before, probes[n]->address, size, stream);
  restore_capture(mode);
}

Status forward_launch(Call *call, const Event *event, const char *arguments, size_t size) {
  const Plan *plan = current_plan();
  if (!plan || !plan->probed.size || plan->probed.size > sizeof(Word) || event->flags & CAPTURED) return forward(call);
  Element element = plan->probed;
  Word addresses[MAX_PER_LAUNCH];
  Probe *probes[MAX_PER_LAUNCH];
  bool has_page = share_signals(event->context);
  lock();
  size_t count =
      event->kind == REPLAY ? find_anywhere(&element, addresses) : find_element(&element, arguments, size, addresses);
  for (size_t n = 0; has_page && n < count; n++)
    *(probes[n] = next_probe()) = (Probe){event->sequence, addresses[n], ~0ul, ~0ul};
  unlock();
  copy_out(probes, has_page * count, false, element.size, event->stream);
  Status status = forward(call);
  copy_out(probes, has_page * count, true, element.size, event->stream);
  return status;
}
