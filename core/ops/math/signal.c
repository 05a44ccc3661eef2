/* Fourier transforms, windows and mel filters. A signal's last axis holds a real part, or a real and an
 * imaginary one. */
#include <math.h>

#include "ops/math/fft.h"
#include "ops/op.h"

/* A positive scalar input. `*value` is left as it is if that is omitted, and is unknown if that is. */
static Status positive_input(const Op *op, int index, const char *name, int64_t *value) {
    if (op_input(op, index) && value_is_abstract(op->in[index])) {
        *value = DIM_UNKNOWN;
        return OK;
    }
    TRY(op_scalar_int(op, index, value));
    if (*value <= 0 && (dim_known(*value) || !op->inferring))
        return INVALID(op->cx, "%s is %lld, but must be positive", name, (long long)*value);
    return OK;
}

static int64_t one_side(int64_t length) {
    return dim_known(length) ? length / 2 + 1 : DIM_UNKNOWN;
}

static Status need_signal(const Op *op, const Shape *shape, int least_rank) {
    if (shape->rank < least_rank ||
        !(dim_compatible(shape->dims[shape->rank - 1], 1) || dim_compatible(shape->dims[shape->rank - 1], 2)))
        return INVALID(op->cx, "the signal must have rank %d or more, and a last axis of 1 or 2", least_rank);
    return OK;
}

static size_t signal_parts(const Tensor *x) {
    return (size_t)x->shape.dims[x->shape.rank - 1];
}

/* These take float64 signals, and count in samples. */
static double complex signal_get(const Tensor *x, size_t index) {
    const double *parts = (const double *)x->data + index * signal_parts(x);
    double complex sample = 0;
    memcpy(&sample, parts, signal_parts(x) * sizeof(double));
    return sample;
}

static void signal_set(Tensor *y, size_t index, double complex sample) {
    memcpy((double *)y->data + index * signal_parts(y), &sample, signal_parts(y) * sizeof(double));
}

/* Fills in the half of a real signal's spectrum that mirrors the other. */
static void mirror_spectrum(const Fft *fft) {
    for (size_t k = fft->length / 2 + 1; k < fft->length; k++)
        fft->values[k] = conj(fft->values[fft->length - k]);
}

static Status transform_axis(const Op *op, const Tensor *x, int axis, size_t length, Tensor *y) {
    Fft fft;
    TRY(fft_plan(op->cx, length, &fft));
    bool inverse = op_int(op, "inverse");
    bool mirrored = inverse && op_int(op, "onesided");
    size_t given = (size_t)x->shape.dims[axis];
    size_t kept = (size_t)y->shape.dims[axis];
    size_t inner = (size_t)shape_product(&y->shape, axis + 1, y->shape.rank - 1);
    for (size_t line = 0; line < y->count / signal_parts(y) / kept; line++) {
        size_t outer = line / inner;
        for (size_t k = 0; k < length; k++)
            fft.values[k] = k < given ? signal_get(x, (outer * given + k) * inner + line % inner) : 0;
        if (mirrored)
            mirror_spectrum(&fft);
        (inverse ? fft_inverse : fft_forward)(&fft);
        for (size_t k = 0; k < kept; k++)
            signal_set(y, (outer * kept + k) * inner + line % inner, fft.values[k]);
        TRY(ctx_check_time(op->cx));
    }
    return OK;
}

static Status run_dft(Op *op) {
    Ctx *cx = op->cx;
    TRY(need_signal(op, &op->in[0]->shape, 2));
    Shape shape = op->in[0]->shape;
    int64_t given_axis = op_attr(op, "axis") ? op_int(op, "axis") : -2;
    int axis = 0;
    TRY(op_scalar_int(op, 2, &given_axis));
    TRY(shape_axis(shape.rank, given_axis, &axis, &cx->err));
    if (axis == shape.rank - 1)
        return INVALID(cx, "the last axis holds real and imaginary parts, and cannot be transformed");
    bool onesided = op_int(op, "onesided");
    bool to_real = onesided && op_int(op, "inverse");
    int64_t length = to_real ? dim_mul(2, dim_add(shape.dims[axis], -1)) : shape.dims[axis];
    TRY(positive_input(op, 1, "the length", &length));
    shape.dims[axis] = onesided && !to_real ? one_side(length) : length;
    shape.dims[shape.rank - 1] = to_real ? 1 : 2;
    TRY(op_begin_as(op, op->in[0]->dtype, &shape));

    const Tensor *x = tensor_cast(cx, op->in[0], DT_F64);
    Tensor *y = tensor_new(cx, DT_F64, &shape);
    NEED(cx, x && y);
    if (y->count > 0)
        TRY(transform_axis(op, x, axis, (size_t)length, y));
    return op_yield(op, 0, y);
}

