/* Times the evaluator alone, for evaluator.py:
 *
 *     evaluate THREADS RUNS MODEL INPUT.pb...
 *
 * Prints a line for each run, with its wall and CPU seconds, then a line for each step with its best time. */
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "eval/stepper.h"
#include "model/codec.h"

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static Status load(Ctx *cx, char **paths, int count, const Plan **plan, Value ***inputs) {
    Bytes bytes;
    const Model *model;
    TRY(ctx_map(cx, paths[0], &bytes));
    TRY(model_decode(cx, bytes, &(ModelFiles){0}, &model));
    TRY(plan_build(cx, model, 0, plan));
    if ((*plan)->input_count != count - 1)
        return INVALID(cx, "the model has %d inputs", (*plan)->input_count);
    NEED(cx, *inputs = CTX_NEW(cx, Value *, (size_t)count));
    for (int k = 1; k < count; k++) {
        const char *name;
        TRY(ctx_map(cx, paths[k], &bytes));
        TRY(value_decode(cx, bytes, NULL, &name, &(*inputs)[k - 1]));
    }
    return OK;
}

static Status time_run(Ctx *cx, const Plan *plan, Value *const *inputs, double *best) {
    double wall = clock_seconds(), cpu = cpu_seconds();
    LOCAL_STEPPER(stepper);
    TRY(stepper_open(&stepper, cx, plan, inputs));
    for (int k = 0; !stepper_done(&stepper); k++) {
        double start = clock_seconds();
        TRY(stepper_step(&stepper));
        best[k] = fmin(best[k] > 0 ? best[k] : INFINITY, clock_seconds() - start);
    }
    printf("run %g %g\n", clock_seconds() - wall, cpu_seconds() - cpu);
    return OK;
}

static Status benchmark(Ctx *cx, int argc, char **argv) {
    const Plan *plan;
    Value **inputs;
    TRY(ctx_open(cx, (int)strtol(argv[1], NULL, 10), 0));
    TRY(load(cx, argv + 3, argc - 3, &plan, &inputs));
    double *best = CTX_NEW(cx, double, (size_t)plan->step_count);
    NEED(cx, best);
    for (long runs = strtol(argv[2], NULL, 10); runs > 0; runs--)
        TRY(time_run(cx, plan, inputs, best));
    for (int k = 0; k < plan->step_count; k++)
        printf("step %s %g %s\n", plan->steps[k].node->op_type, best[k], plan->steps[k].node->name);
    return OK;
}

int main(int argc, char **argv) {
    if (argc < 4) {
        fputs("usage: evaluate THREADS RUNS MODEL INPUT.pb...\n", stderr);
        return 2;
    }
    Ctx cx = {0};
    Status status = benchmark(&cx, argc, argv);
    if (status != OK)
        fprintf(stderr, "%s\n", cx.err.message);
    ctx_close(&cx);
    return status == OK ? 0 : 2;
}
