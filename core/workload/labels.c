/* The true classes. They are one run of numbers, from which each output takes one for each vector, so they
 * need not be cut as the inputs are. */
#include <math.h>
#include <strings.h>

#include "workload/workload.h"

static Status entry_choose(Run *run, Group *group, const char *name, const Entry **entry) {
    for (size_t e = 0; !name && group->count > 1 && e < group->count; e++)
        if (is_label_name(group->entries[e].name))
            name = group->entries[e].name;
    if (!name && group->count != 1 && !group->files)
        return INVALID(run->cx, "'%s' holds %zu tensors or columns; choose one, as NAME=FILE", group->label,
                       group->count);
    if (name && group->count && group->entries->columns) {
        for (*entry = group->entries; *entry < group->entries + group->count; ++*entry)
            if (strcasecmp((*entry)->name, name) == 0)
                return OK;
        return INVALID(run->cx, "'%s' has no column '%s'", group->label, name);
    }
    TRY(group_narrow(run, group, name ? name : "labels", NULL));
    *entry = group->entries;
    return OK;
}

static Status record_take(Workload *workload, const Entry *entry, size_t record) {
    Ctx *cx = workload->run->cx;
    CTX_SCOPE(cx);
    Value *value;
    TRY(entry_value(cx, entry, record, &(Type){.dtype = DT_I64, .shape.rank = RANK_UNKNOWN}, &value));
    if (value->kind != VALUE_TENSOR || !dtype_in(value->dtype, TYPES_REAL))
        return INVALID(cx, "labels must be the numbers of classes, from 0");
    for (size_t k = 0; k < value->count; k++) {
        double label = tensor_get(value, k);
        if (label != trunc(label) || !isfinite(label))
            return INVALID(cx, "%g is not the number of a class", label);
        TRY(vec_push(&workload->labels, label, &cx->err));
    }
    return OK;
}

static Status item_take(Workload *workload, const char *item) {
    Run *run = workload->run;
    LOCAL_DATASET(dataset);
    const char *name;
    TRY(item_load(run, item, DATA_OUTPUTS, &dataset, &name));
    VEC_EACH (group, &dataset.groups) {
        const Entry *entry;
        TRY(entry_choose(run, group, name, &entry));
        for (size_t record = 0; record < entry_records(entry); record++) {
            LOCAL_TEXT(place);
            Status status = record_take(workload, entry, record);
            if (status != OK)
                given_describe(&(Given){group->label, &entry}, 0, record, &place);
            TRY_IN(&run->cx->err, status, "'%s'", text_string(&place));
        }
    }
    return OK;
}

Status labels_open(Workload *workload) {
    Ctx *cx = workload->run->cx;
    const Strings *items = &workload->run->options->labels;
    if (!items->count)
        return OK;
    VEC_EACH (item, items)
        TRY_IN(&cx->err, item_take(workload, *item), "option 'labels'");
    size_t known = 0;
    VEC_EACH (label, &workload->labels)
        known += *label >= 0;
    if (!known)
        return INVALID(cx, "option 'labels': there is no label that is 0 or more");
    const Feed *feed = workload->samples.feed;
    int64_t rows = feed && feed->rows && feed->starts.count ? feed->starts.items[feed->count] : 0;
    if ((int64_t)workload->labels.count < rows)
        return INVALID(cx, "option 'labels': there are %zu labels for %lld rows of inputs",
                       workload->labels.count, (long long)rows);
    for (int k = 0; k < workload->output_count; k++)
        workload->outputs[k].labelled = !workload->outputs[k].cache && workload->outputs[k].partner >= 0;
    return OK;
}

Status labels_next(Workload *workload, Judged *output, const Value *expected, const Tensor **labels) {
    Ctx *cx = workload->run->cx;
    *labels = NULL;
    output->labelled &= expected->kind == VALUE_TENSOR && dtype_in(expected->dtype, TYPES_REAL);
    if (!output->labelled || !expected->count)
        return OK;
    /* Floats are scores of classes. An integer is a class itself. */
    bool scores = dtype_is_float(expected->dtype);
    size_t classes =
        scores && expected->shape.rank ? (size_t)expected->shape.dims[expected->shape.rank - 1] : 1;
    size_t count = expected->count / classes;
    /* Where samples are skipped, so are their labels. Only the last sample may be shorter than the rest. */
    if (workload->run->options->part.stride > 1)
        output->labels_used = MIN((size_t)workload->current * count, workload->labels.count);
    if (workload->run->options->part.stride > 1 && workload->current + 1 == workload->samples.count)
        output->labels_used = workload->labels.count - MIN(count, workload->labels.count);
    const double *next = workload->labels.items + output->labels_used;
    output->labelled = count <= workload->labels.count - output->labels_used;
    for (size_t k = 0; output->labelled && scores && k < count; k++)
        output->labelled = next[k] < (double)classes;
    if (!output->labelled)
        return OK;
    output->labels_used += count;
    NEED(cx, *labels = tensor_from(cx, DT_F64, SHAPE((int64_t)count), next));
    return OK;
}

Status labels_check(Workload *workload, bool at_end) {
    bool fits = false;
    for (Judged *output = workload->outputs; output < workload->outputs + workload->output_count; output++) {
        output->labelled &= !at_end || output->labels_used == workload->labels.count;
        fits |= output->labelled;
    }
    if (fits || !workload->labels.count)
        return OK;
    double highest = 0;
    VEC_EACH (label, &workload->labels)
        highest = fmax(highest, *label);
    return INVALID(
        workload->run->cx,
        "option 'labels': the %zu labels, which go up to %.0f, fit no output; there must be one for each "
        "vector of scores in all the samples, and it must be a place in that vector, from 0",
        workload->labels.count, highest);
}
