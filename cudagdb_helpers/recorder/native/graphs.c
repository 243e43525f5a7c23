/* Records CUDA graphs. A graph's kernels are described once, when it is instantiated, and counted at each replay.
 *
 * XLA edits a graph's kernels whenever an array moves, which could fill the journal's heap. So a kernel that has been
 * edited is written to the ring, with each replay.
 */
#include "recorder.h"

enum { MAX_KERNELS = 512, MAX_WRITES = 64, MAX_GRAPH_ARGUMENTS = 8192, CAPTURED_NODES = 1 << 16, MAX_EDITS = 1 << 20 };

typedef struct {
  KernelName *name;
  Word nodes;
} Kernel;

/* Holds one of a graph's kernels. In place of a number, its launch has the stack that it was captured from. */
typedef struct {
  Word handle, outermost; /* the second is the graph's own node, which for a child graph's kernel is that child's */
  KernelName *name;
  Word edited; /* the journal's sequence number at its last edit, or 0 */
  Launch launch;
  char arguments[];
} Node;

typedef struct {
  Word replays, made;
  Blob described;  /* its nodes, as they were when it was instantiated */
  bool is_unknown; /* an edit of its kernels could not be followed */
  bool is_current; /* it is XLA's, which edits a kernel if an array has moved, and only then */
  bool has_old_writes;
  Effects unseen; /* what a replay may do besides what is listed. With LAUNCHES, it may also not run these kernels */
  size_t kernel_count, write_count, node_count, last_edited, edit_bytes;
  Node **nodes;
  Kernel kernels[MAX_KERNELS];
  Transfer writes[MAX_WRITES]; /* of its copies and memsets */
} Graph;

static Map graphs;
static struct Capture {
  Word node;
  Blob name, stack, note;
  uint32_t module;
} *captured;

static struct Capture *capture_of(Word node) {
  if (!captured) captured = calloc(CAPTURED_NODES, sizeof *captured);
  return captured ? &captured[mix(0, node) % CAPTURED_NODES] : NULL;
}

/* The node that a call became is the one that the stream's next work would follow. */
Word last_captured(Word stream) {
  const Word *last;
  size_t count;
  int state;
  return DRIVER(cuStreamGetCaptureInfo_v2, stream, &state, NULL, NULL, &last, &count) || count != 1 ? 0 : *last;
}

void note_captured_launch(const Event *event) {
  Word node = last_captured(event->stream);
  if (!node) return;
  HOLD_LOCK;
  struct Capture *capture = capture_of(node);
  if (capture)
    *capture = (struct Capture){node, event->launch.name, event->stack, event->launch.note, event->launch.module};
}

static void count_kernel(Graph *graph, KernelName *name) {
  Kernel *kernel = graph->kernels, *end = kernel + graph->kernel_count;
  while (kernel < end && kernel->name != name) kernel++;
  if (kernel < end) kernel->nodes++;
  else if (graph->kernel_count < MAX_KERNELS) graph->kernels[graph->kernel_count++] = (Kernel){name, 1};
  else graph->unseen |= LAUNCHES | WRITES;
}

static Blob attributes_of(Word node) {
  LaunchAttribute attributes[] = {{.id = COOPERATIVE}, {.id = CLUSTER_SIZE}, {.id = CLUSTER_POLICY}};
  for (size_t n = 0; settings.keeper_folder && n < COUNT(attributes); n++)
    DRIVER(cuGraphKernelNodeGetAttribute, node, attributes[n].id, attributes[n].value);
  return intern_attributes(attributes, COUNT(attributes));
}

static size_t size_of(const Node *node) { return sizeof node->launch + node->launch.argument_bytes; }

/* Adds a kernel to the graph and returns it, or returns NULL if it can't be described. */
static Node *add_kernel(Graph *graph, const KernelNode *kernel) {
  Described described;
  Word function = kernel->function ? kernel->function : kernel->kernel;
  KernelName *name = describe_launch(function, kernel->geometry, kernel->parameters, kernel->extra, &described);
  Node **more = name ? realloc(graph->nodes, (graph->node_count + 1) * sizeof *more) : NULL;
  Node *node = more ? (graph->nodes = more, calloc(1, sizeof *node + described.launch.argument_bytes)) : NULL;
  if (!node) return graph->unseen |= LAUNCHES | WRITES, NULL;
  if (described.is_partial) graph->unseen |= WRITES;
  node->name = name, node->launch = described.launch;
  memcpy(node->arguments, described.arguments, described.launch.argument_bytes);
  count_kernel(graph, name);
  return graph->nodes[graph->node_count++] = node;
}