static Status transform_frames(const Op *op, Tensor *signal, size_t step, size_t length, Tensor *y) {
    const Tensor *x = tensor_cast(op->cx, signal, DT_F64);
    const Tensor *window = op_input(op, 2) ? tensor_cast(op->cx, op->in[2], DT_F64) : NULL;
    NEED(op->cx, x && (window || !op_input(op, 2)));
    Fft fft;
    TRY(fft_plan(op->cx, length, &fft));
    size_t frames = (size_t)y->shape.dims[1];
    size_t bins = (size_t)y->shape.dims[2];
    for (size_t frame = 0; frame < (size_t)y->shape.dims[0] * frames; frame++) {
        size_t start = frame / frames * (size_t)x->shape.dims[1] + frame % frames * step;
        for (size_t k = 0; k < length; k++)
            fft.values[k] = signal_get(x, start + k) * (window ? ((const double *)window->data)[k] : 1);
        fft_forward(&fft);
        for (size_t k = 0; k < bins; k++)
            signal_set(y, frame * bins + k, fft.values[k]);
        TRY(ctx_check_time(op->cx));
    }
    return OK;
}

static Status run_stft(Op *op) {
    Ctx *cx = op->cx;
    Tensor *x = op->in[0];
    const Tensor *window = op_input(op, 2);
    if (x->shape.rank == 2) /* onnxruntime takes a real signal without its last axis */
        NEED(cx, x = tensor_reshape(cx, x, SHAPE(x->shape.dims[0], x->shape.dims[1], 1)));
    TRY(need_signal(op, &x->shape, 3));
    if (x->shape.rank != 3 || (window && window->shape.rank != 1))
        return INVALID(cx, "the signal must have rank 3, and the window rank 1");
    int64_t samples = x->shape.dims[1];
    int64_t step = 0;
    int64_t length = window ? window->shape.dims[0] : samples;
    TRY(positive_input(op, 1, "the frame step", &step));
    TRY(positive_input(op, 3, "the frame length", &length));
    if (window && !dim_compatible(length, window->shape.dims[0]))
        return INVALID(cx, "the window and the frame differ in length");
    bool known = dim_known(samples) && dim_known(length);
    if (known && length > samples)
        return INVALID(cx, "the frame is longer than the signal");
    int64_t frames = known && dim_known(step) ? (samples - length) / step + 1 : DIM_UNKNOWN;
    const Shape *shape =
        SHAPE(x->shape.dims[0], frames, op_int(op, "onesided") ? one_side(length) : length, 2);
    TRY(op_begin_as(op, x->dtype, shape));
    Tensor *y = tensor_new(cx, DT_F64, shape);
    NEED(cx, y);
    if (y->count > 0)
        TRY(transform_frames(op, x, (size_t)step, (size_t)length, y));
    return op_yield(op, 0, y);
}

/* The row's data, or else the attributes, are the weights of a sum of cosines. */
static Status run_window(Op *op) {
    const double *weights =
        op->def->data ? op->def->data : (double[]){op_float(op, "alpha"), op_float(op, "beta"), 0};
    DType dtype = DT_F32;
    int64_t size = DIM_UNKNOWN;
    TRY(op_dtype(op, "output_datatype", TYPES_NUMBER, &dtype));
    if (!value_is_abstract(op->in[0]))
        TRY(op_scalar_int(op, 0, &size));
    Tensor *y = NULL;
    TRY(op_output(op, dtype, SHAPE(size), &y));
    double period = (double)size - !op_int(op, "periodic");
    for (size_t k = 0; k < y->count; k++) {
        double angle = 2 * M_PI * (double)k / period;
        tensor_set(y, k, weights[0] - weights[1] * cos(angle) + weights[2] * cos(2 * angle));
    }
    return OK;
}

