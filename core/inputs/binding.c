#include "inputs/binding.h"

#include <string.h>
#include <unistd.h>

#include "base/checked.h"

typedef VEC(const Group *) GroupList;

typedef struct Binder {
    Run *run;
    Ctx *cx;
    DataRole role;
    const char *noun;
    const Port *ports;
    int port_count;
    Dataset *dataset;
    Table by_name;
    GroupList whole, named, lone; /* samples; NAME=FILE items; files of one value */
} Binder;

static void binder_close(Binder *binder) {
    table_free(&binder->by_name);
    vec_free(&binder->whole);
    vec_free(&binder->named);
    vec_free(&binder->lone);
}

/* Both a name and a path may hold '='. NULL if the item is a plain path. */
static const char *item_separator(const char *item) {
    if (access(item, F_OK) == 0)
        return NULL;
    for (size_t at = strlen(item); at-- > 1;)
        if (item[at] == '=' && access(item + at + 1, F_OK) == 0)
            return item + at;
    return strchr(item, '=');
}

Status item_load(Run *run, const char *item, DataRole role, Dataset *dataset, const char **name) {
    Ctx *cx = run->cx;
    const char *separator = item_separator(item);
    *name = NULL;
    if (separator)
        NEED(cx, *name = ctx_string(cx, item, (size_t)(separator - item)));
    TRY(dataset_load(cx, separator ? separator + 1 : item, role, dataset));
    VEC_EACH (note, &dataset->notes)
        TRY(report_warn(&run->report, &cx->err, "%s", *note));
    dataset->notes.count = 0;
    return OK;
}

static int entry_port(const Binder *binder, const Entry *entry) {
    int port = entry->name[0] ? table_get_name(&binder->by_name, entry->name) : -1;
    /* input_1.pb is the second input, even of a model whose first is called input_1. */
    bool hinted = port < 0 && entry->position < 0 && entry->hint[0];
    return hinted ? table_get_name(&binder->by_name, entry->hint) : port;
}

static Status refuse_name(const Binder *binder, const char *label, const char *name) {
    LOCAL_TEXT(names);
    for (int p = 0; p < MIN(binder->port_count, 12); p++)
        text_printf(&names, "%s'%s'", p ? ", " : "", binder->ports[p].name);
    return INVALID(binder->cx, "'%s' gives '%s', but the model has no such %s; its %ss are %s%s", label, name,
                   binder->noun, binder->noun, binder->port_count ? text_string(&names) : "none",
                   binder->port_count > 12 ? " and more" : "");
}

static int first_free_port(const Binder *binder, const Given *given) {
    for (int port = 0; port < binder->port_count; port++)
        if (!given->entries[port])
            return port;
    return -1;
}

static Status position_take(const Binder *binder, const char *label, const Entry *entry, int port,
                            Given *given) {
    if (entry->name[0] || (entry->position < 0 && binder->port_count > 1))
        TRY(report_warn(&binder->run->report, &binder->cx->err, "'%s' was bound to the %s '%s' by position.",
                        entry->name[0] ? entry->name : label, binder->noun, binder->ports[port].name));
    given->entries[port] = entry;
    return OK;
}

/* For an entry whose name matches nothing. `in_order` lets it take the next free port. */
static Status stray_bind(const Binder *binder, const Group *group, const Entry *entry, bool in_order,
                         Given *given) {
    int port = entry->position, free_port = first_free_port(binder, given);
    if (port < 0 || port >= binder->port_count || given->entries[port])
        port = in_order || !entry->name[0] ? free_port : -1;
    if (port >= 0)
        return position_take(binder, group->label, entry, port, given);
    if (!entry->name[0])
        return INVALID(binder->cx, "'%s' holds %zu tensors, but the model has %d %s%s", group->label,
                       group->count, binder->port_count, binder->noun, binder->port_count == 1 ? "" : "s");
    /* Beside a port that got nothing, a stray name is more likely a mistake than an extra. */
    return free_port >= 0 ? refuse_name(binder, group->label, entry->name) : OK;
}

static Status group_bind(const Binder *binder, const Group *group, Given *given) {
    size_t matched = 0;
    for (size_t e = 0; e < group->count; e++) {
        int port = entry_port(binder, &group->entries[e]);
        if (port < 0)
            continue;
        if (given->entries[port])
            return INVALID(binder->cx, "'%s' gives the %s '%s' twice", group->label, binder->noun,
                           binder->ports[port].name);
        given->entries[port] = &group->entries[e];
        matched++;
    }
    bool in_order =
        !matched && group->count == (size_t)binder->port_count && (!group->unordered || group->count == 1);
    const char *unused = NULL;
    size_t unused_count = 0;
    for (size_t e = 0; e < group->count; e++) {
        const Entry *entry = &group->entries[e];
        if (entry_port(binder, entry) >= 0)
            continue;
        /* A table often has further columns, with names or without. */
        if (entry->columns && group->unordered && matched)
            continue;
        if (entry->name[0] && first_free_port(binder, given) < 0 && unused_count++ == 0)
            unused = entry->name;
        TRY(stray_bind(binder, group, entry, in_order, given));
    }
    if (!unused)
        return OK;
    return report_warn(&binder->run->report, &binder->cx->err,
                       "'%s' holds %zu tensor%s that the model has no %s for, starting with '%s'.",
                       group->label, unused_count, unused_count == 1 ? "" : "s", binder->noun, unused);
}