static void add_kernel_node(Graph *graph, Word handle, Word outermost) {
  KernelNode kernel = {0};
  if (DRIVER(cuGraphKernelNodeGetParams_v2, handle, &kernel)) kernel = (KernelNode){0};
  Node *node = is_scan_kernel(kernel.function) ? NULL : add_kernel(graph, &kernel);
  if (!node) return;
  node->handle = handle, node->outermost = outermost, node->launch.attributes = attributes_of(handle);
  lock();
  struct Capture *capture = capture_of(handle);
  if (capture && capture->node == handle && capture->name == node->name->name)
    node->launch.number = capture->stack, node->launch.note = capture->note, node->launch.module = capture->module;
  unlock();
  learn_variables(node->launch.module, current_context());
}

static void add_memory(Word node) {
  AllocationNode memory;
  if (DRIVER(cuGraphMemAllocNodeGetParams, node, &memory)) return;
  bool is_known = LOCKED(allocation_at(memory.address)); /* from its capture */
  if (!is_known) add_allocation(memory.address, memory.size, GRAPH, 0), count_unguarded();
}

static bool read_memset_node(Word node, Transfer *written) {
  MemsetNode fill;
  if (DRIVER(cuGraphMemsetNodeGetParams, node, &fill)) return false;
  *written = (Transfer){
      .to = fill.to, .size = fill.width * fill.element, .pitch = fill.height > 1 ? fill.pitch : 0, .rows = fill.height};
  return true;
}

static bool is_own_fill(Word node) {
  MemsetNode fill;
  return settings.fills && !DRIVER(cuGraphMemsetNodeGetParams, node, &fill) && fill.element == 2 && fill.value == FILL;
}

static void add_write(Graph *graph, Word node, bool (*read_node)(Word, Transfer *)) {
  if (graph->write_count < MAX_WRITES && read_node(node, &graph->writes[graph->write_count])) graph->write_count++;
  else graph->unseen |= WRITES;
}

static void add_nodes(Graph *graph, Word source, Word outermost);

/* Host, event and semaphore nodes can only put work in order. A conditional node, or a newer kind, may do anything. */
static void add_node(Graph *graph, Word node, Word outermost) {
  int type = CONDITIONAL_NODE;
  Word child;
  DRIVER(cuGraphNodeGetType, node, &type);
  if (type == MEMSET_NODE && is_own_fill(node)) return;
  if (type == KERNEL_NODE) add_kernel_node(graph, node, outermost);
  else if (type == COPY_NODE) add_write(graph, node, read_copy_node);
  else if (type == MEMSET_NODE) add_write(graph, node, read_memset_node);
  else if (type == ALLOCATION_NODE) add_memory(node);
  else if (type == CHILD_NODE && !DRIVER(cuGraphChildGraphNodeGetGraph, node, &child))
    add_nodes(graph, child, outermost);
  else if (type == CHILD_NODE || type >= CONDITIONAL_NODE) graph->unseen |= LAUNCHES | WRITES | ORDERS;
  else if (type == WORDS_NODE) graph->unseen |= WRITES | ORDERS;
  else if (type != EMPTY_NODE && type != FREE_NODE) graph->unseen |= ORDERS;
}

static void add_nodes(Graph *graph, Word source, Word outermost) {
  size_t count = 0;
  Word *list = DRIVER(cuGraphGetNodes, source, NULL, &count) ? NULL : calloc(count + 1, sizeof *list);
  if (!list || (count && DRIVER(cuGraphGetNodes, source, list, &count))) graph->unseen |= LAUNCHES | WRITES, count = 0;
  for (size_t n = 0; n < count; n++) add_node(graph, list[n], outermost ?: list[n]);
  free(list);
}

static void free_graph(Graph *graph) {
  for (size_t n = 0; graph && n < graph->node_count; n++) free(graph->nodes[n]);
  if (graph) free(graph->nodes), free(graph);
}

static Blob intern_nodes(const Graph *graph) {
  Blob *blobs = graph->node_count ? malloc(graph->node_count * sizeof *blobs) : NULL;
  if (!blobs) return 0;
  for (size_t n = 0; n < graph->node_count; n++) blobs[n] = intern(&graph->nodes[n]->launch, size_of(graph->nodes[n]));
  Blob list = intern(blobs, graph->node_count * sizeof *blobs);
  return free(blobs), list;
}

static void describe_graph(const Call *call, Word executable) {
  Graph *graph = calloc(1, sizeof *graph);
  if (graph) graph->is_current = is_from_xla(call), add_nodes(graph, call->arguments[1], 0);
  lock();
  Graph *old = (Graph *)map_set(&graphs, executable, (Word)graph);
  if (graph && old) graph->replays = old->replays;
  if (graph) graph->described = intern_nodes(graph), graph->made = next_sequence();
  unlock();
  free_graph(old);
}

