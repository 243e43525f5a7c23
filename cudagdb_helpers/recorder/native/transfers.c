/* Records copies and memsets. Each is `rows` runs of `size` bytes, `pitch` apart where they are written. */
#include "recorder.h"

#include <sys/uio.h>

enum { HOST_MEMORY = 1, DEVICE_MEMORY, ARRAY_MEMORY, SEARCHED_BYTES = 64 << 10 };

typedef struct {
  Word x, y;
  unsigned type;
  Word host, device, array, pitch;
} Side2D;

/* Memory that the recorder doesn't know may be a module's variable, which the host can't read. */
static bool is_on_host(Word address) {
  Allocation known = allocation_of(address);
  if (known.start) return known.kind == HOST;
  char byte;
  ssize_t count = process_vm_readv(getpid(), &(struct iovec){&byte, 1}, 1, &(struct iovec){(void *)address, 1}, 1, 0);
  if (count != 1 && errno != EFAULT) note_gap(UNSEARCHED_COPIES);
  return count == 1;
}

/* A kernel can write any buffer whose address was copied to the GPU. A large copy is searched to its end only if it
   starts as a table does. */
void find_addresses(Word from, size_t size) {
  size_t count, limit = SEARCHED_BYTES;
  lock();
  const Allocation *all = live_allocations(&count);
  Word lowest = count ? all->start : 0, span = count ? all[count - 1].start + all[count - 1].size - lowest : 0;
  unlock();
  if (size < sizeof(Word) || !from || !is_on_host(from)) return;
  for (Word at = 0, word; at + sizeof word <= size && at < limit; at += sizeof word) {
    memcpy(&word, (char *)from + at, sizeof word);
    if (word - lowest < span && flag_buffer(word, ADDRESS_SENT)) limit = size;
  }
}

static void record_transfer(Event *event) {
  lock();
  append(event, NULL, 0), note_variable_write(event->transfer.to);
  if (event->kind == COPY) mark_next_launch();
  unlock();
  if (event->kind == COPY) find_addresses(event->transfer.from, event->transfer.size);
  scan_after_transfer(event);
}

static bool is_on_device(const Allocation *buffer) {
  return buffer->start && buffer->kind != HOST && buffer->kind != MANAGED;
}

/* Between GPUs with no peer access, the driver copies mapped memory only if it is told both contexts. */
static Status forward_copy(Call *call, const Event *event, const Copy3D *shape) {
  const Transfer *what = &event->transfer;
  if (!settings.guard || event->flags & CAPTURED) return forward(call);
  Allocation to = allocation_of(what->to), from = allocation_of(what->from);
  if (!is_on_device(&to) || !is_on_device(&from) || to.context == from.context || !(to.is_guarded || from.is_guarded))
    return forward(call);
  if (!shape)
    return DRIVER(cuMemcpyPeerAsync, what->to, to.context, what->from, from.context, what->size, event->stream);
  Copy3D copy = *shape;
  copy.to.type = copy.from.type = DEVICE_MEMORY, copy.to.context = to.context, copy.from.context = from.context;
  return DRIVER(cuMemcpy3DPeerAsync, &copy, event->stream);
}

/* The stream, if the function takes one, is the argument at `stream_at`. */
static Event transfer_event(const Call *call, Kind kind, int stream_at, bool is_async) {
  Event event = event_here(kind, stream_of(call, is_async ? call->arguments[stream_at] : 0));
  event.flags |= is_async ? IN_STREAM : 0;
  return event;
}

static Status transfer(Call *call, Kind kind, int stream_at, Transfer what) {
  Event event = transfer_event(call, kind, stream_at, call->variant & ASYNCHRONOUS);
  event.transfer = what;
  scan_before_transfer(&event);
  Status status = forward(call);
  if (!status) record_transfer(&event);
  return status;
}

