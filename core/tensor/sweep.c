/* Rows are often too short for vectors, so several planes are interleaved and each takes one lane. They are
 * padded on the way, which lets a few outputs stay in registers through all their taps. */
#include "tensor/sweep.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "base/platform.h"
#include "tensor/lane.h"
#include "tensor/transpose.h"

enum { LANES = 8, TOGETHER = 8, LARGEST_INTERLEAVED = 1 << 18, TASK_PRODUCTS = 1 << 19 };

typedef float Lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));
typedef int32_t Mask __attribute__((vector_size(sizeof(Lanes))));

typedef struct SweepJob {
    const Window *window;
    Sweep sweep;
    size_t planes, channels, copies; /* of y; and how many of its planes read each of x */
    size_t per_task;                 /* planes */

    /* For interleaved planes: the places in a padded plane, and where each tap and each row starts. */
    size_t padded, *taps, *input_rows, *output_rows;
    Lanes *scratch;
    size_t scratch_count; /* for each thread */
} SweepJob;

static double start_of(const SweepJob *job, size_t channel) {
    return job->sweep.bias ? tensor_get(job->sweep.bias, channel) : job->sweep.start;
}

#define PLANE_SWEEP(name, type)                                                                              \
    static void name(const SweepJob *job, size_t plane) {                                                    \
        typedef type Element;                                                                                \
        const Window *window = job->window;                                                                  \
        const Sweep *sweep = &job->sweep;                                                                    \
        const Element *in = (const Element *)sweep->x->data + plane / job->copies * window->inputs;          \
        size_t channel = plane % job->channels, step = window->step;                                         \
        Element start = (Element)start_of(job, channel), weight = 1;                                         \
        for (size_t row = 0; row < window->rows; row++) {                                                    \
            Element *restrict y = (Element *)sweep->y->data + plane * window->outputs + row * window->width; \
            for (size_t k = 0; k < window->width; k++)                                                       \
                y[k] = start;                                                                                \
            for (size_t tap = 0; tap < window->taps; tap++) {                                                \
                WindowRun run = window->runs[tap * window->rows + row];                                      \
                const Element *restrict x = in + run.source;                                                 \
                if (sweep->weights)                                                                          \
                    memcpy(&weight, tensor_at(sweep->weights, channel * window->taps + tap), sizeof weight); \
                for (size_t k = run.first, j = 0; sweep->max && k < run.end; k++, j += step)                 \
                    y[k] = (x[j] > y[k]) | isnan(x[j]) ? x[j] : y[k];                                        \
                for (size_t k = run.first, j = 0; !sweep->max && k < run.end; k++, j += step)                \
                    y[k] += weight * x[j];                                                                   \
            }                                                                                                \
        }                                                                                                    \
    }

VECTORISED PLANE_SWEEP(plane_sweep_f32, float);
PLANE_SWEEP(plane_sweep_f64, double);

static void planes_task(void *context, size_t task, int thread) {
    const SweepJob *job = context;
    (void)thread;
    for (size_t plane = task * job->per_task; plane < MIN((task + 1) * job->per_task, job->planes); plane++)
        (job->sweep.x->dtype == DT_F32 ? plane_sweep_f32 : plane_sweep_f64)(job, plane);
}

#define EACH_OF_A_FEW _Pragma("GCC unroll 8") for (size_t k = 0; k < TOGETHER; k++)

/* `weights` has one for each tap, and then the start. Both `in` and `out` may be overrun by a few outputs. */
VECTORISED static void row_sweep(const SweepJob *job, const Lanes *in, const Lanes *weights, Lanes *out) {
    size_t taps = job->window->taps, step = job->window->step;
    for (size_t first = 0; first < job->window->width; first += TOGETHER, in += TOGETHER * step) {
        Lanes y[TOGETHER];
        EACH_OF_A_FEW y[k] = weights[taps];
        for (size_t tap = 0; job->sweep.max && tap < taps; tap++) {
            EACH_OF_A_FEW {
                Lanes x = in[job->taps[tap] + k * step];
                Mask kept = ~(x > y[k]) & (x <= INFINITY);
                y[k] = (Lanes)((kept & (Mask)y[k]) | (~kept & (Mask)x));
            }
        }
        for (size_t tap = 0; !job->sweep.max && tap < taps; tap++) {
            EACH_OF_A_FEW y[k] += weights[tap] * in[job->taps[tap] + k * step];
        }
        EACH_OF_A_FEW out[first + k] = y[k];
    }
}