ON_SUCCESS(on_instantiate) { describe_graph(call, *(Word *)call->arguments[0]); }
ON_SUCCESS(on_update_graph) { describe_graph(call, call->arguments[0]); }

static bool is_in(const Node *node, Word handle) { return node->handle == handle || node->outermost == handle; }

/* Returns how many kernels a node stands for, and where they start. A program edits its nodes in turn. */
static size_t find_kernels(Graph *graph, Word handle, Node ***first) {
  size_t total = graph->node_count, start = graph->last_edited, passed = 0, count = 0;
  while (passed < total && !is_in(graph->nodes[start], handle)) passed++, start = (start + 1) % total;
  if (passed == total) return 0;
  while (start + count < total && is_in(graph->nodes[start + count], handle)) count++;
  while (start && is_in(graph->nodes[start - 1], handle)) start--, count++;
  return *first = &graph->nodes[graph->last_edited = start], count;
}

/* Swaps the kernels that a node stands for with those of `edit`, which has to have as many. */
static void swap_kernels(Graph *graph, Word handle, Graph *edit) {
  Node **nodes = NULL;
  bool is_renamed = false;
  size_t count = find_kernels(graph, handle, &nodes);
  graph->unseen |= edit->unseen, graph->is_unknown |= count != edit->node_count;
  for (size_t n = 0; count == edit->node_count && n < count; n++) {
    Node *old = nodes[n], *new = edit->nodes[n];
    if (!new->handle) new->launch.attributes = old->launch.attributes; /* it came from no node */
    if (new->name == old->name)
      new->launch.number = new->launch.number ?: old->launch.number,
      new->launch.module = new->launch.module ?: old->launch.module;
    new->handle = old->handle, new->outermost = old->outermost, new->edited = next_sequence() ?: 1;
    graph->edit_bytes += size_of(new) + (old->edited ? -size_of(old) : sizeof(Edit));
    is_renamed |= new->name != old->name, nodes[n] = new, edit->nodes[n] = old;
  }
  if (is_renamed) graph->kernel_count = 0;
  for (size_t n = 0; is_renamed && n < graph->node_count; n++) count_kernel(graph, graph->nodes[n]->name);
}

/* Follows an edit of the node that a call names. Its parameters are a kernel's, or hold a child graph. */
static void edit_node(const Call *call, int type, const void *parameters) {
  bool has_kernels = type == KERNEL_NODE || type == CHILD_NODE;
  Graph *edit = has_kernels ? calloc(1, sizeof *edit) : NULL;
  Node *kernel = edit && type == KERNEL_NODE ? add_kernel(edit, parameters) : NULL;
  if (kernel) learn_variables(kernel->launch.module, current_context());
  if (edit && type == CHILD_NODE) add_nodes(edit, *(const Word *)parameters, 0);
  lock();
  Graph *graph = (Graph *)map_get(&graphs, call->arguments[0]);
  if (graph && edit) swap_kernels(graph, call->arguments[1], edit);
  if (graph && has_kernels && !edit) graph->is_unknown = true;
  if (graph && (!edit || edit->write_count)) graph->has_old_writes = true, graph->unseen |= WRITES;
  unlock();
  free_graph(edit);
}

ON_SUCCESS(on_edit_node) { edit_node(call, call->variant, (const void *)call->arguments[2]); }
ON_SUCCESS(on_edit_child) { edit_node(call, CHILD_NODE, &call->arguments[2]); }

ON_SUCCESS(on_edit_any_node) {
  const int *type = (const int *)call->arguments[2]; /* three reserved integers follow it */
  edit_node(call, *type, type + 4);
}

ON_SUCCESS(on_enable_node) {
  HOLD_LOCK;
  Graph *graph = (Graph *)map_get(&graphs, call->arguments[0]);
  if (graph) graph->is_unknown = graph->has_old_writes = true, graph->unseen |= LAUNCHES;
}

Status on_destroy_graph(Call *call) {
  free_graph((Graph *)LOCKED(map_set(&graphs, call->arguments[0], 0)));
  return forward(call);
}

/* A graph's nodes come in no set order, so these are only what may have been written by the time of its kernels. */
static void record_writes(Event event, const Graph *graph) {
  event.kind = UNSEEN_WRITE;
  for (size_t n = 0; n < graph->write_count; n++) event.transfer = graph->writes[n], append(&event, NULL, 0);
  if (graph->unseen & WRITES) event.transfer = (Transfer){0}, append(&event, NULL, 0);
}

