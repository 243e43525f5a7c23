/* When a guarded slot may be lent to its next user before its last one is known to have ended.
 *
 * While all work goes into one stream, the next user follows the last, so it need not wait.
 */
#include "recorder.h"

static struct {
  Word context, stream;
  bool has_others, has_lent;             /* these four are written under the guards' lock */
  Word begun, ended, ended_by_last_wait; /* calls for other streams; under the recorder's own lock */
} sole;
static __thread unsigned ending; /* how many of them end when this thread's call returns */

/* 0 if there is none, or no guards. */
static Word guarded_context(void) {
  Word context = 0;
  return settings.guard && !DRIVER(cuCtxGetCurrent, &context) ? context : 0;
}

/* The first stream is the sole one. Before another gets work, the last users of what was lent have to end. */
static void admit_stream(Word context, Word stream) {
  lock_guards();
  bool is_first = !sole.stream && stream != PER_THREAD_STREAM;
  if (is_first) STORE(sole.context, context), STORE(sole.stream, stream);
  bool is_other = stream != sole.stream || context != sole.context;
  if (is_other && sole.has_lent && !sole.has_others) {
    DRIVER(cuCtxSetCurrent, sole.context);
    note_status(DRIVER(cuCtxSynchronize));
    DRIVER(cuCtxSetCurrent, context);
  }
  if (is_other) STORE(sole.has_others, true);
  unlock_guards();
}

void note_stream(Word stream) {
  Word context = guarded_context();
  if (!context) return;
  if (!LOAD(sole.stream) && !LOAD(sole.has_others)) admit_stream(context, stream);
  if (LOAD(sole.stream) == stream && LOAD(sole.context) == context) return;
  lock();
  sole.begun++;
  unlock();
  if (!LOAD(sole.has_others)) admit_stream(context, stream);
  ending += context == LOAD(sole.context); /* no wait here vouches for another context's work */
}

/* Another stream that runs kernels counts for good: to admit it again might wait for a kernel that waits for it. */
void note_kernel(void) { ending = 0; }

void stop_lending(void) {
  Word context = guarded_context();
  if (context) admit_stream(context, PER_THREAD_STREAM);
}

void note_return(void) {
  if (!ending) return;
  lock();
  sole.ended += ending, ending = 0;
  unlock();
}

bool may_lend(void) { return sole.stream && !sole.has_others && !settings.quarantine && !any_capture(); }
void note_loan(void) { sole.has_lent = true; }

/* Libraries use streams of their own as they start. Those are idle if none had a call between two waits. */
void note_wait(Word context) {
  if (context != sole.context) return;
  lock();
  if (sole.begun == sole.ended_by_last_wait) STORE(sole.has_others, false), sole.has_lent = false;
  sole.ended_by_last_wait = sole.ended;
  unlock();
}

void forget_loans(void) { memset(&sole, 0, sizeof sole); }
