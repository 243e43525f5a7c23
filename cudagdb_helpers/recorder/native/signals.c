/* Shares a page with the GPU, which writes there the launch that each stream has reached and a gate's call for help.
 *
 * In a process that no debugger follows, a warp that is about to fault waits in its gate while `hold` is set. A thread
 * here passes its call on to the plugin, which attaches. So the fault itself picks the process, whichever that is.
 */
#include "recorder.h"

enum { PROBES = 1 << 16, ENDINGS = 1 << 16, PORTABLE_AND_MAPPED = 3, POLL_MICROSECONDS = 20000, SAVED_MARKS = 256 };

static struct {
  GateSignals gate;
  uint32_t marks[MARKS];
  Probe probes[PROBES];
} __attribute__((aligned(4096))) page;

static Word shared_by, on_device; /* the context that registered the page, and its address there */
static Word streams[MARKS];
static size_t stream_count, probe_count;
static bool listening;

Word share_signals(Word context) {
  static pthread_mutex_t sharing = PTHREAD_MUTEX_INITIALIZER;
  if (LOAD(shared_by)) return LOAD(on_device);
  pthread_mutex_lock(&sharing);
  Word address = 0;
  if (!LOAD(shared_by)) {
    if (!DRIVER(cuMemHostRegister_v2, &page, sizeof page, PORTABLE_AND_MAPPED))
      DRIVER(cuMemHostGetDevicePointer_v2, &address, &page, 0);
    STORE(on_device, address), STORE(shared_by, context);
    atexit(wait_for_faults_everywhere); /* registered this late, it runs before the CUDA runtime's own handler */
  }
  pthread_mutex_unlock(&sharing);
  return LOAD(on_device);
}

void unshare_signals(Word context) {
  if (LOAD(shared_by) == context) STORE(shared_by, 0);
}

static Word last_queue; /* of the last launch that was marked, or 0 if the next must be */

/* Replays can't tell apart two launches that a copy lies between, since both then find the later values. */
void mark_next_launch(void) { last_queue = 0; }

/* A mark takes about as long as a launch, so a burst of launches in one stream gets only a few. */
bool may_mark(const Event *event) {
  static Word earned_until;
  Word queue = queue_of(event->context, event->stream), saved = SAVED_MARKS * settings.mark_interval;
  if (earned_until + saved < event->time) earned_until = event->time - saved;
  if (settings.mark_interval && earned_until > event->time && queue == last_queue) return false;
  if (earned_until <= event->time) earned_until += settings.mark_interval;
  return last_queue = queue, true;
}

static size_t slot_of(const Event *event) {
  Word stream = queue_of(event->context, event->stream);
  size_t slot = 0;
  while (slot < stream_count && streams[slot] != stream) slot++;
  if (slot == stream_count && slot < MARKS) streams[stream_count++] = stream;
  return slot;
}

/* A scan's result shows that its launch has ended, so the host can make the next one's mark in place of the GPU. */
static struct Ending {
  uint32_t ticket, slot, next; /* the last is the next launch's mark, or 0 */
  bool has_ended;
} endings[ENDINGS];
static uint32_t tickets, last_tickets[MARKS];

static void mark_from_host(const struct Ending *ending) {
  uint32_t *mark = &page.marks[ending->slot];
  if (ending->has_ended && ending->next && (int32_t)(ending->next - LOAD(*mark)) > 0) STORE(*mark, ending->next);
}

uint32_t expect_end(const Event *launch) {
  size_t slot = slot_of(launch);
  if (slot == MARKS || !++tickets) return 0;
  endings[tickets % ENDINGS] = (struct Ending){.ticket = tickets, .slot = slot};
  return last_tickets[slot] = tickets;
}

void note_end(uint32_t ticket, bool has_ended) {
  struct Ending *ending = &endings[ticket % ENDINGS];
  if (!ticket || ending->ticket != ticket) return;
  if (!has_ended) ending->ticket = 0;
  ending->has_ended = has_ended, mark_from_host(ending);
}

static bool leave_mark_to_scan(size_t slot, uint32_t mark) {
  uint32_t ticket = slot < MARKS ? last_tickets[slot] : 0;
  struct Ending *ending = &endings[ticket % ENDINGS];
  if (!ticket || ending->ticket != ticket) return false;
  last_tickets[slot] = 0, ending->next = mark, mark_from_host(ending);
  return true;
}

void mark_launch(const Event *event, Word signals) {
  lock();
  size_t slot = slot_of(event);
  bool is_left = leave_mark_to_scan(slot, event->sequence);
  if (journal_header()) journal_header()->marks = signals && slot < MARKS ? (Word)page.marks : 0;
  unlock();
  Word mark = signals + ((char *)(page.marks + slot) - (char *)&page);
  if (signals && slot < MARKS && !is_left) DRIVER(cuStreamWriteValue32_v2, event->stream, mark, event->sequence, 0);
}

Word marks_before(Word sequence) {
  Word sum = 0;
  for (size_t slot = 0; slot < MARKS; slot++) {
    uint32_t mark = LOAD(page.marks[slot]);
    if ((int32_t)(mark - (uint32_t)sequence) < 0) sum += mark;
  }
  return sum;
}

Probe *next_probe(void) { return &page.probes[probe_count++ % PROBES]; }

void copy_marks(Header *header) { memcpy(header->reached, page.marks, sizeof page.marks); }

/* What the stream does next, such as a wait for another, comes between a scan and the next launch. */
void break_chain(const Event *event) {
  size_t slot = tickets ? slot_of(event) : MARKS;
  if (slot < MARKS) last_tickets[slot] = 0;
}

static bool needs_debugger(void) {
  const Plan *plan = current_plan();
  return plan && plan->hold_for_debugger && !tracer();
}

/* If an earlier run has shown that this is the process, the debugger comes before there is a context to take over. */
void offer_to_debugger(void) {
  if (!needs_debugger()) return;
  event_here(MORE, 0); /* brings the journal's rank up to date */
  notify_plugin(MAY_WANT_DEBUGGER);
}

static void *listen_to_gates(void *unused) {
  for (;; usleep(POLL_MICROSECONDS)) {
    if (!LOAD(page.gate.waiting)) continue;
    if (needs_debugger()) notify_plugin(WANT_DEBUGGER); /* it answers once it has attached, or has decided not to */
    STORE(page.gate.hold, 0);
    do usleep(10 * POLL_MICROSECONDS);
    while (!needs_debugger());
    STORE(page.gate.waiting, 0), STORE(page.gate.hold, 1);
  }
  return unused;
}

/* With no gate to tell a suspect launch from the rest, the debugger is needed from the first. */
void await_debugger(bool gated) {
  if (LOAD(listening) || !needs_debugger()) return;
  pthread_t thread;
  if (!gated) notify_plugin(WANT_DEBUGGER);
  else if (!__atomic_exchange_n(&listening, true, __ATOMIC_ACQ_REL) && start_thread(&thread, listen_to_gates, NULL))
    pthread_detach(thread), STORE(page.gate.hold, 1);
}

void forget_signals(void) {
  if (shared_by) memset(&page, 0, sizeof page);
  memset(last_tickets, 0, sizeof last_tickets), shared_by = stream_count = 0, listening = false;
}
