#include "compare/row.h"

#include <stdio.h>

Side *side_of_slot(Ctx *cx, const Plan *plan, int slot, const Value *value, const char *summary) {
    static const RowKind kinds[] = {
        [SLOT_INITIALIZER] = ROW_INITIALIZER,
        [SLOT_SPARSE_INITIALIZER] = ROW_SPARSE_INITIALIZER,
        [SLOT_INPUT] = ROW_INPUT,
        [SLOT_RESULT] = ROW_RESULT,
    };
    Side *side = CTX_NEW(cx, Side, 1);
    if (!side)
        return NULL;
    const Slot *place = &plan->slots[slot];
    const Step *step = place->producer >= 0 ? &plan->steps[place->producer] : NULL;
    *side = (Side){
        .kind = kinds[place->kind],
        .name = place->name,
        .path = place->path,
        .op_type = step ? step->node->op_type : "",
        .step = step,
        .slot = slot,
        .value_kind = value ? value->kind : VALUE_TENSOR,
        .dtype = value ? value->dtype : DT_UNKNOWN,
        .shape = value ? value->shape : *SHAPE_UNKNOWN,
    };
    (void)snprintf(side->summary, sizeof side->summary, "%s", summary ? summary : "????");
    return side;
}

Side *side_of_value(Ctx *cx, const Plan *plan, int slot, Value *value) {
    Sketch sketch;
    return sketch_take(cx, value, &sketch) == OK ? side_of_slot(cx, plan, slot, value, sketch.summary) : NULL;
}

Side *side_of_output(Ctx *cx, const Plan *plan, int index, const Side *result) {
    Side *side = result ? CTX_NEW(cx, Side, 1) : NULL;
    if (!side)
        return NULL;
    *side = *result;
    side->kind = ROW_OUTPUT;
    side->name = plan->outputs[index].info->name;
    side->path = "";
    side->op_type = "";
    return side;
}
