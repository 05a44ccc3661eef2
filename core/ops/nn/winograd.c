/* Tiles of inputs and panels of filters are transformed into 16 planes each, which are multiplied as 16 pairs
 * of matrices. Vectors run along the channels and the filters, so narrow images fill them too.
 *
 * The smaller side is transformed once, beforehand. Each task transforms a part of the other side, and uses
 * it while it is in the cache. */
#include "ops/nn/winograd.h"

#include "base/platform.h"
#include "tensor/gemm.h"
#include "tensor/rows.h"
#include "tensor/transpose.h"

enum { PLANES = 16, TAPS = 9, LANES = 8, PANEL = GEMM_PANEL, TASK_PIXELS = 64, TASK_TILES = 48 };
enum { FEWEST_TILES = 16, FEWEST_CHANNELS = 32, WIDEST = 4096 };

typedef float Lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));

#define AT(pointer) (*(Lanes *)(pointer))
#define UNROLLED _Pragma("GCC unroll 4")

typedef struct Winograd {
    const Window *window;
    const Tensor *x, *w, *bias;
    Tensor *y;
    size_t channels, filters;
    size_t across, down, rows, per_task; /* tiles in a row; rows in an image, in all images, and in a task */
    float *pixels, *zeros;               /* x with its channels last, and the pixel of the padding */

    /* The floats in a plane of a task's tiles, of a panel of filters, and of their product. Each has a spare
     * line, so that the planes fall in different sets of the cache. */
    size_t tile_plane, panel_plane, product_plane;
    float *shared, *scratch;
    size_t scratch_floats; /* for each thread */
} Winograd;

static size_t tiles_along(const WindowAxis *axis) {
    return divide_up((size_t)axis->output, 2);
}

bool winograd_suits(const Conv *conv, const Tensor *x, const Tensor *w) {
    const WindowAxis *axes = conv->window.axes;
    if (conv->exact || x->dtype != DT_F32 || conv->groups != 1 || conv->window.rank != 2)
        return false;
    for (int k = 0; k < 2; k++)
        if (axes[k].kernel != 3 || axes[k].stride != 1 || axes[k].dilation != 1 || axes[k].before < 0 ||
            axes[k].after < 0)
            return false;
    return MIN(w->shape.dims[0], w->shape.dims[1]) >= FEWEST_CHANNELS && axes[1].output <= WIDEST &&
           (size_t)x->shape.dims[0] * tiles_along(axes) * tiles_along(axes + 1) >= FEWEST_TILES;
}

static void pixels_task(void *context, size_t task, int thread) {
    const Winograd *job = context;
    size_t inputs = job->window->inputs, channels = job->channels, bands = divide_up(inputs, TASK_PIXELS);
    size_t image = task / bands * inputs * channels, first = task % bands * TASK_PIXELS;
    (void)thread;
    words_transpose(job->pixels + image + first * channels, channels, tensor_at(job->x, image + first),
                    inputs, MIN(TASK_PIXELS, inputs - first), channels);
}

static inline const float *pixel_at(const Winograd *job, size_t image, size_t top, size_t left) {
    const WindowAxis *axes = job->window->axes;
    size_t row = top - (size_t)axes[0].before, column = left - (size_t)axes[1].before;
    if (row >= (size_t)axes[0].input || column >= (size_t)axes[1].input)
        return job->zeros;
    return job->pixels + (image * job->window->inputs + row * (size_t)axes[1].input + column) * job->channels;
}

/* One row of tiles, as [plane][tile][channel]. */
VECTORISED static void tiles_transform(const Winograd *job, size_t row, float *out) {
    size_t channels = job->channels, plane = job->tile_plane, image = row / job->down,
           top = row % job->down * 2;
    for (size_t tile = 0; tile < job->across; tile++, out += channels) {
        const float *in[4][4];
        for (size_t k = 0; k < PLANES; k++)
            in[k / 4][k % 4] = pixel_at(job, image, top + k / 4, 2 * tile + k % 4);
        for (size_t next = 0; next < channels; next += LANES) {
            size_t k = MIN(next, channels - LANES);
            Lanes d[4][4];
            UNROLLED for (size_t i = 0; i < 4; i++) {
                Lanes t0 = AT(in[i][0] + k), t1 = AT(in[i][1] + k), t2 = AT(in[i][2] + k),
                      t3 = AT(in[i][3] + k);
                d[i][0] = t0 - t2, d[i][1] = t1 + t2, d[i][2] = t2 - t1, d[i][3] = t1 - t3;
            }
            UNROLLED for (size_t j = 0; j < 4; j++) {
                AT(out + j * plane + k) = d[0][j] - d[2][j];
                AT(out + (4 + j) * plane + k) = d[1][j] + d[2][j];
                AT(out + (8 + j) * plane + k) = d[2][j] - d[1][j];
                AT(out + (12 + j) * plane + k) = d[1][j] - d[3][j];
            }
        }
    }
}

