/* Implements CUDA IPC for guarded buffers, which the driver refuses because they are mapped memory.
 *
 * The owner hands out a ticket in place of the driver's handle. Another process shows it at the owner's socket, gets
 * a file descriptor for the memory, and maps that between guards of its own.
 */
#include "recorder.h"

#include <sys/socket.h>
#include <sys/un.h>

#define TICKET_MAGIC 0x746c756166756323ul
enum { RANGE_START = 11, RANGE_SIZE = 12, CAN_BE_SHARED = 10 };
enum { RETRY_MICROSECONDS = 10000, PATIENCE_SECONDS = 60 };

typedef struct {
  Word magic, owner, start, size, born, unused[3];
} Ticket;
_Static_assert(sizeof(Ticket) == 64, "a ticket stands in for a CUipcMemHandle");

/* A message carries one byte and a file descriptor. */
typedef struct {
  struct msghdr message;
  struct iovec body;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
  char byte;
} FileMessage;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int listener = -1;
static Word owner;

static struct sockaddr_un address_of(Word name) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  sprintf(address.sun_path + 1, "cudafault-%lx", name); /* abstract, so it leaves no file behind */
  return address;
}

static struct msghdr *message_in(FileMessage *storage) {
  *storage = (FileMessage){.body = {&storage->byte, 1}};
  storage->message.msg_iov = &storage->body, storage->message.msg_iovlen = 1;
  storage->message.msg_control = storage->control, storage->message.msg_controllen = sizeof storage->control;
  return &storage->message;
}

bool send_file(int peer, int file) {
  FileMessage storage;
  struct cmsghdr *part = CMSG_FIRSTHDR(message_in(&storage));
  part->cmsg_level = SOL_SOCKET, part->cmsg_type = SCM_RIGHTS, part->cmsg_len = CMSG_LEN(sizeof file);
  memcpy(CMSG_DATA(part), &file, sizeof file);
  return TEMP_FAILURE_RETRY(sendmsg(peer, &storage.message, MSG_NOSIGNAL)) == 1;
}

static int receive_file(int peer) {
  FileMessage storage;
  int file = -1;
  if (TEMP_FAILURE_RETRY(recvmsg(peer, message_in(&storage), MSG_CMSG_CLOEXEC)) != 1) return file;
  struct cmsghdr *part = CMSG_FIRSTHDR(&storage.message);
  if (part && part->cmsg_type == SCM_RIGHTS) memcpy(&file, CMSG_DATA(part), sizeof file);
  return file;
}

int file_of(Word address) {
  Word memory;
  int file;
  if (DRIVER(cuMemRetainAllocationHandle, &memory, address - address % PAGE)) return -1;
  if (DRIVER(cuMemExportToShareableHandle, &file, memory, FILE_DESCRIPTOR, 0)) file = -1;
  DRIVER(cuMemRelease, memory);
  return file;
}

static void answer(int peer) {
  struct ucred who;
  Ticket ticket;
  if (getsockopt(peer, SOL_SOCKET, SO_PEERCRED, &who, &(socklen_t){sizeof who}) || who.uid != geteuid()) return;
  setsockopt(peer, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){PATIENCE_SECONDS, 0}, sizeof(struct timeval));
  if (recv(peer, &ticket, sizeof ticket, 0) != sizeof ticket) return;
  Allocation wanted = allocation_of(ticket.start);
  int file = wanted.is_guarded && wanted.born == ticket.born ? file_of(wanted.start) : -1;
  if (file >= 0) send_file(peer, file), close(file);
}

static void *serve(void *socket) {
  relax_capture();
  for (;;) {
    int peer = accept4((intptr_t)socket, NULL, NULL, SOCK_CLOEXEC);
    if (peer >= 0) answer(peer), close(peer);
    else if (errno == EBADF || errno == ENOTSOCK) return NULL; /* the program has closed it */
    else usleep(RETRY_MICROSECONDS);
  }
}

/* Returns the name of this process's socket, which is opened when first needed, or 0 if it can't be. */
static Word own_name(void) {
  pthread_mutex_lock(&mutex);
  if (!owner && (listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)) >= 0) {
    Word name = mix(getpid(), now());
    pthread_t thread;
    struct sockaddr_un address = address_of(name);
    bool listens = !bind(listener, (struct sockaddr *)&address, sizeof address) && !listen(listener, SOMAXCONN);
    bool serves = listens && start_thread(&thread, serve, (void *)(intptr_t)listener) && !pthread_detach(thread);
    if (serves) STORE(owner, name);
    else close(listener), listener = -1;
  }
  Word name = owner;
  pthread_mutex_unlock(&mutex);
  return name;
}

static Status write_ticket(Ticket *to, const Allocation *shared) {
  Ticket ticket = {TICKET_MAGIC, own_name(), shared->start, shared->size, shared->born, {0}};
  if (!ticket.owner || !allow_export(shared->start))
    return complain("a buffer can't be opened by another process", "it is guarded"), INVALID_VALUE;
  return memcpy(to, &ticket, sizeof ticket), SUCCESS;
}

Status on_share(Call *call) {
  Ticket *handle = (Ticket *)call->arguments[0];
  Allocation shared = allocation_of(call->arguments[1]);
  if (flag_buffer(shared.start, SHARED)) record_other(SHARE, 0, shared.start, shared.size);
  return handle && shared.is_guarded && shared.kind != IMPORTED ? write_ticket(handle, &shared) : forward(call);
}