static Status given_add(const Binder *binder, const char *label, bool by_hand, GivenVec *samples) {
    Given given = {label, CTX_NEW(binder->cx, const Entry *, (size_t)binder->port_count), by_hand};
    NEED(binder->cx, given.entries);
    return vec_push(samples, given, &binder->cx->err);
}

/* A file of one value goes to the first sample that lacks it, so a repeated input starts a new sample. */
static Status loose_bind(const Binder *binder, const Group *group, bool by_hand, GivenVec *rows) {
    int port = entry_port(binder, group->entries);
    if (port < 0 && (by_hand || !binder->port_count))
        return refuse_name(binder, group->label, group->entries->name);
    size_t row = 0;
    while (row < rows->count && (port >= 0 ? rows->items[row].entries[port] != NULL
                                           : first_free_port(binder, &rows->items[row]) < 0))
        row++;
    if (row == rows->count)
        TRY(given_add(binder, group->label, true, rows));
    else
        NEED(binder->cx, rows->items[row].label =
                             ctx_printf(binder->cx, "%.200s, %s", rows->items[row].label, group->label));
    Given *given = &rows->items[row];
    given->by_hand &= by_hand;
    if (port < 0)
        return position_take(binder, group->label, group->entries, first_free_port(binder, given), given);
    given->entries[port] = group->entries;
    return OK;
}

static Status loose_rows(const Binder *binder, GivenVec *rows) {
    VEC_EACH (group, &binder->named)
        TRY(loose_bind(binder, *group, true, rows));
    for (int by_position = 0; by_position < 2; by_position++)
        VEC_EACH (group, &binder->lone)
            if ((entry_port(binder, (*group)->entries) < 0) == by_position)
                TRY(loose_bind(binder, *group, false, rows));
    return OK;
}

/* NAME=FILE beside whole samples adds to each of them, or to each in turn. */
static Status rows_overlay(const Binder *binder, const GivenVec *rows, GivenVec *samples) {
    if (rows->count > 1 && rows->count != samples->count)
        return INVALID(binder->cx, "single %ss were given for %zu samples, but the other files hold %zu",
                       binder->noun, rows->count, samples->count);
    for (size_t s = 0; s < samples->count; s++)
        for (int port = 0; port < binder->port_count; port++)
            if (rows->items[s % rows->count].entries[port])
                samples->items[s].entries[port] = rows->items[s % rows->count].entries[port];
    return OK;
}

static Status group_prepare(const Binder *binder, Group *group, const char *name) {
    if (!name)
        return group_adapt(binder->run, group, binder->ports, binder->port_count, &binder->by_name);
    int port = table_get_name(&binder->by_name, name);
    return group_narrow(binder->run, group, name, port >= 0 ? binder->ports[port].type : NULL);
}

static Status binder_load(Binder *binder, const Strings *items) {
    Error *err = &binder->cx->err;
    for (int port = 0; port < binder->port_count; port++)
        if (binder->ports[port].alias)
            TRY(table_set_name(&binder->by_name, binder->ports[port].alias, port, err));
    for (int port = binder->port_count; port-- > 0;)
        TRY(table_set_name(&binder->by_name, binder->ports[port].name, port, err));
    CLEANUP(vec_free) VEC(bool) named = {0};
    VEC_EACH (item, items) {
        const char *name;
        TRY(item_load(binder->run, *item, binder->role, binder->dataset, &name));
        while (named.count < binder->dataset->groups.count) {
            TRY(group_prepare(binder, &binder->dataset->groups.items[named.count], name));
            TRY(vec_push(&named, name != NULL, err));
        }
    }
    for (size_t g = 0; g < named.count; g++) {
        const Group *group = &binder->dataset->groups.items[g];
        GroupList *list = named.items[g] ? &binder->named : group->lone ? &binder->lone : &binder->whole;
        TRY(vec_push(list, group, err));
    }
    return OK;
}

Status given_load(Run *run, const Strings *items, DataRole role, const Port *ports, int port_count,
                  Dataset *dataset, GivenVec *samples) {
    Ctx *cx = run->cx;
    CLEANUP(binder_close)
    Binder binder = {run, cx, role, role == DATA_INPUTS ? "input" : "output", ports, port_count, dataset};
    TRY(binder_load(&binder, items));
    VEC_EACH (group, &binder.whole) {
        TRY(given_add(&binder, (*group)->label, false, samples));
        TRY(group_bind(&binder, *group, &samples->items[samples->count - 1]));
    }
    CLEANUP(vec_free) GivenVec rows = {0};
    TRY(loose_rows(&binder, &rows));
    bool further_samples = !binder.whole.count || (port_count == 1 && !binder.named.count);
    if (!further_samples && binder.lone.count)
        return INVALID(
            cx, "'%s' holds one tensor and the other files whole samples; say which %s it is, as NAME=FILE",
            binder.lone.items[0]->label, binder.noun);
    if (!further_samples)
        return rows.count ? rows_overlay(&binder, &rows, samples) : OK;
    VEC_EACH (row, &rows)
        TRY(vec_push(samples, *row, &cx->err));
    return OK;
}