/* One channel of eight filters, whose taps lie a panel's width apart. */
__attribute__((always_inline)) static inline void taps_transform(const float *taps, float *out,
                                                                 size_t plane) {
    Lanes g[4][3];
    UNROLLED for (size_t j = 0; j < 3; j++) {
        Lanes top = AT(taps + j * PANEL), middle = AT(taps + (3 + j) * PANEL),
              bottom = AT(taps + (6 + j) * PANEL);
        g[0][j] = top, g[3][j] = bottom;
        g[1][j] = (top + bottom + middle) * 0.5F, g[2][j] = (top + bottom - middle) * 0.5F;
    }
    UNROLLED for (size_t i = 0; i < 4; i++, out += 4 * plane) {
        AT(out) = g[i][0];
        AT(out + plane) = (g[i][0] + g[i][2] + g[i][1]) * 0.5F;
        AT(out + 2 * plane) = (g[i][0] + g[i][2] - g[i][1]) * 0.5F;
        AT(out + 3 * plane) = g[i][2];
    }
}

/* One panel of filters, as [plane][channel][filter]. Zeros fill the last panel. */
VECTORISED static void panel_transform(const Winograd *job, size_t panel, float *out) {
    enum { CHANNELS = 16 };
    size_t channels = job->channels, filters = MIN(PANEL, job->filters - panel * PANEL);
    _Alignas(64) float taps[CHANNELS * TAPS * PANEL] = {0};
    for (size_t first = 0; first < channels; first += CHANNELS) {
        size_t count = MIN(CHANNELS, channels - first);
        words_transpose(taps, PANEL, tensor_at(job->w, (panel * PANEL * channels + first) * TAPS),
                        channels * TAPS, count * TAPS, filters);
        for (size_t k = 0; k < count * PANEL; k += LANES)
            taps_transform(taps + k / PANEL * TAPS * PANEL + k % PANEL, out + first * PANEL + k,
                           job->panel_plane);
    }
}

/* One row of tiles of a panel's products, as two rows of pixels. An odd width drops the last column. */
VECTORISED static void products_transform(const Winograd *job, const float *in, const float *biases,
                                          float *out) {
    size_t plane = job->product_plane, width = job->window->width;
    for (size_t k = 0; k < job->across * PANEL; k += LANES) {
        size_t column = k / PANEL * 2;
        Lanes m[2][4], bias = AT(biases + k % PANEL);
        UNROLLED for (size_t j = 0; j < 4; j++) {
            const float *at = in + j * plane + k;
            Lanes second = AT(at + 4 * plane), third = AT(at + 8 * plane);
            m[0][j] = AT(at) + second + third;
            m[1][j] = second - third - AT(at + 12 * plane);
        }
        UNROLLED for (size_t i = 0; i < 2; i++) {
            float *pixel = out + (i * width + column) * PANEL + k % PANEL;
            AT(pixel) = m[i][0] + m[i][1] + m[i][2] + bias;
            if (column + 1 < width)
                AT(pixel + PANEL) = m[i][1] - m[i][2] - m[i][3] + bias;
        }
    }
}

/* The floats that `convolve` works in. */
static size_t work_floats(const Winograd *job) {
    return PLANES * job->product_plane + 2 * job->window->width * PANEL;
}

/* Writes what one panel of filters makes of a task's rows of tiles, from row `first` on. */
static void convolve(const Winograd *job, const float *tiles, size_t first, const float *filters,
                     size_t panel, float *work) {
    const Window *window = job->window;
    size_t rows = MIN(job->per_task, job->rows - first), count = MIN(PANEL, job->filters - panel * PANEL);
    float biases[PANEL] = {0}, *pixels = work + PLANES * job->product_plane;
    for (size_t k = 0; job->bias && k < count; k++)
        biases[k] = (float)tensor_get(job->bias, panel * PANEL + k);
    for (size_t plane = 0; plane < PLANES; plane++)
        gemm_serial(&(Gemm){LANE_F32, rows * job->across, PANEL, job->channels,
                            .a = tiles + plane * job->tile_plane, .b = filters + plane * job->panel_plane,
                            .c = work + plane * job->product_plane, .lda = job->channels, .ldb = PANEL,
                            .ldc = PANEL});
    for (size_t row = 0; row < rows; row++) {
        size_t image = (first + row) / job->down, top = (first + row) % job->down * 2;
        size_t start = (image * job->filters + panel * PANEL) * window->outputs + top * window->width;
        products_transform(job, work + row * job->across * PANEL, biases, pixels);
        words_transpose(tensor_at(job->y, start), window->outputs, pixels, PANEL, count,
                        MIN(2, window->rows - top) * window->width);
    }
}

