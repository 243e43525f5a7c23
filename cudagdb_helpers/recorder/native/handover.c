/* Hands a launch's module and memory to a keeper, a process that `cudafault` starts when it is called on.
 *
 * A process whose kernel has faulted can't read its GPU memory any more, but it can let another process open it. The
 * keeper reads the journal and says what it wants. runner/keeper/job_link.py is the other end.
 */
#include "recorder.h"

#include <sys/uio.h>

enum { ANSWER_MILLISECONDS = 2000, STATIC_SHARED_BYTES = 1, MAX_SAMPLES_OF_KERNEL = 4 };

static Map ipc_handles; /* by the allocation's start */
static Map samples;     /* counts those of each kernel, and marks each kind of launch that has been offered */
static bool is_unanswered;
static Word counted_launches;

/* A healthy job waits for one unanswered question at most, as when `cudafault` has been stopped. */
char *ask_keeper(Topic topic, Bytes about) {
  if (LOAD(is_unanswered)) return NULL;
  Word deadline = settings.wanted_launch ? 0 : now() + ANSWER_MILLISECONDS * MILLISECOND;
  char *answer = read_answer(open_question(settings.keeper_folder, deadline, topic, about, (Bytes){0}), &(size_t){0});
  if (deadline && now() + MILLISECOND >= deadline) STORE(is_unanswered, true);
  return answer;
}

/* The driver gives no handle after a fault, but one that was taken before still opens. */
void keep_ipc_handle(Word start) {
  void *handle = settings.keeper_folder ? malloc(IPC_HANDLE_BYTES) : NULL;
  if (!handle) return;
  int mode = relax_capture();
  if (DRIVER(cuIpcGetMemHandle, handle, start)) free(handle), handle = NULL;
  restore_capture(mode);
  LOCKED(free((void *)map_set(&ipc_handles, start, (Word)handle)));
}

void drop_ipc_handle(Word start) { free((void *)map_set(&ipc_handles, start, 0)); }

static bool answer(Connection keeper, Bytes bytes) {
  Word size = bytes.data ? bytes.size : 0;
  return send_all(keeper, BYTES_OF(size)) && send_all(keeper, (Bytes){bytes.data, size});
}

static bool answer_and_free(Connection keeper, Bytes bytes) {
  bool is_sent = answer(keeper, bytes);
  return free((void *)bytes.data), is_sent;
}

static bool name_device(Connection keeper, Word context) {
  char uuid[16];
  int device = device_of(context);
  return answer(keeper, device < 0 || DRIVER(cuDeviceGetUuid_v2, uuid, device) ? (Bytes){0} : BYTES_OF(uuid));
}

/* A guarded buffer that the host has freed since the launch is still mapped, so it need not be a live allocation. */
static bool share_memory(Connection keeper, Word address) {
  Allocation buffer = allocation_of(address);
  Shared shared = {.start = buffer.start, .size = buffer.is_guarded ? 0 : buffer.size};
  lock();
  const void *handle = (void *)map_get(&ipc_handles, buffer.start);
  if (handle) memcpy(shared.ipc_handle, handle, sizeof shared.ipc_handle);
  unlock();
  if (handle) return answer(keeper, BYTES_OF(shared));
  int file = file_of(address);
  if (file < 0) return answer(keeper, (Bytes){0});
  shared.is_file = true;
  bool is_sent = answer(keeper, BYTES_OF(shared)) && send_file(keeper.peer, file);
  return close(file), is_sent;
}

/* The driver reads any memory while the process is healthy. After a fault, only what lies on the host can be had. */
static Bytes read_memory(Word address, size_t size) {
  char *bytes = malloc(size);
  struct iovec to = {bytes, size}, from = {(void *)address, size};
  if (bytes && DRIVER(cuMemcpyDtoH_v2, bytes, address, size) &&
      process_vm_readv(getpid(), &to, 1, &from, 1, 0) != (ssize_t)size)
    free(bytes), bytes = NULL;
  return (Bytes){bytes, size};
}

