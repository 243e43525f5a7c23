/* Reads the calling thread's Python frames without the GIL.
 *
 * A thread's own frames don't change while it is in a call to C, and they keep their code objects alive. So nothing
 * here takes a lock of Python's or a reference, and it can't deadlock.
 */
#include "recorder.h"

enum { CACHED = 1 << 14, NONE = -1, FIRST_SHIM_OWNER = 3, DEALLOCATOR_AT = 48 };
#define FIELD(type, object, offset) (*(type *)((char *)(object) + (offset)))

/* Offsets in CPython's structures, on 64-bit Linux. The tests check them against each version. */
typedef struct {
  int minor;
  int frame, through;            /* in the thread's state, and in what that points to if it isn't the frame */
  int previous, code, at, owner; /* in a frame */
  int at_scale, bytecode;        /* `at` is an index, or else a pointer into the code object's bytecode */
  int file, name;                /* in a code object */
  int ascii, compact;            /* where a string's characters start */
  int variables, globals;        /* in a frame */
} Layout;

static const Layout LAYOUTS[] = {
    {8, 24, NONE, 24, 32, 104, NONE, 1, 0, 104, 112, 48, 72, 360, 48}, /* 3.8 */
    {9, 24, NONE, 24, 32, 104, NONE, 1, 0, 104, 112, 48, 72, 360, 48}, /* 3.9 */
    {10, 24, NONE, 24, 32, 96, NONE, 2, 0, 104, 112, 48, 72, 352, 48}, /* 3.10 */
    {11, 56, 8, 48, 32, 56, 69, 0, 184, 112, 128, 48, 72, 72, 8},      /* 3.11 */
    {12, 56, 0, 8, 0, 56, 70, 0, 192, 112, 128, 40, 56, 72, 24},       /* 3.12 */
    {13, 72, NONE, 8, 0, 56, 70, 0, 200, 112, 128, 40, 56, 72, 24},    /* 3.13 */
    {14, 72, NONE, 8, 0, 56, 74, 0, 208, 112, 128, 40, 56, 80, 24},    /* 3.14 */
};

static struct {
  const Layout *layout;
  int (*is_initialized)(void);
  void *(*this_thread)(void);
  int (*line_at)(void *code, int offset);
  int (*span_at)(void *code, int offset, int *line, int *column, int *end_line, int *end_column); /* from 3.11 */
  void (*free_code)(void *code);
} python;

static struct {
  Word key;
  Blob frames;
} cache[CACHED];
static bool cache_used;
static __thread bool had_stack;

/* The next code object may get a freed one's address, as may its names. So the frees at each address are counted. */
static uint32_t *frees_at(const void *code) {
  static uint32_t frees[CACHED];
  return &frees[mix(0, (Word)code) % CACHED];
}

static void free_code(void *code) {
  __atomic_add_fetch(frees_at(code), 1, __ATOMIC_RELEASE);
  python.free_code(code);
}

static void find_python(void) {
  const char *(*version)(void) = real_dlsym(RTLD_DEFAULT, "Py_GetVersion");
  python.is_initialized = real_dlsym(RTLD_DEFAULT, "Py_IsInitialized");
  python.this_thread = real_dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
  python.line_at = real_dlsym(RTLD_DEFAULT, "PyCode_Addr2Line");
  python.span_at = real_dlsym(RTLD_DEFAULT, "PyCode_Addr2Location");
  bool other_layout = real_dlsym(RTLD_DEFAULT, "_Py_DecRefShared") || real_dlsym(RTLD_DEFAULT, "_Py_NegativeRefcount");
  int minor;
  if (!version || !python.is_initialized || !python.this_thread || !python.line_at || other_layout) return;
  void *code_type = real_dlsym(RTLD_DEFAULT, "PyCode_Type");
  if (!code_type || sscanf(version(), "3.%d", &minor) != 1) return;
  for (size_t n = 0; n < COUNT(LAYOUTS); n++)
    if (LAYOUTS[n].minor == minor) python.layout = &LAYOUTS[n];
  if (!python.layout) return;
  void **deallocator = &FIELD(void *, code_type, DEALLOCATOR_AT);
  python.free_code = *deallocator;
  STORE(*deallocator, (void *)free_code);
}

