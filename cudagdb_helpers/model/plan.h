/* The plan, a gate's table and the recorder's questions: all that the plugin and the recorder must agree on.
 *
 * The recorder includes this file and plan_layout.py parses it, so write one field to a declaration, and give every
 * constant its value. Raise PLAN_VERSION with any change. `version` and WRONG_VERSION are the same in every version.
 */
#pragma once
#include <stdint.h>

enum { PLAN_VERSION = 6, PLAN_RANGES = 32, PATTERN_BYTES = 2048, TABLE_ROWS = 1023, ASKED_DEVICES = 16 };

/* A half-open range of addresses, after the gate's mask has been applied to them. */
typedef struct {
  uint64_t start;
  uint64_t end;
} Range;

/* Element and Plan carry the classes of the same names in stops.py, which explain their fields. */
typedef struct {
  uint64_t allocation_size;
  uint64_t offset;
  uint64_t size;
} Element;

typedef struct {
  uint32_t version;
  uint8_t armed;
  uint8_t use_allocations;
  uint8_t distrust_other_streams;
  uint8_t hold_for_debugger;
  uint32_t all_threads;
  uint32_t head_start;
  uint64_t static_shared;
  uint64_t access_size;
  uint64_t overrun_size;
  uint64_t overrun_offset;
  uint64_t inspected;
  Element probed;
  Element written;
  uint64_t writing_launch;
  uint64_t harmless_count;
  Range harmless[PLAN_RANGES];
  uint8_t name_patterns[PATTERN_BYTES]; /* each follows its length, and a length of 0 ends them */
} Plan;

/* A global variable of each gated module. The recorder writes it before a launch, and the gates read it. */
typedef struct {
  uint32_t all_threads;       /* if 0, only the reported thread is tested */
  uint32_t head_start;        /* how many times a suspect warp sleeps to let the reported thread arrive first */
  uint64_t signals;           /* the address of the GateSignals, or 0 */
  Range harmless[TABLE_ROWS]; /* a row that ends at 0 ends the list */
  uint64_t passes;            /* a gate that counts one thread's passes keeps the number here */
} GateTable;

/* Host memory through which a gate asks for a debugger. */
typedef struct {
  uint64_t hold;    /* while the recorder keeps this set, suspect warps wait in the gate */
  uint64_t waiting; /* a waiting warp sets this */
} GateSignals;

/* A question on the socket starts with three 64-bit words: its kind, the process id and the length of the rest. */
typedef enum {
  ABOUT_LIBRARY = 1,
  ABOUT_MODULE = 2,
  MODULE_REJECTED = 3,
  WANT_DEBUGGER = 4,
  MAY_WANT_DEBUGGER = 5,
  WRONG_VERSION = 6
} Question;

/* In the answer about a module, each name starts with one of these letters. An answer that starts with
 * COMPILE_FIRST asks to be shown the machine code that the driver makes of the module's PTX.
 */
enum { KERNEL_NAME = 'k', TABLE_NAME = 't', VARIABLE_NAME = 'v', COMPILE_FIRST = 'c' };
