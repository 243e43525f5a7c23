/* Follows each NaN from the launch that made it to the host, by the results of the scans.
 *
 * A scan can't tell a launch's inputs from its outputs. But a buffer that has gained a NaN was written, and if none of
 * the launch's buffers held one before, the launch made it. Otherwise the new NaN inherits the old one's lineage.
 * Infinities are followed in the same way, so that a lineage can name the one that its launch was given.
 *
 * A NaN may lie in the weights for longer than the journal's ring lasts, and may spread faster than Python could read.
 * So this is done here, and the journal gets only a sighting: a lineage that has reached the host, or was still in use
 * as the process ended.
 */
#include "lineage.h"

enum { MAX_SIGHTINGS = 64, RECENT_SCANS = 64 };

struct Lineage {
  unsigned references, count;
  Role roles[]; /* the NaN, and then the odd inputs of the launch that made it */
};

static struct {
  Lineage *lineage;
  Event event;
  Word age; /* in scans */
} last_used;
static Word reported[MAX_SIGHTINGS];
static size_t sighting_count;

static void assign(Lineage **place, Lineage *lineage) {
  if (lineage) lineage->references++;
  if (*place && !--(*place)->references) free(*place);
  *place = lineage;
}

void release_contents(Contents *contents) {
  if (contents && !--contents->references) assign(&contents->nan, NULL), free(contents);
}

/* One sighting stands for all that come from the same call. */
void add_sighting(Reason reason, const Event *seen, const Role *roles, unsigned count) {
  const Source *source = &roles->source;
  Word key = mix(mix(mix(reason, source->launch.stack), source->launch.launch.name), source->block.born_stack);
  for (size_t n = 0; n < sighting_count; n++)
    if (reported[n] == key) return;
  Header *header = journal_header();
  if (!header || sighting_count >= (reason == COPIED_UNWRITTEN || reason == MAY_HAVE_REACHED_HOST ? MAX_SIGHTINGS / 2
                                                                                                  : MAX_SIGHTINGS))
    return;
  Sighting sighting = {.earlier = header->sightings, .reason = reason, .seen = *seen};
  memcpy(sighting.roles, roles, count * sizeof *roles), reported[sighting_count++] = key;
  STORE(header->sightings, intern(&sighting, offsetof(Sighting, roles) + count * sizeof *roles) ?: header->sightings);
}

void note_last_nan(void) {
  if (last_used.lineage && last_used.age < RECENT_SCANS)
    add_sighting(USED_AT_END, &last_used.event, last_used.lineage->roles, last_used.lineage->count);
}

static Source source_of(const Part *part, Oddity oddity, const Event *launch) {
  Cell found = part->found[oddity];
  uint32_t replay = launch && launch->flags & CAPTURED ? part->scan->runs : 0;
  return (Source){
      launch ? *launch : (Event){0}, part->contents->block, found.first, found.count, part->format, replay, 0};
}

static bool has_gained(const Part *part, Oddity oddity) {
  Cell before = part->contents->found[oddity], after = part->found[oddity];
  return after.count > before.count || (after.count && after.first < before.first);
}

static bool held(const Part *part, Oddity oddity) {
  const Contents *contents = part->contents;
  if (contents->excuses[oddity] == STALE && !contents->was_written) return false;
  return contents->found[oddity].count || (oddity == NOT_A_NUMBER && contents->may_hold_nan);
}

/* Returns a buffer that held this oddity before the scan's work. One with no excuse, and then one that is sure to have
   held it, comes first. */
static const Contents *odd_input(const Scan *scan, Oddity oddity) {
  const Contents *best = NULL;
  int best_rank = 0;
  for (const Part *part = scan->parts; part < scan->parts + scan->count; part++) {
    int rank = held(part, oddity) * (1 + !!part->contents->found[oddity].count + 2 * !part->contents->excuses[oddity]);
    if (rank > best_rank) best = part->contents, best_rank = rank;
  }
  return best;
}

unsigned add_odd_input(Role roles[static MAX_ROLES], unsigned count, const Contents *input, uint32_t place) {
  for (Oddity oddity = INFINITE; oddity <= UNWRITTEN && count < MAX_ROLES; oddity++)
    if (input->found[oddity].count)
      roles[count++] = (Role){oddity == INFINITE ? input->infinity : input->unwritten, place, input->format, oddity, 0};
  return count;
}

