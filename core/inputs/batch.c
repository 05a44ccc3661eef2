/* Samples as ranges of rows. A port's records, end to end along axis 0, are its rows, wherever the files
 * begin and end. */
#include <string.h>

#include "base/checked.h"
#include "inputs/feed.h"

/* The first pass over all records, which counts rows and finds where a sample has to end. */
typedef struct Survey {
    Feed *feed;
    Ctx *cx;
    Type *row_types;      /* by port: of the rows in hand */
    bool *shared;         /* by port: every sample gets the whole value */
    VEC(int64_t) borders; /* rows that cannot share a sample with the one before */
} Survey;

static void survey_close(Survey *survey) {
    vec_free(&survey->borders);
}

static bool given_once(const Feed *feed, int port) {
    const Entry *entry = feed->givens.items->entries[port];
    VEC_EACH (given, &feed->givens)
        if (given->entries[port] != entry)
            return false;
    return entry && !entry->series;
}

/* An input without rows, such as a threshold, or one that the model takes only at this size. */
static Status sharing_decide(Survey *survey, int port) {
    Feed *feed = survey->feed;
    CTX_SCOPE(survey->cx);
    if (feed->role != DATA_INPUTS || !given_once(feed, port))
        return OK;
    Value *value;
    TRY(feed_record(feed, feed->givens.items, port, 0, &value));
    const Shape *declared = &feed->ports[port].type->shape;
    survey->shared[port] = value->kind != VALUE_TENSOR || value->shape.rank == 0 ||
                           (declared->rank > 0 && declared->dims[0] == value->shape.dims[0]);
    return OK;
}

static Status record_survey(Survey *survey, const Given *given, int port, size_t record) {
    Ctx *cx = survey->cx;
    CTX_SCOPE(cx);
    Rows *rows = &survey->feed->rows[port];
    Value *value;
    TRY(feed_record(survey->feed, given, port, record, &value));
    if (value->kind != VALUE_TENSOR || value->shape.rank == 0)
        return INVALID(cx, "'%s': '%s' has no axis 0 to cut into batches; leave out 'batch'%s", given->label,
                       survey->feed->ports[port].name,
                       survey->feed->role == DATA_INPUTS ? ", or give it once for all samples, as NAME=FILE"
                                                         : "");
    int64_t count = value->shape.dims[0];
    Type *known = &survey->row_types[port], type = {.dtype = value->dtype, .shape = value->shape};
    type.shape.dims[0] = 0;
    if (!count)
        return OK;
    if (rows->count && (type.dtype != known->dtype || !shape_equal(&type.shape, &known->shape)))
        TRY(vec_push(&survey->borders, rows->count, &cx->err));
    *known = type;
    const Span *last = rows->spans.count ? &rows->spans.items[rows->spans.count - 1] : NULL;
    if (!last || last->given != given || last->rows_each != count ||
        last->first_row + (int64_t)(record - last->first_record) * count != rows->count)
        TRY(vec_push(&rows->spans, ((Span){given, record, rows->count, count}), &cx->err));
    rows->count += count;
    return OK;
}

/* Record by record, since the ports of one record are parsed together. */
static Status given_survey(Survey *survey, const Given *given) {
    Feed *feed = survey->feed;
    const Given *before = given > feed->givens.items ? given - 1 : NULL;
    bool more = true;
    for (size_t record = 0; more; record++) {
        more = false;
        TRY(ctx_check_time(survey->cx));
        for (int port = 0; port < feed->port_count; port++) {
            const Entry *entry = given->entries[port];
            if (!entry || survey->shared[port] || record >= entry_records(entry) ||
                (before && before->entries[port] == entry))
                continue;
            /* Without a batch size, each table is a sample. */
            if (!record && !feed->run->options->batch && entry->series && entry->series->table)
                TRY(vec_push(&survey->borders, feed->rows[port].count, &survey->cx->err));
            run_tell(feed->run, "reading", (double)record / (double)entry_records(entry));
            TRY(record_survey(survey, given, port, record));
            more = true;
        }
    }
    return OK;
}

/* The first port that has rows, or -1. */
static int leading_port(const Feed *feed) {
    for (int port = 0; port < feed->port_count; port++)
        if (feed->rows[port].count)
            return port;
    return -1;
}

