#include "graph/roles.h"

int slot_position(const Plan *plan, int slot) {
    const Step *step = slot_step(plan, slot);
    int position = 0;
    while (step->outputs[position] != slot)
        position++;
    return position;
}

bool op_is_product(const char *op_type) {
    static const char *const names[] = {"Conv", "ConvTranspose", "Gemm", "MatMul"};
    for (size_t k = 0; k < COUNT_OF(names); k++)
        if (strcmp(op_type, names[k]) == 0)
            return true;
    return false;
}

bool step_carries(const Step *step) {
    static const char *const names[] = {"Gather", "GatherND", "GatherElements", "Slice",        "Split",
                                        "Concat", "MaxPool",  "DepthToSpace",   "SpaceToDepth", "Expand",
                                        "Tile"};
    for (size_t k = 0; k < COUNT_OF(names); k++)
        if (step_is(step, names[k]))
            return true;
    return step_moves(step) && !(step_flags(step) & OP_QUANTISED) && !step_is(step, "Cast") &&
           !step_is(step, "CastLike");
}

int slot_unmoved(const Plan *plan, int slot) {
    for (const Step *step; (step = slot_step(plan, slot)) && step_moves(step);)
        slot = step->inputs[step->forwards ? slot_position(plan, slot) : 0];
    return slot;
}

bool step_same_function(const Step *a, const Step *b) {
    int cursor = 0;
    if (!a->def || a->def != b->def || !step_same_bodies(a, b))
        return false;
    if ((a->def->flags & OP_RANDOM) && step_draw(a) != step_draw(b))
        return false;
    /* Split makes as many parts as it has outputs. */
    if (a->output_count != b->output_count && step_is(a, "Split"))
        return false;
    return !op_next_differing_attr(a->def, a->node, b->def, b->node, &cursor);
}

int *indices_new(Ctx *cx, int count) {
    int *indices = CTX_NEW(cx, int, (size_t)count + 1);
    return indices ? memset(indices, -1, (size_t)count * sizeof(int)) : NULL;
}

static int indices_order(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

void indices_sort(IntVec *list) {
    size_t kept = 0;
    if (list->count)
        qsort(list->items, list->count, sizeof(int), indices_order);
    VEC_EACH (item, list)
        if (!kept || list->items[kept - 1] != *item)
            list->items[kept++] = *item;
    list->count = kept;
}

bool indices_hold(const IntVec *list, int index) {
    return list->count && bsearch(&index, list->items, list->count, sizeof(int), indices_order);
}
