#include "setup/defaults.h"

#include <string.h>

#include "formats/dataset.h"

typedef struct Defaults {
    Ctx *cx;
    Initializer *initializers;
    Table by_name; /* those that are inputs too */
} Defaults;

static void defaults_close(Defaults *defaults) {
    table_free(&defaults->by_name);
}

static void name_note(const Defaults *defaults, const char *name) {
    int at = table_get_name(&defaults->by_name, name);
    if (at >= 0)
        defaults->initializers[at].overridden = true;
}

/* An item is a path, or NAME=PATH. One that cannot be read is reported when the inputs are. */
static Status item_note(const Defaults *defaults, const char *item) {
    Ctx *cx = defaults->cx;
    LOCAL_DATASET(dataset);
    if (dataset_load(cx, item, DATA_INPUTS, &dataset) == OK) {
        VEC_EACH (group, &dataset.groups)
            for (const Entry *entry = group->entries; entry < group->entries + group->count; entry++)
                name_note(defaults, *entry->name ? entry->name : entry->hint);
        return OK;
    }
    for (const char *end = strchr(item, '='); end; end = strchr(end + 1, '=')) {
        const char *name = ctx_string(cx, item, (size_t)(end - item));
        NEED(cx, name);
        name_note(defaults, name);
    }
    return OK;
}

Status defaults_override(Run *run, const Strings *own, const Model **model) {
    Ctx *cx = run->cx;
    const Graph *graph = &(*model)->graph;
    CLEANUP(defaults_close) Defaults defaults = {cx};
    LOCAL_TABLE(inputs);
    for (int k = 0; k < graph->input_count; k++)
        TRY(table_set_name(&inputs, graph->inputs[k].name, k, &cx->err));
    for (int k = 0; k < graph->initializer_count; k++)
        if (table_get_name(&inputs, graph->initializers[k].name) >= 0)
            TRY(table_set_name(&defaults.by_name, graph->initializers[k].name, k, &cx->err));
    if (!defaults.by_name.count)
        return OK;
    Model *copy = ctx_copy(cx, *model, 1, sizeof *copy);
    defaults.initializers =
        ctx_copy(cx, graph->initializers, (size_t)graph->initializer_count, sizeof(Initializer));
    NEED(cx, copy && defaults.initializers);
    copy->graph.initializers = defaults.initializers;
    *model = copy;
    VEC_EACH (item, &run->options->inputs)
        TRY(item_note(&defaults, *item));
    VEC_EACH (item, own)
        TRY(item_note(&defaults, *item));
    return OK;
}