static Status rows_check(const Survey *survey, int leading) {
    const Feed *feed = survey->feed;
    for (int port = 0; port < feed->port_count; port++) {
        if (survey->shared[port] || !feed->latest[port].entry)
            continue;
        if (leading < 0)
            return INVALID(survey->cx, "the files have no rows of '%s'", feed->ports[port].name);
        if (feed->rows[port].count != feed->rows[leading].count)
            return INVALID(survey->cx, "the files have %lld rows of '%s', but %lld of '%s'",
                           (long long)feed->rows[leading].count, feed->ports[leading].name,
                           (long long)feed->rows[port].count, feed->ports[port].name);
    }
    return OK;
}

static int row_order(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static Status starts_choose(Survey *survey, int leading) {
    enum { MOST_SAMPLES = 20000000 };
    Feed *feed = survey->feed;
    Error *err = &survey->cx->err;
    const Shape *declared = &feed->ports[leading].type->shape;
    int64_t total = feed->rows[leading].count, batch = feed->run->options->batch, start = 0, short_ones = 0;
    int64_t size = batch ? batch : declared->rank > 0 && declared->dims[0] > 0 ? declared->dims[0] : total;
    if (total / size > MOST_SAMPLES)
        return FAIL(err, ERR_LIMIT, "the files would give over %d samples; raise 'batch'", MOST_SAMPLES);
    TRY(vec_push(&survey->borders, total, err));
    qsort(survey->borders.items, survey->borders.count, sizeof(int64_t), row_order);
    VEC_EACH (border, &survey->borders) {
        short_ones += *border < total && (*border - start) % size != 0;
        for (; start < *border; start = MIN(start + size, *border))
            TRY(vec_push(&feed->starts, start, err));
    }
    if (batch && short_ones)
        TRY(report_warn(
            &feed->run->report, err,
            "Rows of different shapes or types cannot share a batch, so some batches have fewer than %lld.",
            (long long)batch));
    return vec_push(&feed->starts, total, err);
}

static Status starts_follow(Survey *survey, int leading, const Feed *leader) {
    Feed *feed = survey->feed;
    int64_t total = leader->starts.items[leader->count];
    if (feed->rows[leading].count != total)
        return INVALID(survey->cx, "the inputs have %lld rows, but '%s' has %lld", (long long)total,
                       feed->ports[leading].name, (long long)feed->rows[leading].count);
    VEC_EACH (start, &leader->starts)
        TRY(vec_push(&feed->starts, *start, &survey->cx->err));
    return OK;
}

Status batches_cut(Feed *feed, const Feed *leader) {
    Ctx *cx = feed->run->cx;
    size_t ports = (size_t)feed->port_count;
    CLEANUP(survey_close) Survey survey = {feed, cx, CTX_NEW(cx, Type, ports), CTX_NEW(cx, bool, ports)};
    NEED(cx, survey.row_types && survey.shared && (feed->rows = CTX_NEW(cx, Rows, ports)));
    for (int port = 0; port < feed->port_count; port++)
        TRY(sharing_decide(&survey, port));
    VEC_EACH (given, &feed->givens)
        TRY(given_survey(&survey, given));
    int leading = leading_port(feed);
    TRY(rows_check(&survey, leading));
    feed->starts.count = 0;
    if (leading >= 0 && leader && leader->rows && leader->starts.count)
        TRY(starts_follow(&survey, leading, leader));
    else if (leading >= 0)
        TRY(starts_choose(&survey, leading));
    feed->count = leading < 0 ? 1 : (int)feed->starts.count - 1;
    return OK;
}

/* Where a row lies. */
typedef struct Spot {
    const Given *given;
    size_t record;
    int64_t row, rows; /* within the record, and how many that has */
} Spot;

static Spot spot_find(const Rows *rows, int64_t row) {
    size_t low = 0;
    for (size_t high = rows->spans.count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        *(rows->spans.items[middle].first_row <= row ? &low : &high) = middle;
    }
    const Span *span = &rows->spans.items[low];
    row -= span->first_row;
    return (Spot){span->given, span->first_record + (size_t)(row / span->rows_each), row % span->rows_each,
                  span->rows_each};
}

/* A batch that lies within one record shares its data. Any other gets room, for rows_copy to fill. */
static Status batch_start(Feed *feed, int port, int64_t first, int64_t count, Value **batch,
                          int64_t *filled) {
    Ctx *cx = feed->run->cx;
    Spot spot = spot_find(&feed->rows[port], first);
    Value *value;
    TRY(feed_record(feed, spot.given, port, spot.record, &value));
    Shape shape = value->shape;
    shape.dims[0] = count;
    *filled = spot.row + count <= spot.rows ? count : 0;
    NEED(cx, *batch = *filled ? tensor_window(cx, value, value->count / (size_t)spot.rows * (size_t)spot.row,
                                              &shape)
                              : tensor_new(cx, value->dtype, &shape));
    return OK;
}

/* Copies as many of the batch's next rows as one record has. */
static Status rows_copy(Feed *feed, int port, int64_t first, Tensor *batch, int64_t *filled) {
    Ctx *cx = feed->run->cx;
    CTX_SCOPE(cx);
    Spot spot = spot_find(&feed->rows[port], first + *filled);
    Value *value;
    TRY(feed_record(feed, spot.given, port, spot.record, &value));
    Shape shape = value->shape;
    shape.dims[0] = batch->shape.dims[0];
    if (value->dtype != batch->dtype || !shape_equal(&shape, &batch->shape))
        return INVALID(cx, "'%s': the rows of '%s' change their shape or type within a batch of the inputs",
                       spot.given->label, feed->ports[port].name);
    size_t row_length = value->count / (size_t)spot.rows;
    int64_t count = MIN(spot.rows - spot.row, shape.dims[0] - *filled);
    memcpy(tensor_at(batch, (size_t)*filled * row_length), tensor_at(value, (size_t)spot.row * row_length),
           (size_t)count * row_length * dtype_size(value->dtype));
    *filled += count;
    return OK;
}

/* As "data.npz[8:16]", "data.csv line 2 to line 9" or "a.npz[98:] to b.npz[:6]". */
static void batch_describe(const Feed *feed, int port, int64_t first, int64_t count, Text *label) {
    Spot from = spot_find(&feed->rows[port], first), to = spot_find(&feed->rows[port], first + count - 1);
    given_describe(from.given, port, from.record, label);
    if (from.row + count <= from.rows) {
        if (count < from.rows)
            text_printf(label, "[%lld:%lld]", (long long)from.row, (long long)from.row + count);
        return;
    }
    if (from.row)
        text_printf(label, "[%lld:]", (long long)from.row);
    LOCAL_TEXT(last);
    given_describe(to.given, port, to.record, &last);
    size_t same = strlen(from.given->label);
    bool repeats =
        from.given == to.given && last.length > same && strncmp(last.bytes, from.given->label, same) == 0;
    text_printf(label, " to %s", text_string(&last) + (repeats ? same + 1 : 0));
    if (to.row + 1 < to.rows)
        text_printf(label, "[:%lld]", (long long)to.row + 1);
}

Status batch_read(Feed *feed, int index, Value **values, Text *label) {
    Ctx *cx = feed->run->cx;
    int leading = leading_port(feed);
    int64_t first = leading < 0 ? 0 : feed->starts.items[index];
    int64_t count = leading < 0 ? 0 : feed->starts.items[index + 1] - first, done = count;
    int64_t *filled = ctx_scratch(cx, (size_t)feed->port_count, sizeof *filled);
    NEED(cx, filled);
    for (int port = 0; port < feed->port_count; port++) {
        filled[port] = count;
        if (feed->rows[port].count)
            TRY(batch_start(feed, port, first, count, &values[port], &filled[port]));
        else if (feed->givens.items->entries[port])
            TRY(feed_record(feed, feed->givens.items, port, 0, &values[port]));
        done = MIN(done, filled[port]);
    }
    /* The ports advance together, so that a line that holds several of them is parsed once. */
    for (; done < count; done++)
        for (int port = 0; port < feed->port_count; port++)
            if (filled[port] == done)
                TRY(rows_copy(feed, port, first, values[port], &filled[port]));
    if (leading < 0)
        text_add(label, feed->givens.items->label);
    else
        batch_describe(feed, leading, first, count, label);
    return OK;
}
