/* Makes the recorder's own waits for the GPU, which the program didn't ask for.
 *
 * A running kernel may itself be waiting for the thread that we are in, so such a wait must be able to give up. A
 * thread of our own makes the driver's call, which holds up no other call. The caller stays for as long as the GPU gets
 * on with the work that it already had.
 */
#include "recorder.h"

#include <signal.h>

enum { TICK_MILLISECONDS = 10, BRIEF_MILLISECONDS = 100, STALL_MILLISECONDS = 1000, FAULT_MILLISECONDS = 10000 };

typedef struct {
  Word context;
  Status status;
  bool has_ended, is_abandoned;
} Wait;

static Map abandoned; /* from a context to the number of its waits that were given up, and have not ended since */
static unsigned waiting;

bool start_thread(pthread_t *thread, void *(*work)(void *), void *argument) {
  sigset_t all, before;
  sigfillset(&all), pthread_sigmask(SIG_SETMASK, &all, &before);
  bool has_started = !pthread_create(thread, NULL, work, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return has_started;
}

bool has_joined(pthread_t thread, unsigned milliseconds) {
  Word until = now() + milliseconds * MILLISECOND;
  return !pthread_timedjoin_np(thread, NULL, &(struct timespec){until / 1000000000, until % 1000000000});
}

static void *synchronise(void *data) {
  Wait *wait = data;
  Status status = DRIVER(cuCtxSetCurrent, wait->context);
  if (!status) status = DRIVER(cuCtxSynchronize);
  HOLD_LOCK;
  wait->status = status, wait->has_ended = true;
  if (wait->is_abandoned) map_set(&abandoned, wait->context, map_get(&abandoned, wait->context) - 1), free(wait);
  return NULL;
}

/* The time limit is counted in ticks, not read off a clock, since a debugger may pause the process. */
static bool join_while_moving(pthread_t thread, Word began, unsigned time_limit) {
  Word reached = marks_before(began);
  for (unsigned still = 0; still < time_limit; still += TICK_MILLISECONDS) {
    if (has_joined(thread, TICK_MILLISECONDS)) return true;
    if (reached != marks_before(began)) reached = marks_before(began), still = 0;
  }
  return false;
}

static bool wait_in_thread(Word context, Word began, unsigned time_limit) {
  pthread_t thread;
  Wait *wait = malloc(sizeof *wait);
  if (wait) *wait = (Wait){.context = context};
  if (!wait || !start_thread(&thread, synchronise, wait)) return free(wait), false;
  if (!join_while_moving(thread, began, time_limit)) pthread_detach(thread);
  lock();
  Wait seen = *wait;
  if (wait->has_ended) free(wait);
  else wait->is_abandoned = true, map_set(&abandoned, context, map_get(&abandoned, context) + 1);
  unlock();
  note_status(seen.status, "");
  return seen.has_ended && !seen.status;
}

static bool wait_for(Word context, unsigned time_limit, bool despite_abandoned) {
  lock();
  bool may_wait = context && !any_capture() && (despite_abandoned || !map_get(&abandoned, context));
  Word began = next_sequence();
  STORE(waiting, waiting + may_wait);
  unlock();
  if (!may_wait) return false;
  bool has_finished = wait_in_thread(context, began, time_limit);
  LOCKED(STORE(waiting, waiting - 1));
  return has_finished;
}

bool wait_for_gpu(Word context) { return wait_for(context, STALL_MILLISECONDS, false); }

/* A wait that reached the driver after a capture had begun would spoil the capture. */
void finish_own_waits(void) {
  while (LOAD(waiting)) usleep(1000);
}

/* A kernel's fault is seen only by a call that waits, which a program may never make. */
void wait_for_faults(Word context) {
  bool may_delay = settings.guard || !settings.silent; /* a watched job must end when it would have */
  if (settings.marks) wait_for(context, may_delay ? FAULT_MILLISECONDS : BRIEF_MILLISECONDS, true);
}

void forget_waits(void) { map_clear(&abandoned, false), waiting = 0; }