static Lineage *new_lineage(const Part *output, const Event *launch) {
  const Scan *scan = output->scan;
  Role roles[MAX_ROLES] = {{source_of(output, NOT_A_NUMBER, launch), output->place, output->format, NOT_A_NUMBER, 0}};
  unsigned count = 1;
  for (const Part *part = scan->parts; launch && part < scan->parts + scan->count; part++)
    count = add_odd_input(roles, count, part->contents, part->place);
  Lineage *lineage = malloc(sizeof *lineage + count * sizeof *roles);
  if (lineage) *lineage = (Lineage){0, count}, memcpy(lineage->roles, roles, count * sizeof *roles);
  return lineage;
}

/* Any integer may lie near the fill by chance. It is from the fill only if every element that has changed does. */
static bool is_chance(const Part *part) {
  const Cell *before = part->contents->found, *after = part->found;
  return is_integer(part->format) && !before[NOT_A_NUMBER].count &&
         after[NOT_A_NUMBER].count + after[UNWRITTEN].count != before[UNWRITTEN].count;
}

/* Holds what the scan's work was given, since its results are about to replace that. */
typedef struct {
  const Event *launch; /* NULL for other work */
  Lineage *nan;
  Source infinity, unwritten;
  bool has_nan, has_infinity, has_unwritten;
  Excuse excuses[ODDITIES];
} Inputs;

static Inputs inputs_of(const Scan *scan) {
  Inputs inputs = {.launch = scan->event.kind == LAUNCH && scan->occasion != LOOK ? &scan->event : NULL};
  const Contents *nan = odd_input(scan, NOT_A_NUMBER), *infinity = odd_input(scan, INFINITE);
  if (infinity) inputs.has_infinity = true, inputs.infinity = infinity->infinity;
  if (infinity) inputs.excuses[NOT_A_NUMBER] = inputs.excuses[INFINITE] = infinity->excuses[INFINITE];
  if (scan->occasion == AFTER_FILLER || (scan->occasion == AFTER_COPY && scan->count == 1))
    inputs.excuses[NOT_A_NUMBER] = GIVEN;
  if (nan)
    inputs.has_nan = true, assign(&inputs.nan, nan->nan), inputs.excuses[NOT_A_NUMBER] = nan->excuses[NOT_A_NUMBER];
  for (const Part *part = scan->parts; part < scan->parts + scan->count; part++) {
    const Contents *input = part->contents;
    if (input->was_written && input->found[UNWRITTEN].count &&
        input->found[UNWRITTEN].count == part->found[UNWRITTEN].count)
      inputs.has_unwritten = true, inputs.unwritten = input->unwritten;
  }
  return inputs;
}

/* A NaN in a buffer that had no type is from the first work that was given the buffer. With none, it is stale. */
static void follow_earlier_nan(Part *part) {
  Lineage *lineage = part->contents->nan;
  if (!lineage && is_integer(part->format)) part->found[NOT_A_NUMBER].count = 0;
  if (!lineage && part->found[NOT_A_NUMBER].count)
    part->contents->excuses[NOT_A_NUMBER] = STALE, part->contents->was_written = false;
  if (!lineage || lineage->roles->format || lineage->roles->source.block.born != part->contents->block.born) return;
  Event launch = lineage->roles->source.launch;
  lineage->roles->source = source_of(part, NOT_A_NUMBER, &launch), lineage->roles->format = part->format;
}

static void follow_nan(Part *part, const Inputs *inputs) {
  Contents *contents = part->contents;
  bool is_first_write = part->format == UNTYPED && !contents->was_written;
  if (!inputs->has_nan && is_chance(part)) part->found[NOT_A_NUMBER].count = 0;
  if (part->scan->occasion == LOOK) return follow_earlier_nan(part);
  if (inputs->launch && part->format == UNTYPED && !contents->may_hold_nan && contents->excuses[NOT_A_NUMBER])
    contents->excuses[NOT_A_NUMBER] = STALE; /* the launch may have written over what the program gave */
  bool may_be_passed_on = contents->excuses[NOT_A_NUMBER] == STALE && part->found[NOT_A_NUMBER].count &&
                          inputs->has_nan && !inputs->excuses[NOT_A_NUMBER];
  if (!has_gained(part, NOT_A_NUMBER) && !is_first_write && !may_be_passed_on) return;
  assign(&contents->nan, inputs->has_nan ? inputs->nan : new_lineage(part, inputs->launch));
  contents->excuses[NOT_A_NUMBER] = inputs->excuses[NOT_A_NUMBER];
  contents->may_hold_nan = is_first_write && inputs->has_nan;
}