static void write_edits(const Graph *graph, char *to) {
  for (size_t place = 0; place < graph->node_count; place++) {
    const Node *node = graph->nodes[place];
    Edit edit = {place, node->edited};
    if (node->edited) to = mempcpy(mempcpy(to, &edit, sizeof edit), &node->launch, size_of(node));
  }
}

/* Appends a replay, with its kernels' counts and then its edits. */
static void append_replay(Event *event, const Graph *graph, const void *counts) {
  size_t count_bytes = event->replay.count_bytes, edit_bytes = graph->edit_bytes;
  char *more = edit_bytes && edit_bytes <= MAX_EDITS ? malloc(count_bytes + edit_bytes) : NULL;
  if (graph->is_unknown || (edit_bytes && !more)) event->flags |= EDITED;
  if (more) {
    memcpy(more, counts, count_bytes), write_edits(graph, more + count_bytes);
    event->flags |= WITH_EDITS, event->replay.edit_bytes = edit_bytes;
  }
  append(event, more ?: counts, count_bytes + event->replay.edit_bytes);
  free(more);
}

/* Records the replay with each kernel's name and earlier launch count, and returns whether any kernel is watched. */
static bool record_replay(Event *event, Graph *graph) {
  Word counts[MAX_KERNELS][2];
  Header *header = journal_header();
  bool watched = graph->unseen & LAUNCHES && current_plan();
  for (size_t n = 0; n < graph->kernel_count; n++) {
    Kernel kernel = graph->kernels[n];
    counts[n][0] = kernel.name->name, counts[n][1] = kernel.name->launches;
    kernel.name->launches += kernel.nodes;
    if (header) header->launches += kernel.nodes;
    watched |= is_watched(kernel.name);
  }
  if (graph->is_current) graph->made = next_sequence();
  event->flags |= COUNTED;
  event->replay = (Replay){
      event->replay.graph, ++graph->replays, graph->made, graph->described, graph->kernel_count * sizeof *counts, 0};
  append_replay(event, graph, counts);
  return watched;
}

/* Gathers the arguments of the watched kernels, as far as they fit, and returns their size. */
static size_t watched_arguments(const Graph *graph, char arguments[static MAX_GRAPH_ARGUMENTS]) {
  size_t end = 0;
  memset(arguments, 0, MAX_GRAPH_ARGUMENTS);
  for (size_t n = 0; n < graph->node_count; n++) {
    size_t size = graph->nodes[n]->launch.argument_bytes;
    if (!is_watched(graph->nodes[n]->name) || end + size > MAX_GRAPH_ARGUMENTS) continue;
    memcpy(arguments + end, graph->nodes[n]->arguments, size);
    end += (size + 7) / 8 * 8;
  }
  return end;
}

/* No other thread may destroy a graph while it is being launched. */
static Word count_wanted_in(const Graph *graph) {
  Word counted = 0;
  for (size_t n = 0; settings.wanted_launch && n < graph->kernel_count; n++)
    counted += count_wanted(graph->kernels[n].name, graph->kernels[n].nodes);
  return counted;
}

Status on_replay(Call *call) {
  Event event = event_here(REPLAY, stream_of(call, call->arguments[1]));
  char arguments[MAX_GRAPH_ARGUMENTS];
  event.replay.graph = call->arguments[0];
  lock();
  Graph *graph = event.flags & CAPTURED ? NULL : (Graph *)map_get(&graphs, event.replay.graph);
  Effects unseen = graph ? graph->unseen & ~WRITES : event.flags & CAPTURED ? 0 : LAUNCHES | WRITES | ORDERS;
  Transfer writes[MAX_WRITES];
  size_t write_count = graph && !graph->has_old_writes ? graph->write_count : 0; /* an old source may be gone */
  if (graph) record_writes(event, graph), memcpy(writes, graph->writes, write_count * sizeof *writes);
  bool watched = graph && record_replay(&event, graph);
  size_t size = watched ? watched_arguments(graph, arguments) : 0;
  unlock();
  /* A copy node reads its source at each replay, so the host may have put new addresses there. */
  for (size_t n = 0; n < write_count; n++) find_addresses(writes[n].from, writes[n].size);
  note_unfollowed(event.stream, unseen);
  if (!graph) return forward(call);
  inspect_soon(call, &event, 0, NULL);
  copy_variables(&event), hand_over_if_wanted(&event, count_wanted_in(graph), NULL);
  prepare_launch(&event, watched, arguments, size);
  return forward_launch(call, &event, NULL, 0);
}

void forget_graphs(void) {
  map_clear(&graphs, true);
  free(captured), captured = NULL;
}