static int fetch_file(const Ticket *ticket) {
  struct sockaddr_un address = address_of(ticket->owner);
  int peer = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), file = -1;
  if (peer < 0) return file;
  bool has_asked = !TEMP_FAILURE_RETRY(connect(peer, (struct sockaddr *)&address, sizeof address)) &&
                   send(peer, ticket, sizeof *ticket, MSG_NOSIGNAL) == sizeof *ticket;
  if (has_asked) file = receive_file(peer);
  close(peer);
  return file;
}

static void unmap(Word start, size_t bytes) {
  DRIVER(cuMemUnmap, start, bytes);
  DRIVER(cuMemAddressFree, start - GUARD_BYTES, bytes + 2 * GUARD_BYTES);
}

static Status map_between_guards(Word memory, size_t bytes, Word *start) {
  int device;
  Status status = DRIVER(cuCtxGetDevice, &device);
  if (status || (status = DRIVER(cuMemAddressReserve, start, bytes + 2 * GUARD_BYTES, 0, 0, 0))) return status;
  status = DRIVER(cuMemMap, *start += GUARD_BYTES, bytes, 0, memory, 0);
  if (status || (status = grant_access(*start, bytes, device))) unmap(*start, bytes);
  return status;
}

static Status open_guarded(const Ticket *ticket, Word *pointer) {
  int file = fetch_file(ticket);
  if (file < 0) {
    complain("another process's guarded buffer can't be opened", "it was freed, or its owner is out of reach");
    return INVALID_VALUE;
  }
  Word memory, start, offset = ticket->start % PAGE;
  Status status = DRIVER(cuMemImportFromShareableHandle, &memory, (Word)file, FILE_DESCRIPTOR);
  close(file);
  if (status) return status;
  status = map_between_guards(memory, round_up(ticket->size, PAGE), &start);
  DRIVER(cuMemRelease, memory);
  if (!status) add_guarded(*pointer = start + offset, ticket->size, IMPORTED, 0);
  return status;
}

/* The handle is passed by value: on the stack on x86-64, and as the address of a copy on Arm. */
Status on_open_shared(Call *call) {
  Ticket ticket;
#ifdef __x86_64__
  memcpy(&ticket, &call->arguments[6], sizeof ticket);
#else
  memcpy(&ticket, (void *)call->arguments[1], sizeof ticket);
#endif
  Word *pointer = (Word *)call->arguments[0];
  if (!pointer || ticket.magic != TICKET_MAGIC) return on_import(call);
  if (ticket.owner == LOAD(owner)) return INVALID_CONTEXT; /* as the driver refuses a process its own */
  int mode = relax_capture();
  Status status = open_guarded(&ticket, pointer);
  restore_capture(mode);
  return status;
}

static bool is_opened(const Allocation *buffer) { return buffer->is_guarded && buffer->kind == IMPORTED; }
static void unmap_opened(Allocation buffer) { unmap(buffer.start - buffer.start % PAGE, round_up(buffer.size, PAGE)); }

static Status close_guarded(Word pointer) {
  Status status = DRIVER(cuCtxSynchronize);
  if (!status) unmap_opened(allocation_of(pointer));
  return status;
}

Status on_close_shared(Call *call) {
  lock();
  Allocation *buffer = allocation_at(call->arguments[0]);
  if (buffer && buffer->start != call->arguments[0]) buffer = NULL;
  bool stays_open = buffer && buffer->reopened;
  if (stays_open) buffer->reopened--;
  if (buffer && is_opened(buffer)) call->function = close_guarded;
  unlock();
  return stays_open ? forward(call) : on_free(call);
}

static Allocation opened_after(Word address) {
  size_t count;
  HOLD_LOCK;
  const Allocation *buffer = live_allocations(&count), *end = buffer + count;
  while (buffer < end && !(buffer->start > address && is_opened(buffer))) buffer++;
  return buffer < end ? *buffer : (Allocation){0};
}

#define EACH_OPENED(buffer) for (Allocation buffer = {0}; (buffer = opened_after(buffer.start)).start;)

void grant_access_to_opened(int device) {
  EACH_OPENED (buffer) grant_access(buffer.start - buffer.start % PAGE, round_up(buffer.size, PAGE), device);
}

void close_opened_in(Word context) {
  EACH_OPENED (buffer)
    if (buffer.context == context) unmap_opened(buffer);
}

/* A library shares a buffer's start and sends the offset separately. So it must be told of the buffer, as it would be
 * with cudaMalloc's memory, and not of the mapping around it. */
static void describe(const Allocation *buffer, int attribute, void *value) {
  if (!buffer->is_guarded || !value) return;
  if (attribute == RANGE_START) *(Word *)value = buffer->start;
  if (attribute == RANGE_SIZE) *(size_t *)value = buffer->size;
  if (attribute == CAN_BE_SHARED) *(bool *)value = buffer->kind == DEVICE;
}

ON_SUCCESS(on_get_range) {
  Word *a = call->arguments;
  Allocation buffer = allocation_of(a[2]);
  describe(&buffer, RANGE_START, (void *)a[0]), describe(&buffer, RANGE_SIZE, (void *)a[1]);
}

ON_SUCCESS(on_get_attribute) {
  Allocation buffer = allocation_of(call->arguments[2]);
  describe(&buffer, call->arguments[1], (void *)call->arguments[0]);
}

ON_SUCCESS(on_get_attributes) {
  Word *a = call->arguments;
  Allocation buffer = allocation_of(a[3]);
  for (unsigned n = 0; n < (unsigned)a[0]; n++) describe(&buffer, ((int *)a[1])[n], ((void **)a[2])[n]);
}

Status on_retain_mapping(Call *call) {
  return allocation_of(call->arguments[1]).is_guarded ? INVALID_VALUE : forward(call);
}

void forget_sharing(void) {
  mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  if (listener >= 0) close(listener);
  listener = -1, owner = 0;
}