static void follow_others(const Part *part, const Inputs *inputs) {
  Contents *contents = part->contents;
  if (has_gained(part, INFINITE)) {
    contents->infinity = inputs->has_infinity ? inputs->infinity : source_of(part, INFINITE, inputs->launch);
    contents->excuses[INFINITE] = inputs->excuses[INFINITE];
  }
  if (part->found[UNWRITTEN].count != contents->found[UNWRITTEN].count)
    contents->unwritten = inputs->has_unwritten ? inputs->unwritten : source_of(part, UNWRITTEN, inputs->launch);
}

static void adopt_results(const Part *part) {
  Contents *contents = part->contents;
  const Scan *scan = part->scan;
  if (scan->occasion != LOOK)
    contents->was_written |= !can_judge(part->format) || contents->excuses[NOT_A_NUMBER] == STALE ||
                             part->found[UNWRITTEN].count < contents->found[UNWRITTEN].count;
  if (scan->occasion == AFTER_SCALER) contents->excuses[NOT_A_NUMBER] = contents->excuses[INFINITE] = SKIPPED;
  if (!can_judge(part->format)) return;
  if (part->is_result && contents->found[UNWRITTEN].count && !part->found[UNWRITTEN].count)
    note_written_whole(contents);
  memcpy(contents->found, part->found, sizeof part->found), contents->may_hold_nan = false;
  if (scan->occasion == LOOK || !part->found[NOT_A_NUMBER].count || contents->excuses[NOT_A_NUMBER]) return;
  assign(&last_used.lineage, contents->nan), last_used.event = scan->event, last_used.age = 0;
}

static void follow_work(Scan *scan) {
  Part *end = scan->parts + scan->count;
  for (Part *part = scan->parts; part < end; part++)
    if (part->is_spared) memcpy(part->found, part->contents->found, sizeof part->found);
  Inputs inputs = inputs_of(scan);
  last_used.age++;
  for (Part *part = scan->parts; part < end; part++) follow_nan(part, &inputs);
  for (Part *part = scan->parts; part < end; part++) follow_others(part, &inputs), adopt_results(part);
  if (scan->occasion == AFTER_SCALER) assign(&last_used.lineage, NULL);
  assign(&inputs.nan, NULL);
}

/* A NaN that no earlier scan has seen was written by work that is not followed, so its launch is unknown. */
static void follow_to_host(const Scan *scan) {
  const Part *part = scan->parts;
  const Contents *contents = part->contents;
  bool is_known = held(part, NOT_A_NUMBER) && contents->nan;
  bool is_excused = held(part, NOT_A_NUMBER) && contents->excuses[NOT_A_NUMBER];
  Header *header = part->found[NOT_A_NUMBER].count && is_excused ? journal_header() : NULL;
  if (header) ++*(contents->excuses[NOT_A_NUMBER] == STALE ? &header->unscanned_copies : &header->excused_copies);
  if (part->found[NOT_A_NUMBER].count && !is_excused && (is_known || !is_integer(part->format))) {
    Role unknown = {source_of(part, NOT_A_NUMBER, NULL), 0, part->format, NOT_A_NUMBER, 0};
    add_sighting(REACHED_HOST, &scan->event, is_known ? contents->nan->roles : &unknown,
                 is_known ? contents->nan->count : 1);
  }
  if (part->format == UNTYPED && is_known && !is_excused)
    add_sighting(MAY_HAVE_REACHED_HOST, &scan->event, contents->nan->roles, contents->nan->count);
  if (part->found[UNWRITTEN].count && scan->event.transfer.rows == 1) {
    Role role = {contents->unwritten, 0, part->format, UNWRITTEN, 0};
    if (role.source.block.born == contents->block.born)
      role.source = source_of(part, UNWRITTEN, &contents->unwritten.launch);
    add_sighting(COPIED_UNWRITTEN, &scan->event, &role, 1);
  }
}

void discard(Scan *scan) {
  for (uint32_t n = 0; n < scan->count; n++) release_contents(scan->parts[n].contents);
  free(scan);
}

void conclude(Scan *scan) {
  scan->runs++, scan->reported = 0, note_end(scan->ticket, true);
  if (scan->occasion == BEFORE_COPY) follow_to_host(scan);
  else follow_work(scan);
  if (!(scan->event.flags & CAPTURED)) discard(scan);
}

void take_result(const Row *row) {
  Part *part = (Part *)row->tag.first;
  memcpy(part->found, row->found, sizeof part->found);
  if (++part->scan->reported == part->scan->expected) conclude(part->scan);
}

void start_sightings_afresh(void) { assign(&last_used.lineage, NULL), sighting_count = 0; }

void forget_lineages(void) { last_used.lineage = NULL, sighting_count = 0; }