typedef struct MelScale {
    double low, step; /* in mels */
    int64_t length, rate;
} MelScale;

static double hertz_to_mel(double hertz) {
    return 2595 * log10(1 + hertz / 700);
}

/* The spectrum's bin at the k-th corner of the triangles. */
static double mel_corner(const MelScale *scale, int64_t k) {
    double hertz = 700 * (pow(10, (scale->low + (double)k * scale->step) / 2595) - 1);
    return floor(((double)scale->length + 1) * hertz / (double)scale->rate);
}

static double triangle(double at, double left, double centre, double right) {
    if (at == centre)
        return 1;
    if (at <= left || at >= right)
        return 0;
    return at < centre ? (at - left) / (centre - left) : (right - at) / (right - centre);
}

static Status run_mel_matrix(Op *op) {
    DType dtype = DT_F32;
    int64_t mels = 0;
    MelScale scale = {0};
    TRY(op_dtype(op, "output_datatype", TYPES_NUMBER, &dtype));
    TRY(positive_input(op, 0, "the number of mel bins", &mels));
    TRY(positive_input(op, 1, "the transform's length", &scale.length));
    TRY(positive_input(op, 2, "the sample rate", &scale.rate));
    int64_t bins = one_side(scale.length);
    Tensor *y = NULL;
    TRY(op_output(op, dtype, SHAPE(bins, mels), &y));
    double low = 0;
    double high = 0;
    TRY(op_scalar(op, 3, &low));
    TRY(op_scalar(op, 4, &high));
    scale.low = hertz_to_mel(low);
    scale.step = (hertz_to_mel(high) - scale.low) / (double)(mels + 2);
    if (!(low >= 0 && high >= low && mel_corner(&scale, mels + 1) <= (double)bins))
        return INVALID(op->cx, "the edges must rise, and lie between 0 and half the sample rate");
    for (int64_t mel = 0; mel < mels; mel++) {
        double corners[] = {mel_corner(&scale, mel), mel_corner(&scale, mel + 1),
                            mel_corner(&scale, mel + 2)};
        for (int64_t bin = 0; bin < bins; bin++)
            tensor_set(y, (size_t)(bin * mels + mel),
                       triangle((double)bin, corners[0], corners[1], corners[2]));
    }
    return OK;
}

#define DFT_ATTRS A_INT("inverse", 0), A_INT("onesided", 0)
#define OUTPUT_DATATYPE A_INT("output_datatype", DT_F32)

// clang-format off
#define WINDOW(name, ...) \
    {name, 17, "i:n", 0, run_window, ATTRS(OUTPUT_DATATYPE, A_INT("periodic", 1)), \
     .data = (const double[]){__VA_ARGS__}}
// clang-format on

static const OpDef rows[] = {
    {"DFT", 17, "Ti?:T", TYPES_FLOAT, run_dft, ATTRS(DFT_ATTRS, A_INT("axis", 1))},
    {"DFT", 20, "Ti?l?:T", TYPES_FLOAT, run_dft, ATTRS(DFT_ATTRS)},
    {"STFT", 17, "TiT?i?:T", TYPES_FLOAT, run_stft, ATTRS(A_INT("onesided", 1))},
    WINDOW("HannWindow", 0.5, 0.5, 0),
    WINDOW("HammingWindow", 25.0 / 46, 21.0 / 46, 0),
    {"HammingWindow", 29, "i:n", 0, run_window,
     ATTRS(OUTPUT_DATATYPE, A_INT("periodic", 1), A_FLOAT("alpha", 0.54F), A_FLOAT("beta", 0.46F))},
    WINDOW("BlackmanWindow", 0.42, 0.5, 0.08),
    {"MelWeightMatrix", 17, "iiiff:n", 0, run_mel_matrix, ATTRS(OUTPUT_DATATYPE)},
};

OP_FAMILY(math_signal_ops, rows);
