/* Guards allocations that are made during a capture. The program is given a guarded buffer. The graph still makes and
   frees memory of its own, unused, so that guards change none of its nodes, and the driver knows only that address. */
#include "recorder.h"

static Map graphs_own; /* from a guarded buffer to the allocation that it stands in for */
static Map buffers;    /* from a node to its guarded buffer, since a graph uses an address more than once */

Word graphs_own_for(Word buffer) { return LOCKED(map_get(&graphs_own, buffer)); }

static void note_node(Word node, Word buffer) {
  if (node) LOCKED(map_set(&buffers, node, buffer));
}

Word guard_in_graph(Word own, size_t size, Word stream) {
  Word buffer = allocate_guarded((Request){size, MINIMUM_ALIGNMENT, 0, BESIDE_GRAPH});
  if (!buffer) return 0;
  LOCKED(map_set(&graphs_own, buffer, own));
  note_node(last_captured(stream), buffer);
  add_guarded(buffer, size, GRAPH, stream);
  return buffer;
}

/* The buffer stays, since the next replay uses it again. */
Status free_in_graph(Call *call, const Event *event) {
  Word buffer = call->arguments[0];
  call->arguments[0] = graphs_own_for(buffer);
  Status status = forward(call);
  if (!status && event->flags & CAPTURED) note_node(last_captured(event->stream), buffer);
  return status;
}

static Status add_free_node(Call *call, Word *address) {
  Word buffer = *address, own = graphs_own_for(buffer);
  if (!own) return forward(call);
  *address = own;
  Status status = forward(call);
  if (!status) note_node(*(Word *)call->arguments[0], buffer);
  return status;
}

Status on_add_free_node(Call *call) { return add_free_node(call, &call->arguments[4]); }

Status on_add_node(Call *call) {
  const AnyNode *given = (const AnyNode *)call->arguments[call->variant];
  if (!given || given->type != FREE_NODE) return forward(call);
  AnyNode node = *given;
  call->arguments[call->variant] = (Word)&node;
  return add_free_node(call, &node.freed);
}

ON_SUCCESS(on_read_memory_node) {
  Word *address = (Word *)(call->arguments[1] + call->variant);
  HOLD_LOCK;
  Word buffer = map_get(&buffers, call->arguments[0]);
  if (buffer && map_get(&graphs_own, buffer) == *address) *address = buffer;
}

void forget_graph_buffer(Word buffer) { map_set(&graphs_own, buffer, 0); }
void forget_graph_memory(void) { map_clear(&graphs_own, false), map_clear(&buffers, false); }
