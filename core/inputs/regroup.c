/* What a file's entries are depends on the model: a table's columns may be inputs or the features of one,
 * and a folder's files may be inputs or the rows of one. */
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#include "base/path.h"
#include "inputs/binding.h"

bool is_label_name(const char *name) {
    static const char *const names[] = {"label", "labels", "target", "targets"};
    for (size_t k = 0; k < COUNT_OF(names); k++)
        if (strcasecmp(name, names[k]) == 0)
            return true;
    return false;
}

static bool is_table(const Group *group) {
    return group->count && group->entries->columns;
}

/* An .npz has names that someone chose, so a wrong one there is a mistake. */
static bool may_be_rows(const Group *group) {
    return group->files && !path_ends_with(group->label, ".npz");
}

static const char *folded(Ctx *cx, const char *name) {
    char *fold = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)name);
    const char *copy = ctx_printf(cx, "%s", fold ? fold : name);
    free(fold);
    return copy;
}

/* Gives a column the name of the port that it spells in another case, unless that has a column already. */
static Status columns_rename(Ctx *cx, Group *group, const Port *ports, int port_count) {
    LOCAL_TABLE(exact);
    LOCAL_TABLE(by_fold);
    for (size_t e = 0; e < group->count; e++)
        TRY(table_set_name(&exact, group->entries[e].name, 0, &cx->err));
    for (int port = 0; port < port_count; port++) {
        const char *fold = folded(cx, ports[port].name);
        NEED(cx, fold);
        if (table_get_name(&exact, ports[port].name) < 0)
            TRY(table_set_name(&by_fold, fold, port, &cx->err));
        else
            TRY(table_set_name(&exact, ports[port].name, 1, &cx->err));
    }
    for (Entry *column = group->entries; column < group->entries + group->count; column++) {
        const char *fold = folded(cx, column->name);
        NEED(cx, fold);
        int port = table_get_name(&exact, column->name) ? -1 : table_get_name(&by_fold, fold);
        column->name = port >= 0 ? ports[port].name : column->name;
    }
    return OK;
}

static bool holds_labels(const Options *options, const char *column) {
    size_t length = strlen(column);
    VEC_EACH (item, &options->labels)
        if (is_label_name(column) ||
            (length && strncasecmp(*item, column, length) == 0 && (*item)[length] == '='))
            return true;
    return false;
}

/* How many columns the type takes; not a number if that is open. */
static int64_t type_columns(const Type *type) {
    return type && type->shape.rank >= 1 ? shape_product(&type->shape, 1, type->shape.rank) : DIM_UNKNOWN;
}

/* Leaves out the labels; and remarks and names, if without them the columns are as many as the type takes. */
static Status columns_choose(Run *run, Group *group, const Type *type) {
    size_t count = 0, numeric = 0;
    for (const Entry *column = group->entries; column < group->entries + group->count; column++) {
        if (holds_labels(run->options, column->name))
            continue;
        numeric += column->has_numbers;
        group->entries[count++] = *column;
    }
    group->count = count;
    if ((int64_t)numeric != type_columns(type) || type->dtype == DT_STRING)
        return OK;
    group->count = 0;
    for (const Entry *column = group->entries; column < group->entries + count; column++) {
        if (column->has_numbers)
            group->entries[group->count++] = *column;
        else
            TRY(report_warn(&run->report, &run->cx->err,
                            "Column %d of '%s' has no numbers, so it was left out.", *column->columns + 1,
                            group->label));
    }
    return OK;
}

/* Makes one entry of the columns. */
static Status columns_merge(Run *run, Group *group, const char *name, const Type *type) {
    Ctx *cx = run->cx;
    TRY(columns_choose(run, group, type));
    int *columns = CTX_NEW(cx, int, group->count), count = (int)group->count;
    NEED(cx, columns);
    for (int k = 0; k < count; k++)
        columns[k] = *group->entries[k].columns;
    if (!count)
        return INVALID(cx, "'%s' has no column for '%s'", group->label, name);
    if (!dim_compatible(type_columns(type), count)) {
        LOCAL_TEXT(names);
        if (*group->entries->name && count > 1)
            text_printf(&names, ", from '%s' to '%s'", group->entries->name, group->entries[count - 1].name);
        return INVALID(cx, "'%s' has %d column%s%s, but '%s' takes %lld", group->label, count,
                       count == 1 ? "" : "s", text_string(&names), name, (long long)type_columns(type));
    }
    *group->entries =
        (Entry){"", "", -1, .series = group->entries->series, .columns = columns, .column_count = count};
    group->count = 1;
    return OK;
}

