/* Hooks the few functions of PyTorch that say what its launches and allocations are for.
 *
 * No Python variable holds an operator's temporaries and results, so their types and shapes are taken as they are made.
 * And the backward pass runs on threads that have no Python frames. Each autograd node gets a number as the forward
 * call makes it, so that call's frames are kept under the number until the node runs.
 *
 * PyTorch calls these through its PLT, which lets a preloaded library stand in. A name spells out its parameters, so a
 * version that changes them goes unhooked. Exceptions pass through, so no hook has anything to undo afterwards.
 */
#include "recorder.h"

#define EMPTY                                                                                \
  "_ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_" \
  "10ScalarTypeESt8optionalINS1_12MemoryFormatEE"
#define EMPTY_STRIDED \
  "_ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE"
#define RESIZE "_ZN2at6native12resize_cuda_ERKNS_6TensorEN3c108ArrayRefIlEESt8optionalINS4_12MemoryFormatEE"
#define NUMBER_NODE "_ZN2at15sequence_number17get_and_incrementEv"
#define RUN_BACKWARD "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_"
#define RUN_NODE                                                                                                     \
  "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_" \
  "INS0_10ReadyQueueEE"
enum { NODES = 1 << 16, CHANNELS_LAST = 0x102, CHANNELS_LAST_3D = 0x103 };

typedef struct {
  Word number; /* counted from 1 by each thread */
  uint32_t thread;
  Blob frames;
} Node;

static Node *nodes;
static Node backward_call;
static __thread Backward running;
static __thread Shape next_shape;

Backward running_backward(void) { return running; }

Shape take_shape(void) {
  Shape shape = next_shape;
  return next_shape = (Shape){0}, shape;
}

void forget_autograd(void) { nodes = NULL, backward_call = (Node){0}, running = (Backward){0}; }

#ifdef __x86_64__ /* where the address for a returned object is the first argument */

typedef Word Function(Word, Word, Word, Word, Word, Word, Word, Word);

static Function *original(Function **known, const char *name, void *caller) {
  Word base;
  if (!LOAD(*known))
    STORE(*known, (Function *)(symbol_in("libtorch_cpu.so", name) ?: symbol_in("libtorch_cuda.so", name) ?: real_dlsym(RTLD_NEXT, name)
                               ?: symbol_in(library_at((Word)caller, &base), name)));
  return LOAD(*known);
}

/* Defines a hook, whose body sees the arguments before the original does. */
#define BEFORE(symbol, hook)                                                              \
  static void hook##_body(const Word *a);                                                 \
  EXPORT Function hook __asm__(symbol);                                                   \
  Word hook(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h) {             \
    static Function *known;                                                               \
    hook##_body((Word[]){a, b, c, d, e, f, g, h});                                        \
    return original(&known, symbol, __builtin_return_address(0))(a, b, c, d, e, f, g, h); \
  }                                                                                       \
  static void hook##_body(__attribute__((unused)) const Word *a)

static Shape shape_of(const Word *sizes, size_t rank, uint8_t type) {
  Shape shape = {.type = type + 1, .rank = rank};
  for (size_t n = 0; n < rank; n++) {
    if (n == SHAPE_AXES || sizes[n] > UINT32_MAX) return (Shape){.type = shape.type};
    shape.sizes[n] = sizes[n], shape.nesting[n] = n;
  }
  return shape;
}

static void expect_shape(const Word *sizes, size_t rank, uint8_t type, uint16_t layout) {
  next_shape = shape_of(sizes, rank, type);
  if (layout != CHANNELS_LAST && layout != CHANNELS_LAST_3D) return;
  for (int n = 1; n < next_shape.rank; n++) next_shape.nesting[n] = (n == 1 ? next_shape.rank : n) - 1;
}

BEFORE(EMPTY, on_empty) {
  if (is_pytorchs_allocator(a[3])) expect_shape((const Word *)a[1], a[2], a[5], a[6]);
}

/* Many operators make their result empty, and then give it a size. That allocates only if the tensor grows. */
EXPORT Word on_resize(Word tensor, Word sizes, Word rank, Word layout) __asm__(RESIZE);
Word on_resize(Word tensor, Word sizes, Word rank, Word layout) {
  static Function *known;
  static int (*get_type)(Word tensor, int32_t *type);
  int32_t type;
  if (!LOAD(known)) STORE(get_type, (__typeof__(get_type))symbol_in("libtorch_cpu.so", "aoti_torch_get_dtype"));
  Function *resize = original(&known, RESIZE, __builtin_return_address(0));
  if (LOAD(get_type) && follows_pytorch() && !get_type(tensor, &type))
    expect_shape((const Word *)sizes, rank, type, layout);
  Word result = resize(tensor, sizes, rank, layout, 0, 0, 0, 0);
  return take_shape(), result;
}

BEFORE(EMPTY_STRIDED, on_empty_strided) {
  const Word *strides = (const Word *)a[3];
  if (!is_pytorchs_allocator(a[5]) || a[2] != a[4]) return;
  next_shape = shape_of((const Word *)a[1], a[2], a[7]);
  for (int n = 0; n < next_shape.rank; n++) {
    next_shape.nesting[n] = 0;
    for (int other = 0; other < next_shape.rank; other++)
      next_shape.nesting[n] += strides[other] > strides[n] || (strides[other] == strides[n] && other < n);
  }
}

/* A process that has yet to use the GPU has no journal to keep frames in. */
static Node node_here(Word number) { return (Node){number, this_thread(), open_header() ? python_stack() : 0}; }

EXPORT Word on_number_node(void) __asm__(NUMBER_NODE);
Word on_number_node(void) {
  static Function *known;
  Word number = original(&known, NUMBER_NODE, __builtin_return_address(0))(0, 0, 0, 0, 0, 0, 0, 0);
  Node node = node_here(number + 1);
  HOLD_LOCK;
  if (!node.frames || !(nodes || (nodes = calloc(NODES, sizeof *nodes)))) return number;
  Node *kept = &nodes[node.number % NODES];
  if (kept->number == node.number && kept->frames != node.frames) node.frames = 0; /* two threads have that number */
  return *kept = node, number;
}

BEFORE(RUN_BACKWARD, on_run_backward) {
  if (running.forward || running.backward) return; /* a node has called it, as a checkpoint's does */
  Node call = node_here(0);
  LOCKED(backward_call = call);
}

/* A node starts with its virtual table, and then a pointer to itself and its counts, or else only its counts. */
static Word number_of(const Word *node) { return node[node[1] == (Word)node ? 3 : 2] + 1; }

BEFORE(RUN_NODE, on_run_node) {
  PythonFrame frames[MAX_PYTHON_FRAMES];
  if (!LOAD(nodes) || cudafault_python_frames(frames)) return; /* it is the caller's own thread */
  Word number = number_of((const Word *)a[2]);
  HOLD_LOCK;
  Node node = nodes[number % NODES];
  bool is_known = node.number == number && node.frames,
       is_its_caller = !is_known || node.thread == backward_call.thread;
  running = (Backward){is_known ? node.frames : 0, is_its_caller ? backward_call.frames : 0};
}

#endif