/* Stores the width of a character, then the characters: Latin-1, UCS-2 or UCS-4, as Python holds them. */
static Blob intern_string(void *string) {
  unsigned state = FIELD(unsigned, string, 32), width = state >> 2 & 7, is_compact = state >> 5 & 1;
  size_t size = FIELD(size_t, string, 16) * width;
  char text[PATH_MAX] = {width};
  if (!is_compact || size >= sizeof text) return 0;
  memcpy(text + 1, (char *)string + (state >> 6 & 1 ? python.layout->ascii : python.layout->compact), size);
  return intern(text, size + 1);
}

static size_t walk(void *thread, PythonFrame *frames) {
  const Layout *in = python.layout;
  size_t count = 0;
  void *frame = FIELD(void *, thread, in->frame);
  if (frame && in->through != NONE) frame = FIELD(void *, frame, in->through);
  for (; frame && count < MAX_PYTHON_FRAMES; frame = FIELD(void *, frame, in->previous)) {
    if (in->owner != NONE && FIELD(char, frame, in->owner) >= FIRST_SHIM_OWNER) continue;
    char *code = (char *)(FIELD(Word, frame, in->code) & ~3ul); /* from 3.14 the low bits are a tag */
    long offset = in->at_scale ? FIELD(int, frame, in->at) * in->at_scale : FIELD(char *, frame, in->at) - code;
    frames[count++] = (PythonFrame){code, offset - in->bytecode, mix((Word)code, (Word)LOAD(*frees_at(code)) << 48),
                                    &FIELD(Word, frame, in->variables), FIELD(void *, frame, in->globals)};
  }
  return count;
}

static uint32_t with_column(uint32_t word, int bits, int column) {
  return column > 0 && !(column >> (32 - bits)) ? word | (uint32_t)column << bits : word;
}

/* Stores a file, a function and a line for each frame. */
static Blob intern_frames(const PythonFrame *frames, size_t count) {
  uint32_t words[MAX_PYTHON_FRAMES][3];
  for (size_t n = 0; n < count; n++) {
    words[n][0] = intern_string(FIELD(void *, frames[n].code, python.layout->file));
    words[n][1] = intern_string(FIELD(void *, frames[n].code, python.layout->name));
    int line = python.line_at(frames[n].code, frames[n].offset), start = 0, end = 0, unused;
    if (python.span_at) python.span_at(frames[n].code, frames[n].offset, &unused, &start, &unused, &end);
    words[n][1] = with_column(words[n][1], BLOB_BITS, start);
    words[n][2] = line > 0 && !(line >> LINE_BITS) ? with_column(line, LINE_BITS, end) : 0;
  }
  return intern(words, count * sizeof *words);
}

bool is_python(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_python);
  return python.is_initialized;
}

/* startup/frames.py calls this too. */
EXPORT size_t cudafault_python_frames(PythonFrame frames[static MAX_PYTHON_FRAMES]) {
  void *thread = is_python() && python.layout && python.is_initialized() ? python.this_thread() : NULL;
  return thread ? walk(thread, frames) : 0;
}

bool had_python_stack(void) { return had_stack; }

Blob python_stack(void) {
  PythonFrame frames[MAX_PYTHON_FRAMES];
  size_t count = cudafault_python_frames(frames);
  if (!(had_stack = count)) return 0;
  Word key = 0;
  for (PythonFrame *frame = frames; frame < frames + count; frame++)
    key = mix(mix(key, frame->identity), frame->offset);
  HOLD_LOCK;
  if (cache[key % CACHED].key != key) {
    cache[key % CACHED].key = key, cache[key % CACHED].frames = intern_frames(frames, count);
    cache_used = true;
  }
  return cache[key % CACHED].frames;
}

void forget_python_stacks(void) {
  if (cache_used) memset(cache, 0, sizeof cache);
  cache_used = false;
}
