/* Declares what the recorder's files share. One lock guards all state, and is never held across a driver call. */
#pragma once
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../model/handover.h"
#include "../../model/plan.h"
#include "journal.h"
#include "scan.h"

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

#define MILLISECOND 1000000ul

enum { MAX_DEVICES = 64 };

typedef struct {
  const char *data;
  size_t size;
} Bytes;
#define BYTES_OF(object) ((Bytes){(const char *)&(object), sizeof(object)})

/* process.c */
typedef enum { GUARD_AFTER = 1, GUARD_BEFORE } GuardSide;
typedef struct {
  const char *journal_folder, *plugin_folder, *keeper_folder;
  const char *scan_code; /* the path of scan.ptx, if launches are scanned */
  Word wanted_launch;    /* for `cudafault capture`, counted from 1 among the kernels that it names */
  Word mark_interval;    /* on average, marks are at least this many nanoseconds apart */
  size_t padding, sanitizer_padding, watcher;
  bool unpooled;  /* a framework's pool was switched off, so it calls the driver even during a capture */
  bool sanitized; /* compute-sanitizer would report a query of ours that fails as the program's error */
  GuardSide guard;
  bool marks, quarantine, fills;
  bool scans_any_graph; /* and not only those that PyTorch captures */
  bool offers_samples;  /* of the launches that use shared memory, for a check of their races */
  bool silent; /* standard error is the job's alone, and the watcher tells of a journal that can't be written */
  size_t unguarded_sizes[16]; /* allocations of these sizes get no guard pages */
} Settings;
extern Settings settings;
void lock(void);
void unlock(void);
static inline void unlock_on_leaving(int *unused) { (void)unused, unlock(); }
/* HOLD_LOCK takes the lock until the enclosing block is left. LOCKED evaluates one expression with it. */
#define HOLD_LOCK __attribute__((cleanup(unlock_on_leaving), unused)) int held_ = (lock(), 0)
#define LOCKED(...) \
  ({                \
    HOLD_LOCK;      \
    __VA_ARGS__;    \
  })
void complain(const char *what, const char *why);
void describe_process(Header *header);
Event event_here(Kind kind, Word stream); /* without the lock */
void record_other(Kind kind, Word stream, Word handle, Word value);
void note_status(Status status, const char *call); /* the name of the program's call, or "" for one of our own */
Word now(void);
uint32_t this_thread(void);
typedef void Reset(void); /* drops, in a forked child, the state that one file has inherited */
Reset forget_journal, forget_stacks, forget_python_stacks, forget_allocations, forget_graph_memory, forget_tensors,
    forget_launches, forget_graphs, forget_gates, forget_signals, forget_sharing, forget_guards, forget_waits,
    forget_images, forget_variables, forget_hand_over, forget_inspections, forget_autograd, forget_scanners,
    forget_lineages, forget_fills, forget_contents;

/* children.c */
void read_kept_variables(void);

/* attach.c */
void allow_attach(void);
size_t read_start(const char *path, char *bytes, size_t size); /* returns how many of the file's bytes it read */
int tracer(void);                                              /* 0 if there is none, and -1 if that is unknown */