static bool serve(Connection keeper, KeeperRequest request) {
  switch (request.demand) {
    case NAME_DEVICE:
      return name_device(keeper, request.subject);
    case SEND_MODULE:
      return answer_and_free(keeper, copy_of_image(request.subject));
    case SEND_VARIABLES:
      return answer_and_free(keeper, copied_variables(request.subject, request.detail));
    case SHARE_MEMORY:
      return share_memory(keeper, request.subject);
    case READ_MEMORY:
      return answer_and_free(keeper, read_memory(request.subject, request.detail));
  }
  return false;
}

static void hand_over(Moment moment, Word deadline) {
  abandon_inspections();
  Connection keeper = open_question(settings.keeper_folder, deadline, HAND_OVER, BYTES_OF(moment), (Bytes){0});
  if (keeper.peer < 0) return;
  int mode = relax_capture();
  for (KeeperRequest request; receive_all(keeper, &request, sizeof request) && serve(keeper, request);) continue;
  restore_capture(mode);
  close(keeper.peer);
}

void hand_over_fault(Word failed_at) { hand_over((Moment){0}, failed_at + HAND_OVER_MILLISECONDS * MILLISECOND); }

Word count_wanted(KernelName *name, Word launches) {
  if (!settings.wanted_launch || !name) return 0;
  if (!LOAD(name->was_asked_about)) {
    char *answer = ask_keeper(ABOUT_KERNEL, (Bytes){name->text, strlen(name->text)});
    STORE(name->is_counted, answer != NULL), STORE(name->was_asked_about, true);
    free(answer);
  }
  return LOAD(name->is_counted) ? launches : 0;
}

void hand_over_if_wanted(const Event *event, Word counted, const char *arguments) {
  if (!counted) return;
  Word place = settings.wanted_launch - 1 - __atomic_fetch_add(&counted_launches, counted, __ATOMIC_ACQ_REL);
  if (place >= counted) return;
  finish_inspections();
  Status status = DRIVER(cuStreamSynchronize, event->stream);
  if (status) return note_status(status, "");
  if (arguments) note_inputs(event, arguments);
  hand_over((Moment){event->sequence, place}, 0);
}

static bool is_new_kind(const Launch *launch, Word integers) {
  const Geometry *sizes = &launch->geometry;
  Word kernel = mix(mix(0, launch->name), launch->module), kind = mix(mix(kernel, integers), sizes->shared);
  for (int axis = 0; axis < 3; axis++) kind = mix(kind, sizes->block[axis]);
  HOLD_LOCK;
  Word count = map_get(&samples, kernel);
  return count < MAX_SAMPLES_OF_KERNEL && !map_set(&samples, kind, true) &&
         (map_set(&samples, kernel, count + 1), true);
}

static bool has_shared_memory(const Event *event, Word function) {
  int bytes = event->launch.geometry.shared;
  if (!bytes && DRIVER(cuFuncGetAttribute, &bytes, STATIC_SHARED_BYTES, function))
    DRIVER(cuKernelGetAttribute, &bytes, STATIC_SHARED_BYTES, function, device_of(event->context));
  return bytes;
}

/* The wait can give up, since a running kernel may be waiting for this very launch. */
void offer_sample(const Event *event, Word function, Word integers) {
  if (!settings.offers_samples || !is_new_kind(&event->launch, integers) || !has_shared_memory(event, function)) return;
  Moment moment = {event->sequence, 0};
  char *answer = ask_keeper(ABOUT_LAUNCH, BYTES_OF(moment));
  if (answer && wait_for_gpu(event->context)) finish_inspections(), hand_over(moment, 0);
  free(answer);
}

void forget_hand_over(void) { map_clear(&ipc_handles, true), map_clear(&samples, false), counted_launches = 0; }
