/* Windows by looking at each row of a short log. `kernel.py` is the only caller.
 *
 * `core/aggregates/builtin.py` and `aggregator.py` are the definition, and this must agree with
 * them to the last bit. It exists because numpy passes over a batch's logs some hundred times,
 * which would be half of all that a worker does. It needs no Python header, and it keeps nothing
 * between calls.
 */

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define BASE 1000000
#define MAX_VALUE 1e12
#define DIGITS 9

enum { UNMARKED = 0, GOOD = 2, BAD = 3, ANY = -1 };
enum { /* In the order of `_CODES`. */
  COUNT, SUM, MEAN, STD, MIN, MAX, SINCE_FIRST, SINCE_LAST, PREVIOUS, CHANGED, DISTINCT, IS_NEW,
  BAD_COUNT, BAD_SHARE, BAD_RUN, BAD_RUN_AGE, SINCE_LAST_BAD, SINCE_LAST_GOOD
};

/* As `windows.lua` packs them. A mark's `value` is when it became known. */
typedef struct { uint64_t id; double time, value, arrival; } Row;
typedef struct { double state, count, first, last, min, max, sums[2], squares[6]; } Summary;
typedef struct { int64_t aggregate, delay, reach, takes_good, with_itself; } Window;

/* An event or a summary that the asking event sees. Those with one time are in order of arrival. */
typedef struct {
  int64_t time, latest; /* The latest time of the items up to this one. */
  int state, is_asking;
  double value;
  const Summary *summary;
} Item;

typedef struct {
  const Row *rows;
  const Summary *summaries;
  int64_t size, summary_count;
  Item *items;
  int64_t item_count, now;
  double own_value;
  int is_stuck; /* An aggregate needed single events that are not here. */
} Log;

typedef struct { int64_t after, until; int state, with_itself; const Item *later_than; } Choice;

/* Logs are nearly in order of time, so a short window need not look at their older items. */
static inline const Item *first_after(const Log *log, int64_t after) {
  const Item *low = log->items, *high = low + log->item_count;
  while (low < high) {
    const Item *middle = low + (high - low) / 2;
    if (middle->latest > after) high = middle;
    else low = middle + 1;
  }
  return low;
}

#define EACH(item, log, choice) \
  for (const Item *item = first_after(log, (choice).after), \
                  *end = (log)->items + (log)->item_count; item < end; item++) \
    if (is_chosen(item, &(choice)))

static inline int is_later(const Item *a, const Item *b) {
  return !b || a->time > b->time || (a->time == b->time && a > b);
}

static inline int is_chosen(const Item *item, const Choice *choice) {
  return item->time > choice->after && item->time <= choice->until &&
         (choice->state == ANY || item->state == choice->state) &&
         (choice->with_itself || !item->is_asking) && is_later(item, choice->later_than);
}

static inline int64_t count_of(const Item *item) {
  return item->summary ? (int64_t)item->summary->count : 1;
}

/* The arithmetic of `exact.py`. */

static inline int64_t floor_divide(int64_t number) { return number / BASE - (number % BASE < 0); }

static inline int64_t floor_of(double value) {
  int64_t whole = (int64_t)value;
  return whole - ((double)whole > value);
}

static inline void add_digits(const Item *item, int64_t *sums, int64_t *squares) {
  if (item->summary) {
    for (int n = 0; n < 2; n++) sums[n] += (int64_t)item->summary->sums[n];
    for (int n = 0; squares && n < 6; n++) squares[n] += (int64_t)item->summary->squares[n];
    return;
  }
  double value = item->value > MAX_VALUE ? MAX_VALUE : item->value;
  value = value < -MAX_VALUE ? -MAX_VALUE : value;
  int64_t whole = floor_of(value), c = (int64_t)((value - (double)whole) * BASE + 0.5);
  sums[0] += c;
  sums[1] += whole;
  if (squares) { /* Uncarried: a log is far too short for these to overflow. */
    int64_t a = floor_divide(whole), b = whole - a * BASE;
    int64_t products[] = {c * c, 2 * b * c, b * b + 2 * a * c, 2 * a * b, a * a};
    for (int n = 0; n < 5; n++) squares[n] += products[n];
  }
}

static void carry(int64_t *digits, int size) {
  for (int n = 0; n < size - 1; n++) {
    int64_t over = floor_divide(digits[n]);
    digits[n] -= over * BASE;
    digits[n + 1] += over;
  }
}

