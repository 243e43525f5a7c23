/* Keeps the recorder in children that are started with an environment of their own, so that none goes unchecked.
 *
 * These functions may be called between fork and exec, so they take no lock and allocate only on the stack.
 */
#include "recorder.h"

#include <spawn.h>

#define KEPT "CUDAFAULT_KEPT" /* NAME=value for each variable, each followed by the separator */
#define SEPARATOR "\x1e"
enum { MAX_KEPT = 32 };

static char *kept[MAX_KEPT];
static size_t kept_count;

#define EACH_STARTER(X) X(execv) X(execve) X(execvp) X(execvpe) X(posix_spawn) X(posix_spawnp)
#define DECLARE(name) static typeof(name) *next_##name;
#define FIND(name) STORE(next_##name, (typeof(name) *)real_dlsym(RTLD_NEXT, #name));
EACH_STARTER(DECLARE)

static void find_starters(void) { EACH_STARTER(FIND); }
/* Another library's constructor may start a program before ours has run. */
#define NEXT(name) (LOAD(next_##name) ? LOAD(next_##name) : (find_starters(), next_##name))

static size_t name_length(const char *variable) { return strcspn(variable, "=") + 1; }

static char *const *place_of(char *const *environment, const char *variable) {
  while (environment && *environment && strncmp(*environment, variable, name_length(variable))) environment++;
  return environment && *environment ? environment : NULL;
}

void read_kept_variables(void) {
  find_starters();
  char *const *own = place_of(environ, KEPT "=");
  char *list = own ? strdup(*own + sizeof KEPT) : NULL, *one;
  if (!list || !(kept[0] = strdup(*own))) return;
  for (kept_count = 1; kept_count < MAX_KEPT && *(one = strsep(&list, SEPARATOR)) && list;) kept[kept_count++] = one;
}

static bool is_preload(const char *variable) { return !strncmp(variable, "LD_PRELOAD=", name_length(variable)); }

/* Two of the variables are lists, which must also hold our entry. Any other keeps the value that the child is given. */
static bool lacks_entry(const char *theirs, const char *ours) {
  bool is_list = is_preload(ours) || !strncmp(ours, "PYTHONPATH=", name_length(ours));
  return is_list && !strstr(theirs, ours + name_length(ours));
}

/* Returns the words of stack that `restored` needs, or 0 if the environment lacks nothing. */
static size_t room_for(char *const *environment) {
  size_t bytes = 0, count = 0;
  for (size_t n = 0; n < kept_count; n++) {
    char *const *theirs = place_of(environment, kept[n]);
    if (!theirs || lacks_entry(*theirs, kept[n])) bytes += strlen(kept[n]) + (theirs ? strlen(*theirs) : 0) + 2;
  }
  while (bytes && environment && environment[count]) count++;
  return bytes ? count + kept_count + 2 + bytes / sizeof(char *) : 0;
}

/* The recorder is preloaded last, and its Python is imported first. */
static char *join_lists(char *text, const char *theirs, const char *ours) {
  const char *first = is_preload(ours) ? theirs : ours, *second = is_preload(ours) ? ours : theirs;
  text = stpcpy(text, first), second += name_length(ours);
  return (*second ? stpcpy(stpcpy(text, ":"), second) : text) + 1;
}

static char *const *restored(char *const *environment, char **room, size_t size) {
  if (!size) return environment;
  size_t count = 0;
  for (; environment && environment[count]; count++) room[count] = environment[count];
  char *text = (char *)(room + count + kept_count + 1);
  room[count] = NULL;
  for (size_t n = 0; n < kept_count; n++) {
    char **theirs = (char **)place_of(room, kept[n]), *joined = text;
    if (!theirs) room[count++] = kept[n], room[count] = NULL;
    else if (lacks_entry(*theirs, kept[n])) text = join_lists(text, *theirs, kept[n]), *theirs = joined;
  }
  return room;
}

#define RESTORE(environment)           \
  size_t size = room_for(environment); \
  char *room[size + 1];                \
  environment = restored(environment, room, size)

#define EXECUTE(function)                                                                 \
  EXPORT int function(const char *path, char *const words[], char *const environment[]) { \
    RESTORE(environment);                                                                 \
    return NEXT(function)(path, words, environment);                                      \
  }
EXECUTE(execve)
EXECUTE(execvpe)

EXPORT int execv(const char *path, char *const words[]) {
  return room_for(environ) ? execve(path, words, environ) : NEXT(execv)(path, words);
}

EXPORT int execvp(const char *name, char *const words[]) {
  return room_for(environ) ? execvpe(name, words, environ) : NEXT(execvp)(name, words);
}

#define SPAWN(function)                                                                                      \
  EXPORT int function(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,               \
                      const posix_spawnattr_t *attributes, char *const words[], char *const environment[]) { \
    RESTORE(environment);                                                                                    \
    return NEXT(function)(pid, path, actions, attributes, words, environment);                               \
  }
SPAWN(posix_spawn)
SPAWN(posix_spawnp)
