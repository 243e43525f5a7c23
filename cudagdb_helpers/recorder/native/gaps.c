/* Handles calls whose effects the recorder doesn't follow. It marks each, so that nothing is concluded across it. */
#include "recorder.h"

void note_gap(JournalGap gap) {
  HOLD_LOCK;
  if (journal_header()) journal_header()->gaps |= gap;
}

void note_unfollowed(Word stream, Effects effects) {
  if (effects & LAUNCHES) note_gap(UNCOUNTED_LAUNCHES);
  if (effects & WRITES) record_other(UNSEEN_WRITE, stream, 0, 0);
  if (effects & ORDERS) record_other(UNSEEN_ORDER, stream, 0, 0);
}

Status on_unfollowed(Call *call) {
  if (call->variant & WRITES) note_work(0);
  note_unfollowed(0, call->variant);
  return forward(call);
}

ON_SUCCESS(on_lasting_gap) { note_gap(call->variant); }

/* Whoever polls the word learns that the stream has got this far, so it orders work too. */
Status on_write_value(Call *call) {
  Event event = event_here(UNSEEN_WRITE, stream_of(call, call->arguments[0]));
  event.transfer = (Transfer){.to = call->arguments[1], .size = call->variant, .rows = 1};
  LOCKED(append(&event, NULL, 0));
  note_unfollowed(event.stream, ORDERS);
  if (call->variant == sizeof(Word)) flag_buffer(call->arguments[2], ADDRESS_SENT);
  return forward(call);
}

/* Another process, or a device such as a network card, may write the buffer from now on. */
Status on_expose(Call *call) {
  flag_buffer(call->arguments[call->variant], SHARED);
  return forward(call);
}
