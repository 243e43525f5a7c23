/* Records CUDA graphs. A graph's kernels are described once, when it is instantiated, and counted at each replay. */
#include "recorder.h"

enum { MAX_KERNELS = 512, MAX_WRITES = 64, MAX_GRAPH_ARGUMENTS = 8192, CAPTURED_NODES = 1 << 16 };

typedef struct {
  KernelName *name;
  Word nodes;
} Kernel;

typedef struct {
  Word replays, made;
  Blob nodes;
  bool edited;
  Effects unseen; /* what a replay may do besides what is listed. With LAUNCHES, it may also not run these kernels */
  size_t kernel_count, write_count, argument_bytes;
  Kernel kernels[MAX_KERNELS];
  Transfer writes[MAX_WRITES];         /* of its copies and memsets */
  char arguments[MAX_GRAPH_ARGUMENTS]; /* of its watched kernels */
} Graph;

typedef struct {
  Blob *blobs;
  size_t count;
} Nodes;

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

/* A node's blob is a launch and its arguments. In place of a number it has the stack that it was captured from. */
static void add_kernel(Graph *graph, Nodes *nodes, Word node) {
  KernelNode kernel = {0};
  Described described;
  KernelName *name = NULL;
  if (!DRIVER(cuGraphKernelNodeGetParams_v2, node, &kernel)) {
    Word function = kernel.function ? kernel.function : kernel.kernel;
    name = describe_launch(function, kernel.geometry, kernel.parameters, kernel.extra, &described);
  }
  Blob *more = name ? realloc(nodes->blobs, (nodes->count + 1) * sizeof *more) : NULL;
  if (!more) {
    graph->unseen |= LAUNCHES | WRITES;
    return;
  }
  size_t size = described.launch.argument_bytes;
  if (described.is_partial) graph->unseen |= WRITES;
  described.launch.attributes = attributes_of(node);
  lock();
  struct Capture *capture = capture_of(node);
  if (capture && capture->node == node && capture->name == name->name)
    described.launch.number = capture->stack, described.launch.note = capture->note,
    described.launch.module = capture->module;
  (nodes->blobs = more)[nodes->count++] = intern(&described, sizeof described.launch + size);
  if (is_watched(name) && graph->argument_bytes + size <= MAX_GRAPH_ARGUMENTS) {
    memcpy(graph->arguments + graph->argument_bytes, described.arguments, size);
    graph->argument_bytes += (size + 7) / 8 * 8;
  }
  unlock();
  learn_variables(described.launch.module, current_context());
  count_kernel(graph, name);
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

static void add_write(Graph *graph, Word node, bool (*read_node)(Word, Transfer *)) {
  if (graph->write_count < MAX_WRITES && read_node(node, &graph->writes[graph->write_count])) graph->write_count++;
  else graph->unseen |= WRITES;
}

static void add_nodes(Graph *graph, Nodes *nodes, Word source);

/* Host, event and semaphore nodes can only put work in order. A conditional node, or a newer kind, may do anything. */
static void add_node(Graph *graph, Nodes *nodes, Word node) {
  int type = CONDITIONAL_NODE;
  Word child;
  DRIVER(cuGraphNodeGetType, node, &type);
  if (type == KERNEL_NODE) add_kernel(graph, nodes, node);
  else if (type == COPY_NODE) add_write(graph, node, read_copy_node);
  else if (type == MEMSET_NODE) add_write(graph, node, read_memset_node);
  else if (type == ALLOCATION_NODE) add_memory(node);
  else if (type == CHILD_NODE && !DRIVER(cuGraphChildGraphNodeGetGraph, node, &child)) add_nodes(graph, nodes, child);
  else if (type == CHILD_NODE || type >= CONDITIONAL_NODE) graph->unseen |= LAUNCHES | WRITES | ORDERS;
  else if (type == WORDS_NODE) graph->unseen |= WRITES | ORDERS;
  else if (type != EMPTY_NODE && type != FREE_NODE) graph->unseen |= ORDERS;
}

static void add_nodes(Graph *graph, Nodes *nodes, Word source) {
  size_t count = 0;
  Word *list = DRIVER(cuGraphGetNodes, source, NULL, &count) ? NULL : calloc(count + 1, sizeof *list);
  if (!list || (count && DRIVER(cuGraphGetNodes, source, list, &count))) graph->unseen |= LAUNCHES | WRITES, count = 0;
  for (size_t n = 0; n < count; n++) add_node(graph, nodes, list[n]);
  free(list);
}

static void describe_graph(Word executable, Word source) {
  Graph *graph = calloc(1, sizeof *graph);
  Nodes nodes = {0};
  if (graph) add_nodes(graph, &nodes, source);
  lock();
  Graph *old = (Graph *)map_set(&graphs, executable, (Word)graph);
  if (graph && old) graph->replays = old->replays;
  if (graph && nodes.count) graph->nodes = intern(nodes.blobs, nodes.count * sizeof(Blob));
  if (graph && journal_header()) graph->made = journal_header()->next;
  unlock();
  free(old), free(nodes.blobs);
}

ON_SUCCESS(on_instantiate) { describe_graph(*(Word *)call->arguments[0], call->arguments[1]); }
ON_SUCCESS(on_update_graph) { describe_graph(call->arguments[0], call->arguments[1]); }

Status on_edit_graph(Call *call) {
  lock();
  Graph *graph = (Graph *)map_get(&graphs, call->arguments[0]);
  if (graph) graph->edited = true, graph->unseen |= call->variant;
  unlock();
  return forward(call);
}

Status on_destroy_graph(Call *call) {
  LOCKED(free((void *)map_set(&graphs, call->arguments[0], 0)));
  return forward(call);
}

/* A graph's nodes come in no set order, so these are only what may have been written by the time of its kernels. */
static void record_writes(Event event, const Graph *graph) {
  event.kind = UNSEEN_WRITE;
  for (size_t n = 0; n < graph->write_count; n++) event.transfer = graph->writes[n], append(&event, NULL, 0);
  if (graph->unseen & WRITES) event.transfer = (Transfer){0}, append(&event, NULL, 0);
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
  event->flags |= COUNTED | (graph->edited ? EDITED : 0);
  event->replay =
      (Replay){event->replay.graph, ++graph->replays, graph->made, graph->nodes, graph->kernel_count * sizeof *counts};
  append(event, counts, event->replay.count_bytes);
  return watched;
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
  size_t write_count = graph && !graph->edited ? graph->write_count : 0; /* an edited node's old source may be gone */
  if (graph) record_writes(event, graph), memcpy(writes, graph->writes, write_count * sizeof *writes);
  bool watched = graph && record_replay(&event, graph);
  size_t size = watched ? graph->argument_bytes : 0;
  if (size) memcpy(arguments, graph->arguments, size);
  unlock();
  /* A copy node reads its source at each replay, so the host may have put new addresses there. */
  for (size_t n = 0; n < write_count; n++) find_addresses(writes[n].from, writes[n].size);
  note_unfollowed(event.stream, unseen);
  if (!graph) return forward(call);
  inspect_soon(call, &event, 0, NULL);
  copy_variables(&event), hand_over_if_wanted(&event, count_wanted_in(graph));
  prepare_launch(&event, watched, arguments, size);
  return forward_launch(call, &event, NULL, 0);
}

void forget_graphs(void) {
  map_clear(&graphs, true);
  free(captured), captured = NULL;
}