/* map.c: from a handle to a word. 0 stands for no entry. */
typedef struct Entry Entry;
typedef struct {
  Entry *buckets[4096];
} Map;
Word map_get(Map *map, Word key);
Word map_set(Map *map, Word key, Word value); /* returns the value that it replaced */
void map_clear(Map *map, bool free_values);
static inline Word mix(Word hash, Word value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

/* hooks.c. Every hooked function takes only integers and pointers, so one shape of call serves them all. */
typedef struct {
  Word arguments[14];
  void *function, *caller;
  bool per_thread; /* stream 0 means the thread's own default stream */
  int variant;     /* tells a handler which of its functions this is */
} Call;
typedef Status Handler(Call *call);
#define HOOK(name, handler, ...) Handler handler;
#include "hooks.def"
Status forward(Call *call);
/* Begins the definition of a handler that forwards its call, and runs its body only if the driver succeeded. */
#define ON_SUCCESS(handler)                                                                  \
  static void handler##_success(Call *call);                                                 \
  Status handler(Call *call) { return forward(call) ?: (handler##_success(call), SUCCESS); } \
  static void handler##_success(__attribute__((unused)) Call *call)
void *real_dlsym(void *handle, const char *name);
unsigned libraries_closed(void);

/* stacks.c, python.c: without the lock */
Blob current_stack(void);
Blob python_stack(void);
bool had_python_stack(void); /* when this thread last took its stack */
enum { MAX_PYTHON_FRAMES = 64 };
typedef struct {
  void *code;
  long offset;   /* in its bytecode */
  Word identity; /* of the code, which no later one at the same address shares */
  Word *variables;
  void *globals;
} PythonFrame;
size_t cudafault_python_frames(PythonFrame frames[static MAX_PYTHON_FRAMES]); /* innermost first */
static inline void *variable_in(const PythonFrame *frame, int slot) { return (void *)(frame->variables[slot] & ~3ul); }
bool is_python(void);
const char *library_at(Word address, Word *base);

/* guard.c */
#define MIB (1ul << 20)
#define PAGE (2 * MIB)         /* the unit of a mapping */
#define GUARD_BYTES (32 * MIB) /* the unmapped addresses on either side of a mapping */
enum { MINIMUM_ALIGNMENT = 16 };
typedef enum {
  UNTIL_FREED,    /* or until its context ends */
  BEYOND_CONTEXT, /* as stream-ordered memory lasts */
  FOR_GRAPH,      /* a framework's pool would keep it for a graph */
  BESIDE_GRAPH    /* it stands in for memory that a graph allocates too */
} Lifetime;
typedef struct {
  size_t size, alignment;
  Word queue; /* the stream whose order its first use follows; 0 if any stream may use it at once */
  Lifetime lifetime;
} Request;
static inline size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }
Status grant_access(Word start, size_t bytes, int device); /* to that device, and to every peer */
Word allocate_guarded(Request request);                    /* 0 if it has to be served normally */
Status free_guarded(Word pointer, Word queue, bool waits); /* `queue` has all its last uses, or is 0 */
bool cudafault_release_unused_memory(void);
void forget_queue(Word queue);
void free_guarded_context(Word context);
void count_unguarded(void);
bool allow_export(Word pointer);
bool exports_files(int device);

/* allocations.c */
typedef struct Contents Contents;
typedef struct {
  Word start, size, born, stream, context;
  Blob stack;
  MemoryKind kind;
  int slot;
  uint16_t flags;                 /* SHARED and ADDRESS_SENT */
  unsigned reopened;              /* each further open of an imported buffer needs a close of its own */
  bool in_graph;                  /* a captured graph may use it, whatever the program does with it later */
  bool is_pools;                  /* PyTorch's pool has handed out a tensor from it */
  uint32_t watch;                 /* see Extent */
  bool is_guarded, is_frameworks; /* the second is for PyTorch's, whose type no kernel's signature says */
  Shape shape;
  Contents *contents; /* once a scan has needed them */
} Allocation;
Allocation record_allocation(Event *event, Word start, Word size, MemoryKind kind, Shape shape); /* with the lock */
void record_free(Event *event, const Allocation *allocation);                                    /* with the lock */
const Allocation *live_allocations(size_t *count); /* by address; with the lock */
Allocation *allocation_at(Word address);           /* with the lock */
Allocation allocation_of(Word address);            /* without it; all 0 if none */
void add_allocation(Word start, Word size, MemoryKind kind, Word stream);
void add_guarded(Word start, Word size, MemoryKind kind, Word stream);
void remove_allocations(Word start, Word size, Word born_before, Event *event);
bool flag_buffer(Word address, EventFlag flag); /* returns whether there is one */
void free_context(Word context);

/* allocators.c */
bool is_from_xla(const Call *call);
Word allocate_alone(Request request); /* for a tensor; 0 if its pool has to serve */
void free_alone(Word pointer, Word queue);

/* gaps.c */
typedef enum { WRITES = 1, ORDERS = 2, LAUNCHES = 4 } Effects;
void note_gap(JournalGap gap);
void note_unfollowed(Word stream, Effects effects);

/* graph_memory.c */
Word guard_in_graph(Word own, size_t size, Word stream); /* 0 if the graph's own memory has to serve */
Word graphs_own_for(Word buffer);                        /* 0 for any other address */
Status free_in_graph(Call *call, const Event *event);
void forget_graph_buffer(Word buffer); /* with the lock */

/* waits.c */
bool start_thread(pthread_t *thread, void *(*work)(void *), void *argument); /* with all signals blocked */
bool has_joined(pthread_t thread, unsigned milliseconds);
bool wait_for_gpu(Word context); /* returns whether all its work so far has ended */
void finish_own_waits(void);
void wait_for_faults(Word context);

/* sharing.c */
void grant_access_to_opened(int device);
void close_opened_in(Word context);
int file_of(Word address); /* returns a descriptor for the mapped memory there, or -1 */
bool send_file(int peer, int file);

/* tensors.c */
void cudafault_follow_pytorch(void);
Allocation *tensor_starting_at(Word address); /* these two with the lock */
Allocation *tensor_holding(Word address);     /* known only while launches are scanned */
bool follows_pytorch(void);
bool is_allocating_for_pytorch(void);
void *symbol_in(const char *library, const char *name);
bool is_pytorchs_allocator(Word allocator);
Shape shape_outside_pool(void); /* of the tensor that this thread is giving an allocation of its own */

/* operators.c */
typedef struct {
  Blob forward, backward; /* the Python frames that made an autograd node, and those that called `backward()` */
} Backward;
Backward running_backward(void); /* all 0 unless this is one of autograd's threads */
Shape take_shape(void);          /* of the tensor that this thread is allocating, once */

/* unpooled.c */
Word allocate_unpooled(size_t size, int device, Word stream); /* 0 if the pool has to serve */
bool free_unpooled(Word start);                               /* returns whether it was one of these */
void note_pool_usage(unsigned device, size_t allocated, size_t reserved);

/* transfers.c */
enum { SYNCHRONOUS = 0, ASYNCHRONOUS = 8 }; /* a memset's variant adds its element size */
bool read_copy_node(Word node, Transfer *written);
void find_addresses(Word from, size_t size);

/* streams.c */
/* Calls the driver with this context current, and then puts the thread's own back. */
#define DRIVER_IN(context, ...)                            \
  ({                                                       \
    Word wanted_ = (context), own_ = current_context();    \
    if (wanted_ != own_) DRIVER(cuCtxSetCurrent, wanted_); \
    Status status_ = DRIVER(__VA_ARGS__);                  \
    if (wanted_ != own_) DRIVER(cuCtxSetCurrent, own_);    \
    status_;                                               \
  })
Word current_context(void);                   /* 0 if there is none */
int device_of(Word context);                  /* -1 if it is unknown */
Word stream_of(const Call *call, Word given); /* for a call that puts work into it */
Word queue_of(Word context, Word stream);     /* a key that is unique even for default streams */
void note_work(Word queue);                   /* 0 is an unknown one */
Word work_so_far(void);                       /* these two with the lock */
bool is_only_queue_since(Word queue, Word work);
uint16_t stream_flags(Word stream);
bool any_capture(void);
int relax_capture(void); /* lets this thread make calls that a capture forbids; returns what to restore */
void restore_capture(int mode);
void wait_for_faults_everywhere(void);

/* launches.c */
enum { MAX_ARGUMENT_BYTES = 4096, MAX_PARAMETERS = 256 };
typedef struct {
  Blob name;
  Word launches, stem;
  unsigned watch_generation;
  bool watched, was_asked_about, is_counted;
  uint32_t module;     /* the only one that has a kernel of this name, or else SEVERAL_MODULES */
  int occasion;        /* of the scans after it, once that is known */
  const char *formats; /* a digit for what each parameter points to, once that has been asked */
  char text[];
} KernelName;
typedef struct {
  Launch launch;
  char arguments[MAX_ARGUMENT_BYTES];
  bool is_partial; /* some of its arguments are unknown */
  Word integers;   /* a hash of the arguments that are small integers */
  size_t pointer_count;
  struct {
    uint16_t number, at;
  } pointers[MAX_PARAMETERS]; /* the parameters that have a pointer's size, while launches are scanned */
} Described;
KernelName *describe_launch(Word function, Geometry geometry, void **parameters, void **extra, Described *described);
Blob intern_attributes(const LaunchAttribute *attributes, unsigned count);
void forget_functions(void); /* with the lock */

/* fills.c */
void fill_new(Word start, size_t size, Word stream, Shape shape); /* stream 0 is any */
void await_fill(Word stream, const Event *use);
void drop_fill_stream(Word context);

/* contents.c */
void learn_noted_format(const char *arguments, uint16_t noted); /* with the lock. Its format is above its offset */
bool needs_fill(Word start);
void note_filled(Word start, Word stream, bool is_captured);
void forget_fills_in(Word stream);
bool is_narrow(Shape shape);

/* scans.c */
typedef struct Scan Scan;
Scan *scan_before_launch(const Event *event, KernelName *name, const Described *described); /* returns the one after */
void scan_after_launch(Scan *scan, bool has_launched);
void scan_before_transfer(const Event *event);
void scan_after_transfer(const Event *event);
void note_inputs(const Event *event, const char *arguments); /* once its stream is idle */
void count_scan(bool is_scanned);                            /* with the lock */

/* scanner.c */
bool can_scan(Word context);
bool launch_scan(const Event *event, Batch *batch, unsigned count);
bool is_scan_kernel(Word function);
void read_scans(void);
uint32_t watch_for_free(Word start, Word size); /* these two with the lock. 0 says that it can't be watched */
void note_freed(uint32_t watch);
void drop_scanner(Word context);

/* lineage.c: with the lock */
void take_result(const Row *row);
void release_contents(Contents *contents);
void note_last_nan(void);
void start_sightings_afresh(void);

/* graphs.c */
Word last_captured(Word stream); /* the node, or 0 */
void note_captured_launch(const Event *event);

/* modules.c */
enum { FROM_FILE = 1, AS_LIBRARY = 2 };
bool find_global(Word module, const char *name, bool is_library, Word *address, size_t *size);

/* images.c */
typedef struct {
  uint32_t magic, version;
  const char *image;
  void *more;
} Wrapper; /* the CUDA runtime puts one around each fat binary */
bool is_fat_binary(const char *image);
bool is_wrapper(const char *image);
Bytes image_given_to(const Call *call); /* the caller frees one that was read from a file */
void keep_image(const Call *call);
Bytes copy_of_image(uint32_t module); /* the caller frees it */
Word handle_if_it_may_write_variables(uint32_t module);
void drop_image(Word handle); /* these three with the lock */
uint32_t module_number(Word handle);
bool is_library(uint32_t module);

/* variables.c */
void learn_variables(uint32_t module, Word context);
void copy_variables(const Event *event);
Bytes copied_variables(uint32_t module, Word context); /* the caller frees them */
void note_variable_write(Word address);                /* these two with the lock */
void drop_variables(uint32_t module, Word context);    /* those of either */

/* connection.c */
typedef struct {
  int peer;      /* -1 if there is none */
  Word deadline; /* 0 if there is none */
} Connection;
Connection open_question(const char *folder, Word deadline, Word topic, Bytes head, Bytes body);
char *read_answer(Connection connection, size_t *size); /* closes it; the caller frees the answer, or it is NULL */
bool send_all(Connection connection, Bytes bytes);
bool receive_all(Connection connection, void *data, size_t size);

/* handover.c */
char *ask_keeper(Topic topic, Bytes about);
void keep_ipc_handle(Word start);
void drop_ipc_handle(Word start); /* with the lock */
void hand_over_fault(Word failed_at);
Word count_wanted(KernelName *name, Word launches); /* returns 0 for a kernel that `cudafault capture` doesn't name */
void hand_over_if_wanted(const Event *event, Word counted, const char *arguments); /* NULL for a graph */
void offer_sample(const Event *event, Word function, Word integers);

/* plugin.c */
const Plan *current_plan(void);        /* NULL unless a fault is armed */
void notify_plugin(Question question); /* returns once the plugin has answered */
char *ask_plugin(Question question, Bytes head, Bytes body, size_t *size);

/* gate.c */
void watch_module(Word handle, bool is_library, bool gated, const char *names);
void unwatch(Word handle_or_context);
bool is_watched(KernelName *name); /* with the lock */
void prepare_launch(const Event *event, bool watched, const char *arguments, size_t size);

/* inspection.c */
Word stem_of(const char *kernel);
Blob note_on_kernel(const KernelName *name); /* with the lock */
Word with_small_integer(Word hash, const void *parameter, size_t size);
Word find_note(const Event *event, Described *described); /* with the lock; returns its call if its kind is new */
void inspect_soon(const Call *call, const Event *event, Word to_inspect, const char *arguments);
void finish_inspections(void);
void abandon_inspections(void);
void inspect_watched(const Event *event, const char *arguments);

/* probes.c */
enum { MAX_PER_LAUNCH = 4 };
typedef struct {
  Word launch, address, before, after;
} Probe;
size_t find_element(const Element *element, const char *arguments, size_t size, Word found[static MAX_PER_LAUNCH]);
Status forward_launch(Call *call, const Event *event, const char *arguments, size_t size);

/* signals.c */
Probe *next_probe(void);          /* with the lock */
Word share_signals(Word context); /* returns the page's address on the GPU, or 0 */
void unshare_signals(Word context);
bool may_mark(const Event *event); /* with the lock */
void mark_next_launch(void);       /* with the lock */
void mark_launch(const Event *event, Word signals);
void break_chain(const Event *event);
uint32_t expect_end(const Event *launch); /* these three with the lock. A ticket of 0 is none */
void note_end(uint32_t ticket, bool has_ended);
Word marks_before(Word sequence); /* changes whenever a stream reaches a launch that was made before this */
void copy_marks(Header *header);
void offer_to_debugger(void);
void await_debugger(bool gated);
