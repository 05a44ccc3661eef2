#include "inputs/feed.h"

#include <limits.h>
#include <string.h>

#include "base/checked.h"
#include "formats/write.h"
#include "tensor/move.h"

void feed_close(Feed *feed) {
    for (int port = 0; feed->latest && port < feed->port_count; port++)
        value_release(feed->latest[port].value);
    for (int port = 0; feed->rows && port < feed->port_count; port++)
        vec_free(&feed->rows[port].spans);
    vec_free(&feed->starts);
    vec_free(&feed->givens);
    dataset_free(&feed->dataset);
}

void given_describe(const Given *given, int port, size_t record, Text *label) {
    const Series *series = port >= 0 ? given->entries[port]->series : NULL;
    if (series)
        series->describe(series, record, label);
    else
        text_add(label, given->label);
}

/* A record that is a single row lacks the first axis. */
static Value *with_row_axis(Ctx *cx, Value *value, const Type *type) {
    if (value->kind != VALUE_TENSOR || type->kind != VALUE_TENSOR ||
        value->shape.rank + 1 != type->shape.rank)
        return value;
    Shape shape = value->shape;
    return shape_splice(&shape, 0, 0, SHAPE(1), &cx->err) == OK ? tensor_reshape(cx, value, &shape) : NULL;
}

static Status latest_replace(Feed *feed, const Given *given, int port, size_t record) {
    Ctx *cx = feed->run->cx;
    CTX_SCOPE(cx);
    const Entry *entry = given->entries[port];
    Latest *latest = &feed->latest[port];
    Value *value;
    value_release(latest->value);
    *latest = (Latest){0};
    Status status = entry_value(cx, entry, record, feed->ports[port].type, &value);
    if (status != OK) {
        LOCAL_TEXT(label);
        given_describe(given, port, record, &label);
        error_prefix(&cx->err, "'%s': %s '%s'", text_string(&label),
                     feed->role == DATA_INPUTS ? "input" : "output", feed->ports[port].name);
        return status;
    }
    if (entry->series || entry->json || feed->rows || feed->run->options->generate)
        NEED(cx, value = with_row_axis(cx, value, feed->ports[port].type));
    *latest = (Latest){entry, record, value_retain(value)};
    return OK;
}

Status feed_record(Feed *feed, const Given *given, int port, size_t record, Value **value) {
    const Latest *latest = &feed->latest[port];
    if (latest->entry != given->entries[port] || latest->record != record)
        TRY(latest_replace(feed, given, port, record));
    NEED(feed->run->cx, *value = ctx_hold(feed->run->cx, value_retain(latest->value)));
    return OK;
}

/* The port with the most records, or -1 if none has a series. */
static int longest_port(const Feed *feed, const Given *given) {
    int longest = -1;
    for (int port = 0; port < feed->port_count; port++) {
        const Entry *entry = given->entries[port];
        if (entry && entry->series &&
            (longest < 0 || entry->series->count > entry_records(given->entries[longest])))
            longest = port;
    }
    return longest;
}

/* Each record is a sample. A single value beside a series serves all of its records. */
static Status records_count(Feed *feed) {
    Ctx *cx = feed->run->cx;
    int64_t total = 0;
    VEC_EACH (given, &feed->givens) {
        int longest = longest_port(feed, given);
        size_t records = longest < 0 ? 1 : entry_records(given->entries[longest]);
        for (int port = 0; port < feed->port_count; port++) {
            size_t own = given->entries[port] ? entry_records(given->entries[port]) : 1;
            if (own != 1 && own != records)
                return INVALID(cx, "the files give %zu samples of '%s', but %zu of '%s'", records,
                               feed->ports[longest].name, own, feed->ports[port].name);
        }
        TRY(vec_push(&feed->starts, total, &cx->err));
        total += (int64_t)records;
    }
    if (total > INT_MAX / 2)
        return FAIL(&cx->err, ERR_LIMIT, "there are over %d samples", INT_MAX / 2);
    feed->count = (int)total;
    return vec_push(&feed->starts, total, &cx->err);
}

static bool has_table(const Feed *feed) {
    VEC_EACH (series, &feed->dataset.series)
        if ((*series)->table)
            return true;
    return false;
}

Status feed_open(Feed *feed, Run *run, const Strings *items, DataRole role, const Port *ports, int port_count,
                 const Feed *leader) {
    *feed = (Feed){run, role, ports, port_count};
    NEED(run->cx, feed->latest = CTX_NEW(run->cx, Latest, (size_t)port_count));
    TRY(given_load(run, items, role, ports, port_count, &feed->dataset, &feed->givens));
    if (!feed->givens.count)
        return OK;
    if (run->options->batch || has_table(feed))
        return batches_cut(feed, leader);
    TRY(records_count(feed));
    return leader && leader->rows && leader->count != feed->count ? batches_cut(feed, leader) : OK;
}

static Status record_read(Feed *feed, int index, Served *served, Text *label) {
    size_t low = 0;
    for (size_t high = feed->givens.count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        *(feed->starts.items[middle] <= index ? &low : &high) = middle;
    }
    const Given *given = &feed->givens.items[low];
    size_t record = (size_t)(index - feed->starts.items[low]);
    for (int port = 0; port < feed->port_count; port++)
        if (given->entries[port])
            TRY(feed_record(feed, given, port, record % entry_records(given->entries[port]),
                            &served->values[port]));
    served->by_hand = given->by_hand;
    given_describe(given, longest_port(feed, given), record, label);
    return OK;
}

/* numpy lacks bfloat16 and the narrower types, so such a value comes in a wider one. */
static Value *narrowed_if_exact(Ctx *cx, Value *value, const Type *type) {
    if (type->kind != VALUE_TENSOR || !dtype_in(type->dtype, TYPES_REAL) || value->dtype == type->dtype ||
        value->dtype != npy_stored_dtype(type->dtype))
        return value;
    Tensor *narrow = tensor_cast(cx, value, type->dtype), *back = tensor_cast(cx, narrow, value->dtype);
    return !back ? NULL : tensor_same_bits(back, value) ? narrow : value;
}

Status feed_read(Feed *feed, int index, Served *served) {
    Ctx *cx = feed->run->cx;
    LOCAL_TEXT(label);
    *served = (Served){.values = values_new(cx, feed->port_count), .by_hand = feed->givens.items->by_hand};
    NEED(cx, served->values);
    for (int port = 0; port < feed->port_count; port++)
        served->values[port] = NULL;
    index %= feed->count;
    TRY(feed->rows ? batch_read(feed, index, served->values, &label)
                   : record_read(feed, index, served, &label));
    for (int port = 0; port < feed->port_count; port++) {
        Value **value = &served->values[port];
        if (!*value || (*value)->kind != VALUE_TENSOR)
            continue;
        /* A protobuf has every type, so it means the one that it states. */
        if (!feed->latest[port].entry->proto.data)
            *value = narrowed_if_exact(cx, *value, feed->ports[port].type);
        NEED(cx, *value = tensor_aligned(cx, *value));
    }
    TRY(text_status(&label, &cx->err));
    char *copy = ctx_scratch(cx, label.length + 1, 1);
    NEED(cx, copy);
    served->label = memcpy(copy, text_string(&label), label.length + 1);
    return OK;
}
