#include "runs/sessions.h"

#include "eval/stepper.h"
#include "formats/archive.h"
#include "model/codec.h"

Status session_of_file(Ctx *cx, const char *path, const Plan *plan, int level, Session **session) {
    LOCAL_TEXT(file);
    Bytes bytes;
    TRY(ctx_map(cx, path, &bytes));
    if (!archive_recognise(bytes))
        return session_open(cx, &(SessionSetup){path, .level = level}, session);
    TRY(model_encode(cx, plan->model, &file));
    return session_open(
        cx, &(SessionSetup){.bytes = {(const uint8_t *)file.bytes, file.length}, .level = level}, session);
}

Status session_fetch(Ctx *cx, Session *session, const Plan *plan, Value *const *inputs,
                     const ValueInfo *wanted, int count, Value **values) {
    const char **names = ctx_scratch(cx, (size_t)plan->input_count + (size_t)count + 1, sizeof(char *));
    Value **given = ctx_scratch(cx, (size_t)plan->input_count + 1, sizeof(Value *));
    NEED(cx, names && given);
    SessionCall call = {names, names + plan->input_count, given, values, .output_count = (size_t)count};
    for (int k = 0; k < plan->input_count; k++) {
        if (inputs[k]->kind == VALUE_NONE)
            continue; /* an empty optional is passed by leaving it out */
        names[call.input_count] = plan->slots[plan->inputs[k]].name;
        given[call.input_count++] = inputs[k];
    }
    for (int k = 0; k < count; k++)
        names[plan->input_count + k] = wanted[k].name;
    return session_run(session, &call);
}

/* Lists the main graph's results that can be exchanged. */
static Status choose_results(Ctx *cx, const Plan *plan, ValueInfo *results, int *slots, int *count) {
    Value **inferred = NULL;
    TRY(plan_infer(cx, plan, &inferred));
    for (int slot = 0; slot < plan->slot_count; slot++) {
        const Slot *place = &plan->slots[slot];
        DType dtype = inferred[slot] ? inferred[slot]->dtype : DT_UNKNOWN;
        bool packed = dtype_in(dtype, TYPES_REAL) && dtype_info(dtype)->bits < 8;
        if (place->kind != SLOT_RESULT || place->path[0] || !place->name[0] || packed)
            continue;
        results[*count] = (ValueInfo){place->name, {.shape.rank = RANK_UNKNOWN}};
        slots[(*count)++] = slot;
    }
    return OK;
}

Status session_results(Ctx *cx, const Plan *plan, Value *const *inputs, Value ***results) {
    Model model = *plan->model;
    size_t most = (size_t)plan->slot_count + (size_t)model.graph.output_count;
    ValueInfo *infos = CTX_NEW(cx, ValueInfo, 2 * most);
    int *slots = CTX_NEW(cx, int, most), count = 0;
    Value **values = CTX_NEW(cx, Value *, most);
    NEED(cx, infos && slots && values && (*results = CTX_NEW(cx, Value *, most)));
    TRY(choose_results(cx, plan, infos, slots, &count));

    ValueInfo *outputs = infos + most;
    for (int k = 0; k < model.graph.output_count; k++)
        outputs[k] = model.graph.outputs[k];
    for (int k = 0; k < count; k++)
        if (!plan->slots[slots[k]].is_output)
            outputs[model.graph.output_count++] = infos[k];
    model.graph.outputs = outputs;

    LOCAL_TEXT(file);
    CLEANUP(session_close) Session *session = NULL;
    TRY(model_encode(cx, &model, &file));
    TRY(session_open(cx, &(SessionSetup){.bytes = {(const uint8_t *)file.bytes, file.length}}, &session));
    TRY(session_fetch(cx, session, plan, inputs, infos, count, values));
    for (int k = 0; k < count; k++)
        (*results)[slots[k]] = values[k];
    return OK;
}
