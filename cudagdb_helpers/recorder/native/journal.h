/* Defines the journal's format. docs/internals/journal-format.md describes it, and journal.py reads it. */
#pragma once
#include <stdbool.h>

#include "driver.h"

enum { JOURNAL_VERSION = 2, HEADER_BYTES = 4096, HEAP_BYTES = 16 << 20, LIVE_SLOTS = 1 << 17, RING_SLOTS = 1 << 17 };

enum { MARKS = 512 };

typedef uint32_t Blob; /* an offset into the heap; 0 is unknown */

typedef enum {
  MORE = 1,
  ALLOCATE,
  FREE,
  COPY,
  MEMSET,
  LOAD_MODULE,
  UNLOAD_MODULE,
  LAUNCH,
  LAUNCH_FAILED,
  BEGIN_CAPTURE,
  END_CAPTURE,
  REPLAY,
  RECORD_EVENT,
  WAIT_EVENT,
  SYNC_STREAM,
  SYNC_EVENT,
  SYNC_CONTEXT,
  RESET_CONTEXT,
  DEVICE_ERROR,
  SHARE,
  NOTE,
  TENSOR_MAP,
  UNSEEN_WRITE,
  UNSEEN_ORDER,
  COUNTERS
} Kind;

typedef enum {
  CAPTURED = 1,
  NON_BLOCKING = 2,
  IN_STREAM = 4,
  EDITED = 8,
  UNMARKED = 16,
  PARTIAL = 32,
  SHARED = 64,
  ADDRESS_SENT = 128,
  COUNTED = 256,
  WITH_EDITS = 512
} EventFlag;
typedef enum { DEVICE = 1, MANAGED, HOST, STREAM_ORDERED, GRAPH, MAPPED, IMPORTED, TENSOR, ROUNDED_TENSOR } MemoryKind;
typedef enum {
  DISK_FULL = 1,
  HEAP_FULL = 2,
  TOO_MANY_ALLOCATIONS = 4,
  UNCOUNTED_LAUNCHES = 8,
  UNLISTED_MEMORY = 16,
  SHARED_MAPPINGS = 32,
  SHARED_EVENTS = 64,
  UNSEARCHED_COPIES = 128,
  UNMARKED_LAUNCHES = 256
} JournalGap;
typedef enum { EXITED = 1, ABORTED, ABORTED_BY_DRIVER } Ending;

typedef struct {
  char magic[8];
  uint32_t version, gaps, pid, parent;
  Word started, next, launches, failed_launches;
  Word marks; /* the address, in the process, of the last launch that each stream started */
  Word failed_at;
  uint32_t error, heap_used, live_used;
  Blob host, command, settings, rank;
  uint32_t unguarded;
  Word guarded_peak;
  uint32_t ending;
  Blob sightings;                            /* the latest */
  uint32_t scanned, unscanned;               /* launches */
  uint32_t unscanned_copies, excused_copies; /* to the host */
  uint32_t has_several_streams;
  uint32_t has_scanned_own_graph;                         /* one that the program captured without PyTorch */
  uint32_t reached[MARKS] __attribute__((aligned(2048))); /* the marks, when the first error was returned */
} Header;

enum { SHAPE_AXES = 6 };

/* Describes the PyTorch tensor that a block was allocated for. */
typedef struct {
  uint8_t type; /* one more than PyTorch's ScalarType; 0 is unknown */
  uint8_t rank;
  uint8_t nesting[SHAPE_AXES]; /* for each dimension, how many lie outside it in memory */
  uint32_t sizes[SHAPE_AXES];
} Shape;

/* In a stack's blob, these stand in the place of a library, before a blob of Python frames. */
enum { FORWARD_CALL = 1, BACKWARD_CALL };
/* A Python frame keeps the columns of its running expression above its line and its function's blob. */
enum { LINE_BITS = 20, BLOB_BITS = 24 };

typedef struct {
  Word address, size, born, born_stream;
  Blob born_stack;
  uint32_t kind;
  Shape shape;
} Block;

typedef struct {
  Word to, from, size, pitch, rows, value;
} Transfer;

typedef struct {
  Word number;
  Blob name, layout;
  Geometry geometry;
  uint32_t argument_bytes;
  uint32_t module; /* counted from 1 as modules are loaded; 0 is unknown */
  Blob attributes; /* KeptAttributes */
  Blob note;       /* what Python noted about an earlier launch of the same kind */
  uint32_t unused;
} Launch;

typedef struct {
  int id, value[3];
} KeptAttribute;

typedef struct {
  Word graph, number, made;
  Blob nodes;
  uint32_t count_bytes, edit_bytes;
} Replay;

/* Comes before an edited kernel's Launch and arguments, in the bytes that follow a Replay. */
typedef struct {
  Word place, made;
} Edit;

typedef struct {
  Word handle, value;
} Other;

typedef struct {
  Word sequence;
  uint32_t check;
  uint16_t kind, flags;
  uint32_t thread;
  Blob stack, test;
  uint32_t unused;
  Word time, context, stream;
  union {
    Block block;
    Transfer transfer;
    Launch launch;
    Replay replay;
    Other other;
    char payload[72];
  };
} Event;
_Static_assert(sizeof(Event) == 128, "the reader counts on this");

/* Says which launch left odd elements in a buffer. The launch is all 0 if that is unknown, or if none did. */
typedef struct {
  Event launch;
  Block block;
  Word first; /* the address of the first such element */
  uint32_t count, format;
  uint32_t replay, unused; /* of a captured launch's graph */
} Source;

/* Describes a buffer of the launch that made a NaN, by where its pointer lies in the arguments. */
typedef struct {
  Source source;
  uint32_t place, format, oddity, unused;
} Role;

typedef enum { REACHED_HOST = 1, USED_AT_END, COPIED_UNWRITTEN, ABOUT_TO_RUN, MAY_HAVE_REACHED_HOST } Reason;
enum { MAX_ROLES = 9 };

/* Is kept in the heap, with only the roles that it has. */
typedef struct {
  Blob earlier;
  uint32_t reason;
  Event seen;
  Role roles[MAX_ROLES];
} Sighting;

Header *open_header(void); /* NULL if there is no journal yet */

/* All of these need the lock. Without a journal they do nothing. */
Header *journal_header(void);
Word next_sequence(void); /* 0 if there is no journal */
Blob intern(const void *data, size_t size);
Blob intern_text(const char *text);
Blob python_frames_in(Blob stack);
void append(Event *event, const void *more, size_t size);
int keep_live(const Event *event);
void flag_live(int slot, uint16_t flags);
void drop_live(int slot);