/* `shape` is NULL for a copy in one dimension. */
static Status copy_by_address(Call *call, int stream_at, Transfer what, const Copy3D *shape) {
  Event event = transfer_event(call, COPY, stream_at, call->variant & ASYNCHRONOUS);
  event.transfer = what;
  scan_before_transfer(&event);
  Status status = forward_copy(call, &event, shape);
  if (!status) record_transfer(&event);
  return status;
}

Status on_copy(Call *call) {
  Word *a = call->arguments;
  return copy_by_address(call, 3, (Transfer){.to = a[0], .from = a[1], .size = a[2], .rows = 1}, NULL);
}

Status on_copy_with_attributes(Call *call) {
  Word *a = call->arguments;
  return transfer(call, COPY, 4, (Transfer){.to = a[0], .from = a[1], .size = a[2], .rows = 1});
}

Status on_copy_peer(Call *call) {
  Word *a = call->arguments;
  return transfer(call, COPY, 5, (Transfer){.to = a[0], .from = a[2], .size = a[4], .rows = 1});
}

/* An array has no address. */
static Word start_of(const Side3D *s) {
  Word base = s->type == HOST_MEMORY ? s->host : s->device;
  return s->type == ARRAY_MEMORY ? 0 : base + (s->z * s->height + s->y) * s->pitch + s->x;
}

/* Its rows are counted from the first to the last, those between two slices included. */
static Transfer written_by(const Copy3D *copy) {
  Word rows = (copy->depth - 1) * copy->to.height + copy->height;
  return (Transfer){start_of(&copy->to), start_of(&copy->from), copy->width, rows > 1 ? copy->to.pitch : 0, rows, 0};
}

bool read_copy_node(Word node, Transfer *written) {
  Copy3D copy;
  if (DRIVER(cuGraphMemcpyNodeGetParams, node, &copy) || !copy.depth) return false;
  *written = written_by(&copy);
  find_addresses(written->from, written->size);
  return true;
}

static Side3D in_3d(const Side2D *s, Word rows) {
  return (Side3D){s->x, s->y, 0, 0, s->type, s->host, s->device, s->array, 0, s->pitch, s->y + rows};
}

Status on_copy_2d(Call *call) {
  const struct {
    Side2D from, to;
    Word width, height;
  } *flat = (void *)call->arguments[0];
  if (!flat || !flat->height) return forward(call);
  Copy3D copy = {in_3d(&flat->from, flat->height), in_3d(&flat->to, flat->height), flat->width, flat->height, 1};
  return copy_by_address(call, 1, written_by(&copy), &copy);
}

Status on_copy_3d(Call *call) {
  const Copy3D *copy = (const Copy3D *)call->arguments[0];
  return copy && copy->depth && copy->height ? copy_by_address(call, 1, written_by(copy), copy) : forward(call);
}

Status on_copy_batch(Call *call) {
  Word *a = call->arguments, *to = (Word *)a[0], *from = (Word *)a[1], *sizes = (Word *)a[2];
  Event event = transfer_event(call, COPY, call->variant, true);
  for (Word n = 0; settings.scan_code && to && from && sizes && n < a[3]; n++)
    event.transfer = (Transfer){.to = to[n], .from = from[n], .size = sizes[n], .rows = 1},
    scan_before_transfer(&event);
  Status status = forward(call);
  for (Word n = 0; !status && n < a[3]; n++)
    event.transfer = (Transfer){.to = to[n], .from = from[n], .size = sizes[n], .rows = 1}, record_transfer(&event);
  return status;
}

static Transfer filling(const Call *call, Word to, Word pitch, Word value, Word elements, Word rows) {
  unsigned element = call->variant % ASYNCHRONOUS;
  return (Transfer){to, 0, elements * element, pitch, rows, value & ((1ul << 8 * element) - 1)};
}

Status on_memset(Call *call) {
  Word *a = call->arguments;
  return transfer(call, MEMSET, 3, filling(call, a[0], 0, a[1], a[2], 1));
}

Status on_memset_2d(Call *call) {
  Word *a = call->arguments;
  return transfer(call, MEMSET, 5, filling(call, a[0], a[1], a[2], a[3], a[4]));
}
