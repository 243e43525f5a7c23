/* Serves PyTorch's tensors while pools are off. Each is an allocation of its own, and lives as it would in the pool.
 *
 * - Its memory goes at once to the next tensor of the same stream, unless another stream may have used it.
 * - What a graph may use is never given back. Within one capture it serves again where the same call asks for the same
 *   size, as in a model's layers, so the journal's record of it stays true.
 * - Its bytes are counted, for startup/pool.py to add to PyTorch's statistics.
 *
 * The pool serves a tensor that can't be guarded, and all tensors while the program has chosen a pool of its own.
 */
#include "recorder.h"

enum { POOL_UNIT = 512 };

typedef struct Tensor {
  Word start, size, queue, born;
  Word reuse_key; /* for one that a graph may use: what another must have in common with it to take its place */
  int device;
  struct Tensor *next_reusable;
} Tensor;

/* startup/pool.py reads these. `peak` counts the pool's share too. */
typedef struct {
  int64_t current, peak, added, removed, in_pool;
} Tally;
typedef struct {
  Tally allocated, reserved, tensors;
} Statistics;

static Map live, reusable, for_graphs;
static Statistics statistics[MAX_DEVICES];
static int chosen_pools;
static __thread Word graph_scope;

/* These four are for startup/pool.py, through ctypes. */
EXPORT Statistics *cudafault_statistics(unsigned device) { return &statistics[device % MAX_DEVICES]; }
EXPORT void cudafault_choose_pool(int change) { __atomic_add_fetch(&chosen_pools, change, __ATOMIC_ACQ_REL); }
EXPORT void cudafault_allocate_for_graphs(bool begins) { graph_scope = begins ? now() : 0; }
EXPORT int cudafault_is_for_graph(Word start) { return LOCKED(map_get(&for_graphs, start)) != 0; }

static void add_to(Tally *tally, int64_t change) {
  tally->current += change;
  if (change > 0) tally->added += change;
  else tally->removed -= change;
  if (tally->current + tally->in_pool > tally->peak) tally->peak = tally->current + tally->in_pool;
}

static void count_use(const Tensor *tensor, int sign) {
  add_to(&statistics[tensor->device].allocated, sign * round_up(tensor->size, POOL_UNIT));
  add_to(&statistics[tensor->device].tensors, sign);
}

static void count_memory(const Tensor *tensor, int sign) {
  add_to(&statistics[tensor->device].reserved, sign * round_up(tensor->size, settings.guard ? PAGE : POOL_UNIT));
}

void note_pool_usage(unsigned device, size_t allocated, size_t reserved) {
  Statistics *all = cudafault_statistics(device);
  HOLD_LOCK;
  all->allocated.in_pool = allocated, add_to(&all->allocated, 0);
  all->reserved.in_pool = reserved, add_to(&all->reserved, 0);
}

/* Returns 0 for a tensor that no graph will use. */
static Word reuse_key_of(size_t size, Word stream, Word queue) {
  Word capture = 0;
  int state;
  if (stream_flags(stream) & CAPTURED)
    DRIVER(cuStreamGetCaptureInfo_v2, stream, &state, &capture, NULL, NULL, NULL), capture++;
  Word scope = capture ? capture : graph_scope;
  return scope ? mix(mix(mix(mix(0, scope), queue), size), current_stack()) | 1 : 0;
}

static Tensor *take_reusable(Word reuse_key) {
  HOLD_LOCK;
  Tensor *tensor = (Tensor *)map_get(&reusable, reuse_key);
  if (tensor) map_set(&reusable, reuse_key, (Word)tensor->next_reusable);
  return tensor;
}

static Tensor *make_tensor(Tensor wanted) {
  Tensor *tensor = malloc(sizeof *tensor);
  Request request = {wanted.size, MINIMUM_ALIGNMENT, wanted.queue, wanted.reuse_key ? FOR_GRAPH : UNTIL_FREED};
  if (!tensor || !(wanted.start = allocate_alone(request))) return free(tensor), NULL;
  *tensor = wanted;
  LOCKED(count_memory(tensor, 1), map_set(&for_graphs, tensor->start, tensor->reuse_key));
  return tensor;
}

Word allocate_unpooled(size_t size, int device, Word stream) {
  if (device < 0 || device >= MAX_DEVICES || (LOAD(chosen_pools) > 0 && !graph_scope)) return 0;
  stream = stream ? stream : LEGACY_STREAM;
  Word queue = queue_of(current_context(), stream), reuse_key = reuse_key_of(size, stream, queue);
  Tensor *tensor = reuse_key ? take_reusable(reuse_key) : NULL;
  if (!tensor) tensor = make_tensor((Tensor){.size = size, .queue = queue, .reuse_key = reuse_key, .device = device});
  if (!tensor) return 0;
  if (shape_outside_pool().type) fill_new(tensor->start, size, stream, shape_outside_pool()); /* else it is scratch */
  HOLD_LOCK;
  tensor->born = work_so_far();
  map_set(&live, tensor->start, (Word)tensor), count_use(tensor, 1);
  return tensor->start;
}

bool free_unpooled(Word start) {
  lock();
  Tensor *tensor = (Tensor *)map_set(&live, start, 0);
  if (!tensor) return unlock(), false;
  Word queue = is_only_queue_since(tensor->queue, tensor->born) ? tensor->queue : 0;
  bool is_kept = tensor->reuse_key || any_capture(), is_reusable = tensor->reuse_key && queue;
  count_use(tensor, -1);
  if (is_reusable) tensor->next_reusable = (Tensor *)map_set(&reusable, tensor->reuse_key, (Word)tensor);
  if (!is_kept) count_memory(tensor, -1);
  unlock();
  if (!is_kept) free_alone(start, queue);
  if (!is_reusable) free(tensor);
  return true;
}
