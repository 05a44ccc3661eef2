#include "runs/einsum_forms.h"

#include <math.h>

#include "einsum/export.h"
#include "eval/stepper.h"
#include "model/codec.h"

/* Short calls are repeated for this long first, until caches, clocks and threads have settled. */
#define WARM_UP_SECONDS 0.005

/* With max-time, the timings to aim for. */
enum { TIMED_PARTS = 10 };

static Status form_open_session(Form *form, const Model *model) {
    Ctx *cx = form->cx;
    LOCAL_TEXT(file);
    TRY(model_encode(cx, model, &file));
    NEED(cx, form->input_names = ctx_scratch(cx, (size_t)model->graph.input_count, sizeof(char *)));
    for (int k = 0; k < model->graph.input_count; k++)
        form->input_names[k] = model->graph.inputs[k].name;
    SessionSetup setup = {.bytes = {(const uint8_t *)file.bytes, file.length}, .level = ORT_LEVEL_ALL};
    return session_open(cx, &setup, &form->session);
}

Status form_open(Form *form) {
    if (form->options->runtime == RUNTIME_NATIVE)
        return OK;
    const Model *model = NULL;
    int opset = (int)form->options->opset;
    if (form->decomposed)
        TRY(decomposition_model(form->cx, form->decomposition, opset, false, &model));
    else
        TRY(einsum_model(form->cx, form->decomposition->einsum, form->equation, opset, &model));
    if (form->options->runtime == RUNTIME_EVALUATOR)
        return plan_build(form->cx, model, 0, &form->plan);
    return form_open_session(form, model);
}

void form_close(Form *form) {
    session_close(&form->session);
}

Status form_call(const Form *form, Tensor **result) {
    Ctx *cx = form->cx;
    const Einsum *einsum = form->decomposition->einsum;
    if (form->session)
        return session_run(form->session,
                           &(SessionCall){form->input_names, (const char *[]){"Y"}, form->inputs, result,
                                          (size_t)einsum->operand_count, 1});
    Tensor *discarded = NULL;
    result = result ? result : &discarded;
    if (form->plan)
        return plan_run(cx, form->plan, form->inputs, result);
    NEED(cx, *result = form->decomposed ? decomposition_run(cx, form->decomposition, form->inputs)
                                        : einsum_run_directly(cx, einsum, form->inputs));
    return OK;
}

static Status time_calls(const Form *form, int64_t number, double *seconds) {
    double started = clock_seconds();
    for (int64_t k = 0; k < number; k++) {
        CTX_SCOPE(form->cx);
        TRY(form_call(form, NULL));
    }
    *seconds = clock_seconds() - started;
    return OK;
}

/* Welford's update, with the sum of squares kept in `deviation` until the end. */
static void timing_add(Timing *timing, double seconds) {
    double each = seconds / (double)timing->number, offset = each - timing->average;
    timing->repeat++;
    timing->total += seconds;
    timing->average += offset / (double)timing->repeat;
    timing->deviation += offset * (each - timing->average);
    timing->least = fmin(timing->least, each);
    timing->most = fmax(timing->most, each);
}

Status form_time(const Form *form, Timing *timing) {
    const Options *options = form->options;
    double seconds = 0, spent = 0;
    do {
        TRY(time_calls(form, 1, &seconds));
        spent += seconds;
    } while (spent < WARM_UP_SECONDS);

    bool by_time = options->max_time > 0;
    *timing = (Timing){.number = options->number, .least = INFINITY};
    if (by_time)
        timing->number = (int64_t)fmax(1, options->max_time / TIMED_PARTS / fmax(seconds, 1e-7));
    do {
        TRY(time_calls(form, timing->number, &seconds));
        timing_add(timing, seconds);
    } while (by_time ? timing->total + seconds / 2 < options->max_time : timing->repeat < options->repeat);
    timing->deviation = sqrt(timing->deviation / (double)timing->repeat);
    return OK;
}