static double measure(const Log *log, Choice choice, int64_t aggregate, const double *powers) {
  int64_t count = 0, sums[5] = {0}, spread[DIGITS] = {0};
  EACH(item, log, choice) {
    count += count_of(item);
    add_digits(item, sums, aggregate == STD ? spread : NULL);
  }
  double millionths = (double)sums[1] * BASE + (double)sums[0], scaled = 0;
  if (aggregate != STD) return millionths / (aggregate == SUM ? BASE : (double)count * BASE);
  carry(sums, 5);
  carry(spread, DIGITS);
  for (int n = 0; n < DIGITS; n++) spread[n] *= count;
  for (int n = 0; n < 25; n++) spread[n / 5 + n % 5] -= sums[n / 5] * sums[n % 5];
  carry(spread, DIGITS);
  for (int n = 0; n < DIGITS; n++) scaled += (double)spread[n] * powers[n];
  return count > 1 ? sqrt(scaled / ((double)count * ((double)count - 1))) / BASE : NAN;
}

/* The other aggregates. */

static double count(const Log *log, Choice choice) {
  int64_t total = 0;
  EACH(item, log, choice) total += count_of(item);
  return (double)total;
}

static double extreme(const Log *log, Choice choice, int is_max) {
  double best = NAN;
  EACH(item, log, choice) {
    const Summary *summary = item->summary;
    double value = !summary ? item->value : is_max ? summary->max : summary->min;
    if (!(is_max ? value <= best : value >= best)) best = value;
  }
  return best;
}

static double since_first(const Log *log, Choice choice) {
  int64_t first = INT64_MAX;
  EACH(item, log, choice) {
    int64_t time = item->summary ? (int64_t)item->summary->first : item->time;
    if (time < first) first = time;
  }
  return first == INT64_MAX ? NAN : (double)(log->now - first) / 1e6;
}

static const Item *last(const Log *log, Choice choice) {
  const Item *found = NULL;
  for (const Item *item = log->items + log->item_count; item > log->items;) {
    if ((--item)->latest <= (found ? found->time : choice.after)) break;
    if (is_chosen(item, &choice) && is_later(item, found)) found = item;
  }
  return found;
}

static double since_last(const Log *log, Choice choice) {
  const Item *item = last(log, choice);
  return item ? (double)(log->now - item->time) / 1e6 : NAN;
}

/* The last one, which must be a single event with none hidden around it. */
static const Item *last_event(Log *log, Choice choice) {
  const Item *item = last(log, choice);
  for (int64_t n = 0; item && n < log->summary_count; n++)
    log->is_stuck |= log->summaries[n].first <= item->time && item->time <= log->summaries[n].last;
  return item;
}

