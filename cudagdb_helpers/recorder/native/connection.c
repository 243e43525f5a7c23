/* Talks to the plugin or to `cudafault`, each of which listens on a socket in a folder of its own. */
#include "recorder.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

/* The socket is named through its folder's descriptor, because its own path may be too long for an address. */
static int connect_in(const char *path, int flags) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  int folder = path ? open(path, O_PATH | O_CLOEXEC) : -1;
  if (folder < 0) return -1;
  int peer = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket", folder);
  if (peer >= 0 && TEMP_FAILURE_RETRY(connect(peer, (struct sockaddr *)&address, sizeof address)))
    close(peer), peer = -1;
  close(folder);
  return peer;
}

static bool is_ready(Connection connection, short events) {
  Word time = now();
  if (connection.deadline && time >= connection.deadline) return false;
  int milliseconds = connection.deadline ? (int)((connection.deadline - time) / MILLISECOND) : -1;
  return poll(&(struct pollfd){connection.peer, events, 0}, 1, milliseconds);
}

static bool transfer_all(Connection connection, char *at, size_t size, short events) {
  while (size && is_ready(connection, events)) {
    ssize_t moved =
        events == POLLOUT ? send(connection.peer, at, size, MSG_NOSIGNAL) : recv(connection.peer, at, size, 0);
    if (moved > 0) at += moved, size -= moved;
    else if (!moved || (errno != EINTR && errno != EAGAIN)) break;
  }
  return !size;
}

bool send_all(Connection connection, Bytes bytes) {
  return transfer_all(connection, (char *)bytes.data, bytes.size, POLLOUT);
}

bool receive_all(Connection connection, void *data, size_t size) {
  return transfer_all(connection, data, size, POLLIN);
}

Connection open_question(const char *folder, Word deadline, Word topic, Bytes head, Bytes body) {
  Connection connection = {connect_in(folder, deadline ? SOCK_NONBLOCK : 0), deadline};
  Word opening[] = {topic, getpid(), head.size + body.size};
  if (connection.peer < 0) return connection;
  if (!send_all(connection, BYTES_OF(opening)) || !send_all(connection, head) || !send_all(connection, body))
    close(connection.peer), connection.peer = -1;
  return connection;
}

char *read_answer(Connection connection, size_t *size) {
  if (connection.peer < 0) return NULL;
  char *answer = receive_all(connection, size, sizeof *size) && *size ? malloc(*size) : NULL;
  if (answer && !receive_all(connection, answer, *size)) free(answer), answer = NULL;
  close(connection.peer);
  return answer;
}
