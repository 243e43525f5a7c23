/* Tracks the driver's stream-ordered pools. A guarded buffer can stand in only for plain memory of this device. */
#include "recorder.h"

static Map devices; /* from a pool that the program made to its device, counted from 1, if its memory is plain */

Status on_create_pool(Call *call) {
  Status status = forward(call);
  if (status) return status;
  const MemoryProperties *properties =
      (const MemoryProperties *)call->arguments[1]; /* a pool's properties start alike */
  bool is_plain = properties->type == PINNED && properties->location.type == ON_DEVICE && !properties->handle_types;
  lock();
  map_set(&devices, *(Word *)call->arguments[0], is_plain ? properties->location.id + 1 : 0);
  unlock();
  return status;
}

Status on_open_pool(Call *call) {
  Status status = forward(call);
  const Access *access = (const Access *)call->arguments[1];
  for (Word n = 0; !status && n < call->arguments[2]; n++)
    if (access[n].flags && access[n].location.type == ON_DEVICE) grant_peer_access(access[n].location.id);
  return status;
}

static bool is_of_other_context(Word stream) {
  Word current, its;
  return !DRIVER(cuCtxGetCurrent, &current) && !DRIVER(cuStreamGetCtx, stream, &its) && its != current;
}

bool is_plain_pool(Word pool, Word stream) {
  int device, mode = relax_capture();
  Word standard;
  bool is_known = !DRIVER(cuCtxGetDevice, &device) && !is_of_other_context(stream) &&
                  !DRIVER(cuDeviceGetDefaultMemPool, &standard, device) &&
                  (pool || !DRIVER(cuDeviceGetMemPool, &pool, device));
  restore_capture(mode);
  lock();
  bool is_plain = is_known && (pool == standard || map_get(&devices, pool) == device + 1ul);
  unlock();
  return is_plain;
}
