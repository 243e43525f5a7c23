/* Declares what contents.c and scans.c, which order scans, share with lineage.c, which follows their results. */
#pragma once
#include "recorder.h"

enum { MAX_SCANNED_BYTES = 1 << 30 };

/* The program put it there, a loss scaler has seen it, or the memory held it before the buffer's first use. */
typedef enum { NO_EXCUSE, GIVEN, SKIPPED, STALE } Excuse;
typedef struct Lineage Lineage;

/* Holds what the latest scan found in a buffer, and where that came from. It lasts until its last scan has reported. */
struct Contents {
  unsigned references;
  Block block;
  Format format;
  Word context;
  Word filled_in; /* the stream that has its fill, until it is first used */
  bool is_frameworks, needs_look, was_written;
  bool was_given; /* to a launch or a copy. This one is as the host sees it, and the rest as far as the GPU has got */
  Cell found[ODDITIES];
  Lineage *nan; /* of an untyped buffer: where any NaN in it would be from */
  bool may_hold_nan;
  Excuse excuses[ODDITIES];
  Source infinity, unwritten;
};

typedef enum {
  LOOK,           /* at a buffer whose type has just been learnt, or that a graph has filled */
  AFTER_LAUNCH,   /* of the buffers in its arguments */
  AFTER_OPERATOR, /* the same, for a library's kernel that writes a new tensor and no other, or else works in place */
  AFTER_FILLER,   /* the same, for a kernel that only writes a value that it was given */
  AFTER_SCALER,   /* the same, for the kernel with which a loss scaler decides to skip a step */
  AFTER_COPY,     /* of its destination, and its source if that is on the GPU */
  BEFORE_COPY     /* of the part that goes to the host */
} Occasion;

typedef struct {
  Scan *scan;
  Contents *contents;
  Format format;  /* as it was when the scan was ordered. Only a format that can be judged gets a result */
  uint32_t place; /* of its pointer in the launch's arguments */
  uint32_t watch; /* see Extent */
  bool is_result; /* of an operator, which has allocated it */
  bool is_spared; /* it is taken to be only read, and gets no result */
  Cell found[ODDITIES];
} Part;

struct Scan {
  Event event;
  Occasion occasion;
  bool is_token;   /* it reads nothing, and only keeps its place among the others */
  bool has_unseen; /* its launch was also given memory that is never scanned */
  uint32_t expected, reported, runs, count;
  uint32_t ticket; /* for the mark of the next launch in its stream */
  Part parts[];
};

static inline bool is_integer(Format format) { return format == INT32 || format == INT64; }
static inline bool can_judge(Format format) { return format != UNTYPED && format != OTHER; }
static inline size_t width_of(Format format) { return (size_t[]){1, 8, 4, 2, 2, 1, 1, 4, 8, 1}[format]; }
static inline Word word_at(const char *bytes, size_t at) {
  Word word;
  return memcpy(&word, bytes + at, sizeof word), word;
}

/* contents.c */
void learn_from_signature(KernelName *name, const Described *described); /* all below this need the lock */
Contents *contents_at(Word address);
bool has_typed_buffer(void);
void note_written_whole(const Contents *result);

/* lineage.c */
unsigned add_odd_input(Role roles[static MAX_ROLES], unsigned count, const Contents *input, uint32_t place);
void add_sighting(Reason reason, const Event *seen, const Role *roles, unsigned count);
void discard(Scan *scan);
void conclude(Scan *scan); /* once all its results are in */