static void share_tiles(void *context, size_t row, int thread) {
    const Winograd *job = context;
    (void)thread;
    tiles_transform(job, row, job->shared + row * job->across * job->channels);
}

static void panel_task(void *context, size_t panel, int thread) {
    const Winograd *job = context;
    float *work = job->scratch + (size_t)thread * job->scratch_floats, *filters = work + work_floats(job);
    panel_transform(job, panel, filters);
    convolve(job, job->shared, 0, filters, panel, work);
}

static void share_panel(void *context, size_t panel, int thread) {
    const Winograd *job = context;
    (void)thread;
    panel_transform(job, panel, job->shared + panel * PLANES * job->panel_plane);
}

static void tiles_task(void *context, size_t task, int thread) {
    const Winograd *job = context;
    size_t first = task * job->per_task;
    float *work = job->scratch + (size_t)thread * job->scratch_floats, *tiles = work + work_floats(job);
    for (size_t row = first; row < MIN(first + job->per_task, job->rows); row++)
        tiles_transform(job, row, tiles + (row - first) * job->across * job->channels);
    for (size_t panel = 0; panel * PANEL < job->filters; panel++)
        convolve(job, tiles, first, job->shared + panel * PLANES * job->panel_plane, panel, work);
}

/* Aligned to a panel's row. */
static float *floats_take(Ctx *cx, size_t count, size_t each) {
    float *floats = ctx_scratch(cx, count * each + PANEL, sizeof(float));
    return floats ? floats + (PANEL - (uintptr_t)floats / sizeof(float) % PANEL) : NULL;
}

static Status planes_multiply(Ctx *cx, Winograd *job) {
    bool few_tiles = job->rows * job->across <= job->filters;
    size_t panels = divide_up(job->filters, PANEL);
    job->per_task = few_tiles ? job->rows : divide_up(TASK_TILES, job->across);
    job->tile_plane = (divide_up(job->per_task * job->across * job->channels, PANEL) + 1) * PANEL;
    job->panel_plane = (job->channels + 1) * PANEL;
    job->product_plane = (job->per_task * job->across + 1) * PANEL;
    job->scratch_floats = work_floats(job) + PLANES * (few_tiles ? job->panel_plane : job->tile_plane);
    NEED(cx, job->shared = floats_take(cx, PLANES, few_tiles ? job->tile_plane : panels * job->panel_plane));
    NEED(cx, job->scratch = floats_take(cx, (size_t)pool_threads(cx->pool), job->scratch_floats));
    if (few_tiles) {
        pool_run(cx->pool, job->rows, share_tiles, job);
        pool_run(cx->pool, panels, panel_task, job);
    } else {
        pool_run(cx->pool, panels, share_panel, job);
        pool_run(cx->pool, divide_up(job->rows, job->per_task), tiles_task, job);
    }
    return OK;
}

VECTORISED static bool all_finite(const float *values, size_t count) {
    float sum = 0;
    ROW_FOLD(sum, count, ROW_PLUS, values[k] * 0);
    return sum == 0;
}

Status winograd_run(Ctx *cx, const Conv *conv, const Tensor *x, const Tensor *w, const Tensor *bias,
                    Tensor *y, bool *finite) {
    CTX_SCOPE(cx);
    const Window *window = &conv->window;
    Winograd job = {window,
                    x,
                    w,
                    bias,
                    y,
                    (size_t)w->shape.dims[1],
                    (size_t)w->shape.dims[0],
                    tiles_along(&window->axes[1]),
                    tiles_along(&window->axes[0])};
    size_t images = (size_t)x->shape.dims[0];
    job.rows = images * job.down;
    NEED(cx, job.pixels = floats_take(cx, 1, x->count + job.channels));
    job.zeros = memset(job.pixels + x->count, 0, job.channels * sizeof(float));
    pool_run(cx->pool, images * divide_up(window->inputs, TASK_PIXELS), pixels_task, &job);
    TRY(planes_multiply(cx, &job));
    *finite = all_finite(y->data, y->count);
    return OK;
}
