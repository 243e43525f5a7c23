/* What the recorder and `cudafault` say to each other when a launch is taken out of a process.
 *
 * The rules of plan.h hold here too. Each conversation opens as a question to the plugin does.
 */
#pragma once
#include <stdint.h>

/* A process whose kernel has faulted is held for no longer than this before it is told. */
enum { HAND_OVER_MILLISECONDS = 1900 };
enum { IPC_HANDLE_BYTES = 64 };

typedef enum {
  ABOUT_VARIABLES = 16,  /* with a module's image. The answer names the variables that its kernels may write */
  ABOUT_KERNEL = 17,     /* with a name. The answer is empty unless `cudafault capture` counts its launches */
  HAND_OVER = 18,        /* with a Moment. Requests then come the other way, until the connection is closed */
  ABOUT_PARAMETERS = 19, /* with a kernel's name. The answer has a digit for the Format of each parameter's elements */
  ABOUT_LAUNCH = 20      /* with a Moment. The answer is empty unless that launch is to be checked for races */
} Topic;

/* Both fields are 0 after a fault. */
typedef struct {
  uint64_t sequence; /* of the launch or the graph's replay that is about to run */
  uint64_t place;    /* of the wanted launch among the counted ones of that replay, from 0 */
} Moment;

/* The answer to a request is its length in 64 bits, and then its bytes. An empty one is a refusal. */
typedef enum {
  NAME_DEVICE = 1,    /* `subject` is a context, and the answer is its device's UUID */
  SEND_MODULE = 2,    /* `subject` is a module's number, and the answer is its image */
  SEND_VARIABLES = 3, /* of module `subject` in context `detail`: for each, a SentVariable, its name and its bytes */
  SHARE_MEMORY = 4,   /* `subject` is an address, and the answer is a Shared */
  READ_MEMORY = 5     /* `detail` bytes at the address `subject` */
} Demand;

typedef struct {
  uint64_t demand;
  uint64_t subject;
  uint64_t detail;
} KeeperRequest;

typedef struct {
  uint64_t address;
  uint64_t size;
  uint64_t name_size;
  uint64_t is_current; /* if 0, a kernel may have written it since these bytes were copied */
} SentVariable;

typedef struct {
  uint64_t start;
  uint64_t size;                        /* 0 for a guarded buffer, whose mapping is the pages that it touches */
  uint64_t is_file;                     /* a message with the mapping's file descriptor follows */
  uint8_t ipc_handle[IPC_HANDLE_BYTES]; /* otherwise */
} Shared;