static Entry *entry_named(const Group *group, const char *name) {
    for (size_t e = 0; e < group->count; e++)
        if (strcmp(group->entries[e].name, name) == 0)
            return &group->entries[e];
    return NULL;
}

/* A column named like the port is all of it only if the port takes no more than one. */
static Status table_for_port(Run *run, Group *group, const Port *port) {
    TRY(columns_rename(run->cx, group, port, 1));
    if (entry_named(group, port->name) && dim_compatible(type_columns(port->type), 1))
        return OK;
    return columns_merge(run, group, port->name, port->type);
}

static Status files_merge(Ctx *cx, Group *group) {
    Entry *series = CTX_NEW(cx, Entry, 1);
    NEED(cx, series);
    TRY(files_as_series(cx, group->label, group->entries, group->count, series));
    *group = (Group){group->label, series, 1};
    return OK;
}

Status group_narrow(Run *run, Group *group, const char *name, const Type *type) {
    if (is_table(group) && group->count > 1)
        TRY(table_for_port(run, group, &(Port){name, NULL, type}));
    else if (group->count > 1 && may_be_rows(group) && !entry_named(group, name))
        TRY(files_merge(run->cx, group));
    Entry *chosen = group->count == 1 ? group->entries : entry_named(group, name);
    if (!chosen)
        return INVALID(run->cx,
                       "'%s' holds %zu tensors and none is named '%s', so it is not clear which is meant",
                       group->label, group->count, name);
    *group = (Group){group->label, chosen, 1, .lone = true};
    chosen->name = name;
    chosen->hint = "";
    return OK;
}

/* The port that the file's folder is named after, or -1. */
static int folder_port(const Entry *file, const Table *by_name) {
    const char *end = path_file(file->name);
    if (end == file->name)
        return -1;
    const char *slash = memrchr(file->name, '/', (size_t)(--end - file->name)),
               *start = slash ? slash + 1 : file->name;
    LOCAL_TEXT(folder);
    text_append(&folder, start, (size_t)(end - start));
    return table_get_name(by_name, text_string(&folder));
}

static int folder_order(const void *a, const void *b, void *by_name) {
    return folder_port(a, by_name) - folder_port(b, by_name);
}

static Status folders_merge(Ctx *cx, Group *group, const Port *ports, int port_count, const Table *by_name) {
    Entry *files = group->entries, *series = CTX_NEW(cx, Entry, (size_t)port_count);
    NEED(cx, series);
    qsort_r(files, group->count, sizeof *files, folder_order, (void *)by_name);
    size_t count = 0;
    for (size_t first = 0, end = 0; first < group->count; first = end) {
        int port = folder_port(&files[first], by_name);
        while (end < group->count && folder_port(&files[end], by_name) == port)
            end++;
        TRY(files_as_series(cx, group->label, files + first, end - first, &series[count]));
        series[count++].name = ports[port].name;
    }
    *group = (Group){group->label, series, count};
    return OK;
}

Status group_adapt(Run *run, Group *group, const Port *ports, int port_count, const Table *by_name) {
    if (is_table(group))
        return port_count == 1 ? table_for_port(run, group, ports)
                               : columns_rename(run->cx, group, ports, port_count);
    bool in_folders = true;
    for (const Entry *file = group->entries; group->files && file < group->entries + group->count; file++) {
        if (table_get_name(by_name, file->name) >= 0 || table_get_name(by_name, file->hint) >= 0)
            return OK;
        in_folders &= folder_port(file, by_name) >= 0;
    }
    if (may_be_rows(group) && in_folders)
        return folders_merge(run->cx, group, ports, port_count, by_name);
    return may_be_rows(group) && port_count == 1 && group->count > 1 ? files_merge(run->cx, group) : OK;
}
