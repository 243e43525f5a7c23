/* Tracks contexts, streams, captures, and the waits that put work in order. */
#include "recorder.h"

enum { STREAM_NON_BLOCKING = 1, RELAXED_CAPTURE = 2, WRONG_THREAD = 908 };

static Map non_blocking, capturing;
static int captures;
static Word primary_contexts[MAX_DEVICES];
static struct {
  Word count, queue; /* the calls that have put work into a stream, and the stream of the latest */
  Word elsewhere;    /* the number of the latest that was for another */
} work;

Word current_context(void) {
  Word context = 0;
  DRIVER(cuCtxGetCurrent, &context);
  return context;
}

int device_of(Word context) {
  int device = 0;
  while (device < MAX_DEVICES && LOAD(primary_contexts[device]) != context) device++;
  return device < MAX_DEVICES || !DRIVER_IN(context, cuCtxGetDevice, &device) ? device : -1;
}

Word queue_of(Word context, Word stream) {
  return stream > PER_THREAD_STREAM ? stream : mix(mix(0, context), stream == LEGACY_STREAM ? 0 : this_thread());
}

void note_work(Word queue) {
  HOLD_LOCK;
  if (queue != work.queue) work.elsewhere = work.count, work.queue = queue;
  work.count++;
}

Word work_so_far(void) { return work.count; }
bool is_only_queue_since(Word queue, Word since) {
  return (queue == work.queue ? work.elsewhere : work.count) <= since;
}

static Word named_stream(const Call *call, Word given) {
  return given ? given : call->per_thread ? PER_THREAD_STREAM : LEGACY_STREAM;
}

Word stream_of(const Call *call, Word given) {
  Word stream = named_stream(call, given);
  if (settings.unpooled) note_work(queue_of(current_context(), stream));
  return stream;
}

bool any_capture(void) { return LOAD(captures) > 0; }

uint16_t stream_flags(Word stream) {
  if (stream <= LEGACY_STREAM) return 0;
  int state = 0;
  if (any_capture()) DRIVER(cuStreamIsCapturing, stream, &state);
  return LOCKED(map_get(&non_blocking, stream)) | (state ? CAPTURED : 0);
}

int relax_capture(void) {
  int mode = RELAXED_CAPTURE;
  DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
  return mode;
}

void restore_capture(int mode) { DRIVER(cuThreadExchangeStreamCaptureMode, &mode); }

Status on_init(Call *call) {
  LOCKED(journal_header());
  cudafault_follow_pytorch(), offer_to_debugger();
  return forward(call);
}

ON_SUCCESS(on_create_stream) {
  Word flags = call->arguments[call->variant] & STREAM_NON_BLOCKING ? NON_BLOCKING : 0;
  LOCKED(map_set(&non_blocking, *(Word *)call->arguments[0], flags));
}

Status on_destroy_stream(Call *call) {
  LOCKED(map_set(&non_blocking, call->arguments[0], 0)), forget_queue(call->arguments[0]);
  forget_fills_in(call->arguments[0]);
  return forward(call);
}

static void count_capture(Word stream, int change) {
  HOLD_LOCK;
  Word open = map_get(&capturing, stream); /* threads share the name of their default streams */
  if (open || change > 0) map_set(&capturing, stream, open + change), STORE(captures, captures + change);
}

Status on_begin_capture(Call *call) {
  Word stream = stream_of(call, call->arguments[0]);
  count_capture(stream, 1); /* first, so that no other thread starts a wait of ours */
  finish_own_waits();
  Status status = forward(call);
  if (status) count_capture(stream, -1);
  else record_other(BEGIN_CAPTURE, stream, 0, 0);
  return status;
}

Status on_end_capture(Call *call) {
  Word stream = stream_of(call, call->arguments[0]), *graph = (Word *)call->arguments[1];
  Status status = forward(call);
  if (status != WRONG_THREAD) count_capture(stream, -1);
  record_other(END_CAPTURE, stream, !status && graph ? *graph : 0, status);
  return status;
}

ON_SUCCESS(on_record_event) {
  record_other(RECORD_EVENT, named_stream(call, call->arguments[1]), call->arguments[0], 0);
}
ON_SUCCESS(on_wait_event) { record_other(WAIT_EVENT, named_stream(call, call->arguments[0]), call->arguments[1], 0); }

/* A wait vouches only for the work that came before it began, so it notes where the journal stood then. */
static Status forward_wait(Call *call, Kind kind, Word stream, Word handle) {
  Word began = LOCKED(next_sequence());
  Status status = forward(call);
  if (!status) record_other(kind, stream, handle, began), read_scans();
  return status;
}

Status on_sync_stream(Call *call) { return forward_wait(call, SYNC_STREAM, named_stream(call, call->arguments[0]), 0); }
Status on_sync_event(Call *call) { return forward_wait(call, SYNC_EVENT, 0, call->arguments[call->variant]); }
Status on_sync_context(Call *call) {
  return forward_wait(call, SYNC_CONTEXT, 0, call->variant ? call->arguments[0] : 0);
}

void wait_for_faults_everywhere(void) {
  Word current = current_context();
  unsigned flags;
  wait_for_faults(current);
  for (int device = 0, active; device < MAX_DEVICES; device++) {
    Word context = LOAD(primary_contexts[device]);
    if (context && context != current && !DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &active) && active)
      wait_for_faults(context);
  }
  read_scans(), LOCKED(note_last_nan());
}

/* The pytest plugin calls this after each phase of a test. It returns the GPU's free bytes, or 0. */
EXPORT Word cudafault_settle(void) {
  size_t available = 0, total;
  if (!open_header()) return 0;
  wait_for_faults_everywhere(), LOCKED(start_sightings_afresh());
  if (current_context()) DRIVER(cuMemGetInfo_v2, &available, &total);
  return available;
}

static void end_context(Word context) {
  record_other(RESET_CONTEXT, 0, context, 0);
  close_opened_in(context), free_context(context), free_guarded_context(context);
  unwatch(context), unshare_signals(context), drop_scanner(context), drop_fill_stream(context);
  LOCKED(forget_functions(), drop_variables(0, context));
}

Status on_retain_context(Call *call) {
  unsigned device = call->arguments[1];
  if (device < MAX_DEVICES && !LOAD(primary_contexts[device])) offer_to_debugger();
  Status status = forward(call);
  if (!status && device < MAX_DEVICES) STORE(primary_contexts[device], *(Word *)call->arguments[0]);
  cudafault_follow_pytorch();
  return status;
}

/* A release ends the context only if it was the last. */
Status on_release_context(Call *call) {
  unsigned device = call->arguments[0], flags;
  if (call->variant && device < MAX_DEVICES) wait_for_faults(LOAD(primary_contexts[device]));
  Status status = forward(call);
  int active = !call->variant;
  if (status || device >= MAX_DEVICES || !LOAD(primary_contexts[device])) return status;
  if (active) DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &active);
  if (!active) end_context(LOAD(primary_contexts[device]));
  return status;
}

Status on_destroy_context(Call *call) {
  wait_for_faults(call->arguments[0]);
  Status status = forward(call);
  if (!status) end_context(call->arguments[0]);
  return status;
}