static void need_single_events(Log *log, Choice choice, int64_t most) {
  EACH(item, log, choice) log->is_stuck |= item->summary || --most < 0;
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double distinct(const Log *log, Choice choice, double *values) {
  int64_t size = 0, kinds = 0;
  EACH(item, log, choice) values[size++] = item->value;
  qsort(values, (size_t)size, sizeof(double), compare);
  for (int64_t n = 0; n < size; n++) kinds += !n || values[n] != values[n - 1];
  return (double)kinds;
}

typedef struct { int64_t most_compared; const double *powers; double *values; } Tools;

static double compute(Log *log, const Window *window, int64_t reach, const Tools *tools) {
  int64_t after = log->now - reach, until = log->now - window->delay;
  int state = window->takes_good ? GOOD : ANY;
  Choice all = {after, until, state, (int)window->with_itself, NULL};
  Choice earlier = {after, until, state, 0, NULL};
  Choice good = {after, until, GOOD, 0, NULL}, bad = {after, until, BAD, 0, NULL};
  switch (window->aggregate) {
    case COUNT: return count(log, all);
    case MIN: case MAX: return extreme(log, all, window->aggregate == MAX);
    case SINCE_FIRST: return since_first(log, all);
    case SINCE_LAST: return since_last(log, earlier);
    case SINCE_LAST_BAD: return since_last(log, bad);
    case SINCE_LAST_GOOD: return since_last(log, good);
    case BAD_COUNT: return count(log, bad);
    case BAD_SHARE: {
      double bad_count = count(log, bad);
      return bad_count / (bad_count + count(log, good));
    }
    case BAD_RUN: case BAD_RUN_AGE:
      bad.later_than = last_event(log, good);
      return window->aggregate == BAD_RUN ? count(log, bad) : since_first(log, bad);
    case PREVIOUS: case CHANGED: {
      const Item *item = last_event(log, earlier);
      if (!item || window->aggregate == PREVIOUS) return item ? item->value : NAN;
      return isnan(item->value + log->own_value) ? NAN : item->value != log->own_value;
    }
    case DISTINCT:
      need_single_events(log, all, tools->most_compared);
      return distinct(log, all, tools->values);
    case IS_NEW:
      need_single_events(log, earlier, tools->most_compared);
      EACH(item, log, earlier) if (item->value == log->own_value) return 0;
      return isnan(log->own_value) ? NAN : 1;
    default: return measure(log, all, window->aggregate, tools->powers);
  }
}

/* Lists what had arrived with the asking event, each in its state at that event's time. */
static void look_from(Log *log, const Row *asking, int64_t maturity, int *states) {
  int64_t now = log->now = (int64_t)asking->time;
  int64_t mature_until = maturity < 0 ? INT64_MIN : now - maturity;
  Item *item = log->items;
  for (const Summary *s = log->summaries; s < log->summaries + log->summary_count; s++) {
    int state = s->state == UNMARKED && s->last <= mature_until ? GOOD : (int)s->state;
    *item++ = (Item){(int64_t)s->last, 0, state, 0, 0, s};
  }
  /* Backwards, so that an event's latest known mark is met first, and before the event. */
  for (int64_t n = 0; n < log->size; n++) states[n] = UNMARKED;
  for (int64_t n = log->size - 1; n >= 0; n--) {
    const Row *mark = log->rows + n, *event = mark;
    if (mark->arrival >= 0 || (int64_t)mark->value > now) continue;
    while (--event >= log->rows &&
           (event->id != mark->id || event->time != mark->time || event->arrival < 0)) {}
    if (event >= log->rows && states[event - log->rows] == UNMARKED)
      states[event - log->rows] = (int)(-1 - mark->arrival);
  }
  for (int64_t n = 0; n < log->size; n++) {
    const Row *row = log->rows + n;
    if (row->arrival < 0 || row->arrival > asking->arrival || isnan(row->value)) continue;
    int64_t time = (int64_t)row->time;
    int state = states[n] == UNMARKED && time <= mature_until ? GOOD : states[n];
    *item++ = (Item){time, 0, state, row == asking, row->value, NULL};
  }
  log->item_count = item - log->items;
  int64_t latest = INT64_MIN;
  for (Item *own = log->items; own < item; own++)
    own->latest = latest = own->time > latest ? own->time : latest;
  log->own_value = asking->value;
  log->is_stuck = 0;
}

/* `shapes` has three numbers for each log: its rows, its summaries and its asking events.
 * `own` has the asking events' places among all rows. `out` gets a row for each: a value for
 * each window, and then 1 if those are not to be used. `reaches` and `own_values` are the columns
 * of `Askers`, or NULL. Returns 0 if the arguments do not fit. */
int scan_v2(const Row *rows, int64_t row_count, const Summary *summaries, const int64_t *shapes,
            int64_t log_count, const int64_t *own, const Window *windows, int64_t window_count,
            int64_t maturity, int64_t most_compared, const double *powers,
            const int64_t *reaches, const double *own_values, double *out) {
  int64_t longest = 1, start = 0;
  for (int64_t n = 0; n < log_count; n++)
    if (shapes[3 * n] + shapes[3 * n + 1] > longest) longest = shapes[3 * n] + shapes[3 * n + 1];
  Item *items = malloc((size_t)longest * sizeof(Item));
  int *states = malloc((size_t)longest * sizeof(int));
  Tools tools = {most_compared, powers, malloc((size_t)longest * sizeof(double))};
  int fits = items && states && tools.values;
  for (const int64_t *shape = shapes; fits && shape < shapes + 3 * log_count; shape += 3) {
    Log log = {rows + start, summaries, shape[0], shape[1], items, 0, 0, 0, 0};
    for (int64_t n = 0; n < shape[2]; n++, own++) {
      fits = start <= *own && *own < start + log.size && start + log.size <= row_count;
      if (!fits) break;
      look_from(&log, rows + *own, maturity, states);
      if (own_values) log.own_value = *own_values++;
      for (const Window *window = windows; window < windows + window_count; window++)
        *out++ = compute(&log, window, reaches ? *reaches++ : window->reach, &tools);
      *out++ = log.is_stuck;
    }
    start += shape[0];
    summaries += shape[1];
  }
  free(items);
  free(states);
  free(tools.values);
  return fits;
}

/* Packing and unpacking. `slots.pack` and `replies.unpack` are the definitions. */

enum { SIZE = 3, STAMP = 6, NAME = 14, SLOT = 21, MOST_ADDED_TO_COPY = 16 };
enum { MISSING, WHOLE, MILLIONTHS, WIDE, MARK, REST = 8, HEADER };
typedef struct { uint64_t id; double time, value; } Given;

static inline int64_t size_of(const char *piece) {
  int64_t size = 0;
  memcpy(&size, piece, SIZE);
  return size;
}

#define EACH_SLOT(slot, tail, bytes) \
  for (const char *piece = (tail), *after; piece + SIZE <= (tail) + (bytes) && \
       (after = piece + SIZE + size_of(piece)) < (tail) + (bytes); piece = after + STAMP) \
    for (const char *slot = piece + SIZE; slot + SLOT <= after; slot += SLOT)

static char *put_slot(char *slot, const void *id, double time, int64_t kind, int64_t number) {
  int64_t word = (int64_t)time | kind << 52;
  memcpy(slot, id, 8);
  memcpy(slot + 8, &word, 7);
  memcpy(slot + 15, &number, 6);
  return slot + SLOT;
}

static char *put_row(char *slot, const Given *row) {
  double value = row->value, number = rint(value * BASE);
  if (isnan(value)) return put_slot(slot, &row->id, row->time, MISSING, 0);
  if (!signbit(value) && value < 0x1p48 && value == floor(value))
    return put_slot(slot, &row->id, row->time, WHOLE, (int64_t)value);
  if (value != 0 && fabs(value) < 1.4e8 && number / BASE == value)
    return put_slot(slot, &row->id, row->time, MILLIONTHS, (int64_t)number);
  return put_slot(put_slot(slot, &row->id, row->time, WIDE, 0), &value, row->time, REST, 0);
}

static int has_row(const char *tail, int64_t bytes, const char *name) {
  EACH_SLOT(slot, tail, bytes) if (!memcmp(slot, name, NAME)) return 1;
  return 0;
}

/* `sizes` has the bytes of each log's copy, and then each log's number of given rows. `out` gets
 * where each log's part of the text ends, and then the text. Returns the text's size. */
int pack_v1(const Given *given, const char *copies, const int64_t *sizes, int64_t log_count,
            const char *stamp, int64_t *out) {
  char *text = (char *)(out + log_count), *end = text;
  for (int64_t log = 0; log < log_count; copies += sizes[log++]) {
    char *start = memset(end, 0, STAMP), *slots = end = start + STAMP + SIZE;
    int is_new = sizes[log] && sizes[log_count + log] <= MOST_ADDED_TO_COPY;
    for (int64_t n = 0; n < sizes[log_count + log]; n++) {
      char *slot = end;
      end = put_row(slot, given++);
      is_new = is_new && !has_row(copies, sizes[log], slot);
    }
    int64_t size = end - slots;
    if (is_new) memcpy(start, copies + sizes[log] - STAMP, STAMP);
    memcpy(start + STAMP, &size, SIZE);
    end = (char *)memcpy(end, stamp, STAMP) + STAMP;
    out[log] = end - text;
  }
  return (int)(end - text);
}

static Row *unpack_tail(const char *tail, int64_t bytes, Row *row) {
  int64_t arrival = 0;
  EACH_SLOT(slot, tail, bytes) {
    int64_t word, number;
    memcpy(&word, slot + 8, 8);
    memcpy(&number, slot + 13, 8);
    int64_t time = word & ((INT64_C(1) << 52) - 1), kind = word >> 52 & 15;
    arrival = kind == HEADER ? time - 1 : arrival + 1;
    if (kind >= REST) continue;
    memcpy(&row->id, slot, 8);
    row->time = (double)time;
    row->arrival = (double)(kind < MARK ? arrival : MARK - 1 - kind);
    if (kind == MILLIONTHS) row->value = (double)(number >> 16) / BASE;
    else if (kind == WHOLE) row->value = (double)(int64_t)((uint64_t)number >> 16);
    else if (kind >= WIDE && slot + 2 * SLOT <= after) memcpy(&row->value, slot + SLOT, 8);
    else row->value = NAN;
    row++;
  }
  return row;
}

/* `sizes` has four lists with a number for each log: the bytes of its tail, of its leaves and of its
 * summaries, and its given rows. `out` gets the `shapes`, `own` and `rows` of `scan_v2`, one after
 * another. Returns the number of rows. */
int unpack_v1(const char *tails, const char *leaves, const Given *given, const int64_t *sizes,
              int64_t log_count, int64_t given_count, int64_t *out) {
  int64_t *shape = out, *own = out + 3 * log_count, last_arrival = INT64_C(1) << 50;
  Row *rows = (Row *)(own + given_count), *end = rows;
  for (const int64_t *size = sizes; size < sizes + log_count; size++) {
    int64_t tail_bytes = size[0], leaf_bytes = size[log_count], asking = size[3 * log_count];
    Row *start = memcpy(end, leaves, (size_t)leaf_bytes);
    Row *stored = end = unpack_tail(tails, tail_bytes, start + leaf_bytes / (int64_t)sizeof(Row));
    for (int64_t n = 0; n < asking; n++, given++, last_arrival++) {
      Row *row = start;
      while (row < stored && (row->id != given->id || row->time != given->time || row->arrival < 0))
        row++;
      if (row == stored) {
        row = end++;
        *row = (Row){given->id, given->time, given->value, (double)last_arrival};
      }
      *own++ = row - rows;
    }
    *shape++ = end - start;
    *shape++ = size[2 * log_count] / (int64_t)sizeof(Summary);
    *shape++ = asking;
    tails += tail_bytes;
    leaves += leaf_bytes;
  }
  return (int)(end - rows);
}
