/* Fills each new guarded buffer with a pattern, so that a use of memory that was never written shows. See scan.h. */
#include "recorder.h"

enum { STREAM_NON_BLOCKING = 1, NO_TIMING = 2 };

static Map own_streams; /* by context */

static Word own_stream(Word context) {
  Word stream = LOCKED(map_get(&own_streams, context));
  if (!stream && !DRIVER(cuStreamCreate, &stream, STREAM_NON_BLOCKING)) LOCKED(map_set(&own_streams, context, stream));
  return stream;
}

/* With no stream, any stream may use the buffer once the call returns, so the fill has to have ended by then. */
void fill_new(Word start, size_t size, Word stream, Shape shape) {
  if (!settings.fills || !needs_fill(start)) return;
  int mode = stream ? 0 : relax_capture();
  Word used = stream ?: own_stream(current_context());
  bool is_filled =
      used && !DRIVER(cuMemsetD16Async, start, is_narrow(shape) ? NARROW_FILL : FILL, (size + 1) / 2, used);
  if (is_filled && !stream) DRIVER(cuStreamSynchronize, used);
  if (!stream) restore_capture(mode);
  if (is_filled) note_filled(start, stream, stream_flags(stream) & CAPTURED);
}

/* A program need not order a new tensor's first use after its allocation, but the fill must not land on that work. */
void await_fill(Word stream, const Event *use) {
  Word event;
  if (use->flags & CAPTURED || stream_flags(stream) & CAPTURED || DRIVER(cuEventCreate, &event, NO_TIMING)) return;
  if (!DRIVER(cuEventRecord, event, stream)) DRIVER(cuStreamWaitEvent, use->stream, event, 0);
  DRIVER(cuEventDestroy_v2, event);
}

void drop_fill_stream(Word context) { LOCKED(map_set(&own_streams, context, 0)); }
void forget_fills(void) { map_clear(&own_streams, false); }