static void bundle_sweep(const SweepJob *job, size_t first, Lanes *in, Lanes *weights, Lanes *out) {
    const Window *window = job->window;
    const Sweep *sweep = &job->sweep;
    size_t count = MIN(LANES, job->planes - first), width = (size_t)window->axes[window->rank - 1].input;
    for (size_t lane = 0; lane < count; lane++) {
        size_t channel = (first + lane) % job->channels;
        const char *own = sweep->weights ? tensor_at(sweep->weights, channel * window->taps) : NULL;
        for (size_t tap = 0; own && tap < window->taps; tap++)
            memcpy((float *)(weights + tap) + lane, own + tap * sizeof(float), sizeof(float));
        weights[window->taps][lane] = (float)start_of(job, channel);
    }
    /* Planes that read the same input do not lie a pitch apart. */
    for (size_t lane = 0, each = job->copies == 1 ? count : 1; lane < count; lane += each) {
        const float *x = (const float *)sweep->x->data + (first + lane) / job->copies * window->inputs;
        for (size_t row = 0; row * width < window->inputs; row++)
            words_transpose((float *)(in + job->input_rows[row]) + lane, LANES, x + row * width,
                            window->inputs, width, each);
    }
    for (size_t row = 0; row < window->rows; row++)
        row_sweep(job, in + job->output_rows[row], weights, out + row * window->width);
    words_transpose(tensor_at(sweep->y, first * window->outputs), window->outputs, out, LANES, count,
                    window->outputs);
}

static void bundles_task(void *context, size_t task, int thread) {
    const SweepJob *job = context;
    size_t taps = job->window->taps;
    Lanes *in = job->scratch + (size_t)thread * job->scratch_count, *weights = in + job->padded;
    plane_fill(LANE_F32, in, job->padded * LANES, job->sweep.max ? -INFINITY : 0);
    plane_fill(LANE_F32, weights, (taps + 1) * LANES, 1);
    for (size_t first = task * job->per_task; first < MIN((task + 1) * job->per_task, job->planes);
         first += LANES)
        bundle_sweep(job, first, in, weights, weights + taps + 1);
}

static int64_t padded_size(const WindowAxis *axis) {
    return MAX(axis->before + axis->input, (axis->output - 1) * axis->stride + window_span(axis));
}

/* The places in a padded plane, with room to overrun it; or 0 if the planes are better swept one by one. */
static size_t padded_places(const SweepJob *job) {
    const Window *window = job->window;
    double places = 1;
    for (const WindowAxis *axis = window->axes; axis < window->axes + window->rank; axis++)
        places *= axis->before < 0 ? INFINITY : (double)padded_size(axis);
    bool mostly_padding = places > 16 * (double)window->inputs;
    places += (double)window->step * TOGETHER;
    bool suits = job->sweep.x->dtype == DT_F32 && job->planes > 2 && places <= LARGEST_INTERLEAVED;
    return suits && !mostly_padding ? (size_t)places : 0;
}

typedef enum Grid { TAPS, INPUT_ROWS, OUTPUT_ROWS } Grid;

/* The place in a padded plane of each of the `count` points of a grid. */
static size_t *grid_places(Ctx *cx, const Window *window, Grid grid, size_t count) {
    size_t *places = ctx_scratch(cx, count, sizeof *places);
    for (size_t point = 0; places && point < count; point++) {
        int64_t rest = (int64_t)point, pitch = 1, place = 0;
        for (int k = window->rank - 1; k >= 0; k--) {
            const WindowAxis *axis = &window->axes[k];
            const int64_t sizes[] = {axis->kernel, axis->input, axis->output},
                          steps[] = {axis->dilation, 1, axis->stride};
            int64_t size = grid != TAPS && k == window->rank - 1 ? 1 : sizes[grid];
            place += (rest % size * steps[grid] + (grid == INPUT_ROWS ? axis->before : 0)) * pitch;
            rest /= size;
            pitch *= padded_size(axis);
        }
        places[point] = (size_t)place;
    }
    return places;
}

static Status sweep_interleaved(Ctx *cx, SweepJob *job) {
    const Window *window = job->window;
    size_t input_rows = window->inputs / (size_t)window->axes[window->rank - 1].input;
    NEED(cx, job->taps = grid_places(cx, window, TAPS, window->taps));
    NEED(cx, job->input_rows = grid_places(cx, window, INPUT_ROWS, input_rows));
    NEED(cx, job->output_rows = grid_places(cx, window, OUTPUT_ROWS, window->rows));
    job->per_task = divide_up(job->per_task, LANES) * LANES;
    size_t tasks = divide_up(job->planes, job->per_task);
    job->scratch_count = job->padded + window->taps + 1 + window->outputs + TOGETHER;
    NEED(cx, job->scratch = ctx_scratch(cx, tasks > 1 ? (size_t)pool_threads(cx->pool) : 1,
                                        job->scratch_count * sizeof(Lanes)));
    pool_run(cx->pool, tasks, bundles_task, job);
    return OK;
}

Status window_sweep(Ctx *cx, const Window *window, const Sweep *sweep) {
    CTX_SCOPE(cx);
    size_t channels = (size_t)sweep->y->shape.dims[1];
    SweepJob job = {window, *sweep, sweep->y->count / window->outputs, channels,
                    channels / (size_t)sweep->x->shape.dims[1]};
    job.per_task = MAX(1, TASK_PRODUCTS / (window->outputs * window->taps));
    if ((job.padded = padded_places(&job)))
        return sweep_interleaved(cx, &job);
    pool_run(cx->pool, divide_up(job.planes, job.per_task), planes_task, &job);
    return OK;
}
