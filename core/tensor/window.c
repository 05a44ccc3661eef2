#include "tensor/window.h"

#include <string.h>

#include "base/checked.h"
#include "base/platform.h"
#include "tensor/lane.h"

/* The part of a run that the last axis decides. */
static WindowRun last_axis_run(const WindowAxis *axis, int64_t tap) {
    int64_t origin = tap * axis->dilation - axis->before;
    int64_t first = origin < 0 ? (axis->stride - 1 - origin) / axis->stride : 0;
    int64_t end = origin < axis->input ? MIN((axis->input - 1 - origin) / axis->stride + 1, axis->output) : 0;
    if (first >= end)
        return (WindowRun){0};
    return (WindowRun){(size_t)(origin + first * axis->stride), (uint32_t)first, (uint32_t)end};
}

/* Lists one tap's runs for the output rows that lie under `axis`, and returns the place after them.
 * `row` is the input row that the earlier axes lead to, or -1 in their padding. */
static WindowRun *list_runs(const Window *window, const int64_t *tap, int axis, int64_t row, WindowRun last,
                            WindowRun *runs) {
    const WindowAxis *a = &window->axes[axis];
    if (axis == window->rank - 1) {
        last.source += (size_t)(MAX(row, 0) * a->input);
        *runs = row < 0 ? (WindowRun){0} : last;
        return runs + 1;
    }
    for (int64_t out = 0; out < a->output; out++) {
        int64_t in = out * a->stride + tap[axis] * a->dilation - a->before;
        bool inside = row >= 0 && in >= 0 && in < a->input;
        runs = list_runs(window, tap, axis + 1, inside ? row * a->input + in : -1, last, runs);
    }
    return runs;
}

static bool window_count(Window *window) {
    int64_t inputs = 1, outputs = 1, taps = 1, all;
    for (int k = 0; k < window->rank; k++) {
        const WindowAxis *axis = &window->axes[k];
        if (axis->input > SAFE_SIZE || axis->output > SAFE_SIZE || !int_mul(inputs, axis->input, &inputs) ||
            !int_mul(outputs, axis->output, &outputs) || !int_mul(taps, axis->kernel, &taps))
            return false;
    }
    window->inputs = (size_t)inputs;
    window->outputs = (size_t)outputs;
    window->taps = (size_t)taps;
    return int_mul(outputs, taps, &all) && MAX(MAX(inputs, outputs), taps) <= INT32_MAX;
}

Status window_prepare(Ctx *cx, Window *window) {
    if (!window_count(window))
        return FAIL(&cx->err, ERR_LIMIT, "a channel or a kernel has too many elements");
    const WindowAxis *last = &window->axes[window->rank - 1];
    window->width = (size_t)last->output;
    window->step = (size_t)last->stride;
    window->rows = window->outputs / window->width;
    WindowRun *runs = ctx_scratch(cx, window->taps * window->rows, sizeof *runs);
    NEED(cx, runs);
    window->runs = runs;

    int64_t tap[WINDOW_RANK] = {0};
    for (size_t k = 0; k < window->taps; k++) {
        runs = list_runs(window, tap, 0, 0, last_axis_run(last, tap[window->rank - 1]), runs);
        for (int axis = window->rank - 1; axis >= 0 && ++tap[axis] == window->axes[axis].kernel; axis--)
            tap[axis] = 0;
    }
    return OK;
}

bool window_is_pointwise(const Window *window) {
    for (int k = 0; k < window->rank; k++) {
        const WindowAxis *axis = &window->axes[k];
        if (axis->kernel != 1 || axis->stride != 1 || axis->before || axis->input != axis->output)
            return false;
    }
    return true;
}

/* Runs the statement for each `k` below `length`, with `j` as k * step. The common steps get loops of
 * their own, which the compiler can vectorise. */
#define EACH_STEP(length, step, statement)                                                                   \
    if ((step) == 1)                                                                                         \
        for (size_t k = 0, j = 0; k < (length); k++, j++)                                                    \
            statement;                                                                                       \
    else if ((step) == 2)                                                                                    \
        for (size_t k = 0, j = 0; k < (length); k++, j += 2)                                                 \
            statement;                                                                                       \
    else                                                                                                     \
        for (size_t k = 0, j = 0; k < (length); k++, j += (step))                                            \
        statement

#define FOLD(name, type)                                                                                     \
    static void name(const Window *window, const void *columns, void *plane) {                               \
        typedef type Element;                                                                                \
        for (size_t row = 0; row < window->taps * window->rows; row++) {                                     \
            const WindowRun *run = &window->runs[row];                                                       \
            const Element *restrict y = (const Element *)columns + row * window->width + run->first;         \
            Element *restrict x = (Element *)plane + run->source;                                            \
            EACH_STEP (run->end - run->first, window->step, x[j] += y[k])                                    \
                ;                                                                                            \
        }                                                                                                    \
    }

VECTORISED FOLD(fold_f32, float);
FOLD(fold_f64, double);

void window_fold(const Window *window, Lane lane, const void *columns, void *plane) {
    (lane == LANE_F32 ? fold_f32 : fold_f64)(window, columns, plane);
}

#define UNFOLD(name, type)                                                                                   \
    static void name(const Window *window, const void *plane, size_t start, size_t count, void *columns) {   \
        typedef type Element;                                                                                \
        size_t width = window->width, end = start + count, first_row = start / width;                        \
        memset(columns, 0, window->taps *count * sizeof(Element));                                           \
        for (size_t tap = 0; tap < window->taps; tap++) {                                                    \
            const WindowRun *run = window->runs + tap * window->rows + first_row;                            \
            for (size_t row = first_row * width; row < end; row += width, run++) {                           \
                size_t from = MAX(row + run->first, start), to = MIN(row + run->end, end);                   \
                if (from >= to)                                                                              \
                    continue;                                                                                \
                const Element *restrict x =                                                                  \
                    (const Element *)plane + run->source + (from - row - run->first) * window->step;         \
                Element *restrict y = (Element *)columns + tap * count + (from - start);                     \
                EACH_STEP (to - from, window->step, y[k] = x[j])                                             \
                    ;                                                                                        \
            }                                                                                                \
        }                                                                                                    \
    }

VECTORISED UNFOLD(unfold_f32, float);
UNFOLD(unfold_f64, double);

void window_unfold(const Window *window, Lane lane, const void *planes, size_t plane_count, size_t start,
                   size_t count, void *columns) {
    size_t size = lane_size(lane);
    for (size_t plane = 0; plane < plane_count; plane++) {
        const char *in = (const char *)planes + plane * window->inputs * size;
        char *out = (char *)columns + plane * window->taps * count * size;
        (lane == LANE_F32 ? unfold_f32 : unfold_f64)(window, in, start, count, out);
    }
}

VECTORISED void plane_fill(Lane lane, void *plane, size_t count, double value) {
    if (lane == LANE_F32)
        for (size_t k = 0; k < count; k++)
            ((float *)plane)[k] = (float)value;
    else
        for (size_t k = 0; k < count; k++)
            ((double *)plane)[k] = value;
}
