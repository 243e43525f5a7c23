/* Defines what the recorder and the kernels of scan.cu say to each other. model/sightings.py mirrors the enums. */
#pragma once
#include <stdint.h>

/* An element's type. A buffer of an OTHER type is known to hold nothing that a scan can judge. */
typedef enum { UNTYPED, FLOAT64, FLOAT32, BFLOAT16, FLOAT16, E4M3, E5M2, INT32, INT64, OTHER } Format;
/* In integers, a NaN's place is taken by a value near the fill, as a sum into unwritten memory is. */
typedef enum { NOT_A_NUMBER, INFINITE, UNWRITTEN, ODDITIES } Oddity;

/* New memory is filled with these 16 bits, which are a NaN in every type of 16 bits or more, but not one that the GPU
   computes. As an integer they are far beyond any index. Floats of 8 bits get the second. */
enum { FILL = 0x7ff5, NARROW_FILL = 0xffff };
enum { BATCH = 32, SCAN_THREADS = 256, BYTES_PER_BLOCK = 16384, LOG_ROWS = 1 << 16, ACCUMULATORS = 1 << 14 };
enum { WATCHES = 1 << 18 };

typedef struct {
  uint64_t start, tag; /* the tag comes back with the result */
  uint32_t size;
  uint32_t format : 8, watch : 24; /* in a graph: the log's flag that is set once this memory is gone, or else 0 */
} Extent;

typedef struct {
  uint64_t log;
  uint32_t accumulator, unused; /* the first that the extents use, one each */
  Extent extents[BATCH];
} Batch;

/* One store writes a cell, so the host can trust it once its stamp is one more than its row's number. */
typedef struct {
  uint32_t stamp, count;
  uint64_t first; /* the lowest address of such an element */
} __attribute__((aligned(16))) Cell;

typedef struct {
  Cell found[ODDITIES], tag; /* the last holds the extent's tag in place of an address */
} Row;

typedef struct {
  Row rows[LOG_ROWS];
  uint8_t is_freed[WATCHES];
} Log;
