#include "inputs/held.h"

#include <string.h>

#include "inputs/binding.h"

typedef VEC(Reference) ReferenceVec;

/* For a file that keeps no order, the keys' own is the best guess at the order of execution. */
static int reference_order(const void *left, const void *right) {
    const char *a = ((const Reference *)left)->key, *b = ((const Reference *)right)->key;
    long i = key_split(a).index, j = key_split(b).index;
    return i != j ? (i > j) - (i < j) : strverscmp(a, b);
}

static Status reference_add(Run *run, const char *key, Value *value, ReferenceVec *list) {
    Ctx *cx = run->cx;
    NEED(cx, key);
    for (size_t i = 0; value->kind == VALUE_SEQUENCE && i < value->count; i++)
        TRY(reference_add(run, ctx_printf(cx, "%s.%zu", key, i), value->items[i], list));
    if (value->kind == VALUE_SEQUENCE)
        return OK;
    if (value->kind != VALUE_TENSOR)
        return report_warn(&run->report, &cx->err, "The reference '%s' is not a tensor, so it was left out.",
                           key);
    Tolerance tolerance = tolerance_for(options_tolerance(run->options, key), value);
    return vec_push(list, ((Reference){key, value, tolerance.atol, tolerance.rtol}), &cx->err);
}

static Status group_take(Run *run, const Group *group, ReferenceVec *list) {
    size_t first = list->count;
    for (size_t e = 0; e < group->count; e++) {
        const Entry *entry = &group->entries[e];
        const char *key = entry->name[0] ? entry->name : entry->hint;
        Value *value;
        if (entry->series)
            return INVALID(run->cx, "'%s' holds rows; references need a file of tensors for each sample",
                           group->label);
        TRY_IN(&run->cx->err, entry_value(run->cx, entry, 0, NULL, &value), "'%s': reference '%s'",
               group->label, key);
        NEED(run->cx, ctx_keep(run->cx, value));
        TRY(reference_add(run, key, value, list));
    }
    if (group->unordered && list->count > first)
        qsort(list->items + first, list->count - first, sizeof(Reference), reference_order);
    return OK;
}

static Status held_make(Run *run, const Group *groups, size_t count, Held *held) {
    Ctx *cx = run->cx;
    CLEANUP(vec_free) ReferenceVec list = {0};
    LOCAL_TABLE(keys);
    for (size_t g = 0; g < count; g++)
        TRY(group_take(run, &groups[g], &list));
    if (!list.count)
        return INVALID(cx, "'%s' holds no tensor to use as a reference", groups->label);
    const Reference *items = CTX_COPY(cx, &list);
    NEED(cx, items);
    for (size_t r = 0; r < list.count; r++) {

        if (table_get_name(&keys, items[r].key) >= 0)
            return INVALID(
                cx,
                "two references are named '%s'; if they belong to different samples, give the inputs of each",
                items[r].key);
        TRY(table_set_name(&keys, items[r].key, 0, &cx->err));
    }
    *held = (Held){items, (int)list.count};
    return OK;
}

Status held_load(Run *run, const Plan *plan, int sample_count, const Held **held) {
    Ctx *cx = run->cx;
    LOCAL_DATASET(dataset);
    *held = NULL;
    VEC_EACH (item, &run->options->references) {
        const char *name;
        size_t first = dataset.groups.count;
        TRY(item_load(run, *item, DATA_OUTPUTS, &dataset, &name));
        for (size_t g = first; name && g < dataset.groups.count; g++)
            TRY(group_narrow(run, &dataset.groups.items[g], name, NULL));
    }
    size_t groups = dataset.groups.count;
    if (!groups)
        return OK;
    if (sample_count > 1 && groups != (size_t)sample_count)
        return INVALID(cx, "the number of samples differs: %d of inputs, and %zu of references", sample_count,
                       groups);
    Held *all = CTX_NEW(cx, Held, (size_t)sample_count);
    NEED(cx, *held = all);
    CLEANUP(vec_free) Strings keys = {0};
    for (int s = 0; s < sample_count; s++) {
        TRY(held_make(run, &dataset.groups.items[s], sample_count > 1 ? 1 : groups, &all[s]));
        for (int r = 0; r < all[s].count; r++)
            TRY(vec_push(&keys, all[s].items[r].key, &cx->err));
    }
    return options_check_tolerances(run->options, plan, &keys, &cx->err);
}
