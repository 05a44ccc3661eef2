/* RNN, GRU and LSTM: one loop over directions and time, and a step function for each kind of cell. */
#include <inttypes.h>
#include <math.h>

#include "ops/expect.h"
#include "ops/quantised/product.h"
#include "tensor/activate.h"
#include "tensor/gemm.h"
#include "tensor/quantise.h"

enum { IN_X, IN_W, IN_R, IN_B, IN_LENGTHS, IN_H, IN_C, IN_P, IN_W_SCALE, IN_W_ZERO, IN_R_SCALE, IN_R_ZERO };
enum { FORWARD, REVERSE, BIDIRECTIONAL };
enum { MOST_ACTIVATIONS = 3 };

typedef struct Activation {
    const char *name;
    double alpha, beta;
} Activation;

/* One direction of one node. Everything is widened. */
typedef struct Cell {
    const Op *op;
    int64_t hidden;
    Quantised r; /* [gates * hidden, hidden]; transposed where it has a scale */
    Tensor *r_bias, *peepholes;
    const Activation *activations;
    Tensor *clip_low, *clip_high;
} Cell;

typedef struct State {
    Tensor *h, *c; /* [batch, hidden]; only an LSTM has c */
} State;

typedef struct CellKind {
    int gates, activation_count;
    const char *activations[MOST_ACTIVATIONS];

    /* `x` is the input's share of every gate, with its bias. */
    State (*step)(const Cell *cell, Tensor *x, State state);
} CellKind;

static Tensor *project(Ctx *cx, Tensor *x, const Quantised *weights) {
    Quantised input;
    if (!weights->scale)
        return tensor_matmul(cx, x, weights->values, false, true);
    return tensor_quantise_dynamic(cx, x, &input) == OK ? quantised_matmul(cx, input, *weights) : NULL;
}

/* `count` gates, from `first` on, of a tensor whose last axis holds them all. */
static Tensor *gates_of(const Cell *cell, Tensor *x, int first, int count) {
    return x ? tensor_narrow(cell->op->cx, x, x->shape.rank - 1, first * cell->hidden, count * cell->hidden)
             : NULL;
}

/* The state's share of some gates, with its bias. */
static Tensor *recur(const Cell *cell, Tensor *h, int first, int count) {
    Ctx *cx = cell->op->cx;
    Quantised r = cell->r;
    if (!r.scale)
        r.values = tensor_window(cx, r.values, (size_t)(first * cell->hidden * cell->hidden),
                                 SHAPE(count * cell->hidden, cell->hidden));
    return calc_add(cx, project(cx, h, &r), gates_of(cell, cell->r_bias, first, count));
}

static Tensor *apply(const Cell *cell, int which, Tensor *x) {
    const Activation *f = &cell->activations[which];
    return calc_activation(cell->op->cx, x, f->name, f->alpha, f->beta);
}

static Tensor *activate(const Cell *cell, int which, Tensor *x) {
    Ctx *cx = cell->op->cx;
    return apply(cell, which,
                 cell->clip_low ? calc_min(cx, calc_max(cx, x, cell->clip_low), cell->clip_high) : x);
}

static State rnn_step(const Cell *cell, Tensor *x, State state) {
    return (State){activate(cell, 0, calc_add(cell->op->cx, x, recur(cell, state.h, 0, 1)))};
}

static State gru_step(const Cell *cell, Tensor *x, State state) {
    Ctx *cx = cell->op->cx;
    Tensor *both = activate(cell, 0, calc_add(cx, gates_of(cell, x, 0, 2), recur(cell, state.h, 0, 2)));
    Tensor *update = gates_of(cell, both, 0, 1), *reset = gates_of(cell, both, 1, 1);
    Tensor *memory = op_int(cell->op, "linear_before_reset")
                         ? calc_mul(cx, reset, recur(cell, state.h, 2, 1))
                         : recur(cell, calc_mul(cx, reset, state.h), 2, 1);
    Tensor *fresh = activate(cell, 1, calc_add(cx, gates_of(cell, x, 2, 1), memory));
    return (State){
        calc_add(cx, calc_mul(cx, calc_affine(cx, update, -1, 1), fresh), calc_mul(cx, update, state.h))};
}

static Tensor *lstm_gate(const Cell *cell, Tensor *gates, int gate, Tensor *c) {
    Ctx *cx = cell->op->cx;
    Tensor *x = gates_of(cell, gates, gate, 1);
    if (cell->peepholes)
        x = calc_add(cx, x, calc_mul(cx, c, gates_of(cell, cell->peepholes, gate, 1)));
    return activate(cell, 0, x);
}

static State lstm_step(const Cell *cell, Tensor *x, State state) {
    enum { INPUT, OUTPUT, FORGET, FRESH };
    Ctx *cx = cell->op->cx;
    Tensor *gates = calc_add(cx, x, recur(cell, state.h, 0, 4));
    Tensor *input = lstm_gate(cell, gates, INPUT, state.c);
    Tensor *forget = op_int(cell->op, "input_forget") ? calc_affine(cx, input, -1, 1)
                                                      : lstm_gate(cell, gates, FORGET, state.c);
    Tensor *fresh = activate(cell, 1, gates_of(cell, gates, FRESH, 1));
    Tensor *c = calc_add(cx, calc_mul(cx, forget, state.c), calc_mul(cx, input, fresh));
    return (State){calc_mul(cx, lstm_gate(cell, gates, OUTPUT, c), apply(cell, 2, c)), c};
}

/* One node. Its tensors have time first, whatever the layout. */
typedef struct Recurrence {
    const Op *op;
    const CellKind *kind;
    int direction;
    int64_t steps, batch, hidden, directions;
    Activation activations[2 * MOST_ACTIVATIONS];
    Tensor *x, *y;
    State states; /* [directions, batch, hidden]: the initial ones, updated in place */
} Recurrence;

static double next_parameter(const Attr *list, size_t *used) {
    return list && *used < list->count ? list->floats[(*used)++] : NAN;
}

/* Alphas and betas go, in order, to the activations that take them. */
static Status read_activations(Recurrence *r) {
    const Attr *names = op_attr(r->op, "activations");
    const Attr *alphas = op_attr(r->op, "activation_alpha"), *betas = op_attr(r->op, "activation_beta");
    size_t each = (size_t)r->kind->activation_count, count = each * (size_t)r->directions;
    size_t alphas_used = 0, betas_used = 0;
    if (names && names->count && names->count < count)
        return INVALID(r->op->cx, "activations must have %zu names, not %zu", count, names->count);
    for (size_t k = 0; k < count; k++) {
        const char *name = names && names->count ? names->strings[k].bytes : r->kind->activations[k % each];
        int parameters = activation_parameters(name);
        if (parameters < 0)
            return UNSUPPORTED(r->op->cx, "the activation '%s' is not supported", name);
        r->activations[k] = (Activation){name, parameters > 0 ? next_parameter(alphas, &alphas_used) : NAN,
                                         parameters > 1 ? next_parameter(betas, &betas_used) : NAN};
    }
    return OK;
}

/* Swaps the first two axes where the layout has the batch first. */
static Tensor *swap_batch(const Op *op, Tensor *x) {
    return op_int(op, "layout") ? tensor_transpose(op->cx, x, (int[]){1, 0, 2}) : x;
}

static Shape state_shape(const Recurrence *r) {
    return op_int(r->op, "layout") ? *SHAPE(r->batch, r->directions, r->hidden)
                                   : *SHAPE(r->directions, r->batch, r->hidden);
}

static Status check_weights(const Recurrence *r, int index, const char *name, int64_t inputs) {
    const Op *op = r->op;
    int64_t width = dim_mul(r->kind->gates, r->hidden);
    if (!op_input(op, IN_W_SCALE))
        return expect_shape(op->cx, op->in[index], name, SHAPE(r->directions, width, inputs));
    for (int k = 0; k < 2; k++) {
        const Tensor *parameter = op->in[(index == IN_W ? IN_W_SCALE : IN_R_SCALE) + k];
        TRY(expect_shape(op->cx, parameter, "a scale or zero point",
                         parameter->shape.rank == 1 ? SHAPE(r->directions) : SHAPE(r->directions, width)));
    }
    return expect_shape(op->cx, op->in[index], name, SHAPE(r->directions, inputs, width));
}

static Status recurrence_read(Recurrence *r) {
    static const char *const directions[] = {"forward", "reverse", "bidirectional", NULL};
    const Op *op = r->op;
    Ctx *cx = op->cx;
    TRY(op_choice(op, "direction", directions, &r->direction));
    r->directions = r->direction == BIDIRECTIONAL ? 2 : 1;
    TRY(read_activations(r));
    TRY(expect_rank(cx, op->in[IN_X], "X", 3, 3));
    TRY(expect_rank(cx, op->in[IN_R], "R", 3, 3));
    NEED(cx, r->x = swap_batch(op, op->in[IN_X]));
    r->steps = r->x->shape.dims[0];
    r->batch = r->x->shape.dims[1];
    r->hidden = op->in[IN_R]->shape.dims[op_input(op, IN_W_SCALE) ? 1 : 2];
    if (op_attr(op, "hidden_size"))
        TRY(op_count(op, "hidden_size", 1, &r->hidden));
    if (r->hidden == 0 || r->hidden > SAFE_SIZE)
        return INVALID(cx, "the hidden size cannot be %" PRId64, r->hidden);

    Shape state = state_shape(r);
    TRY(check_weights(r, IN_W, "W", r->x->shape.dims[2]));
    TRY(check_weights(r, IN_R, "R", r->hidden));
    TRY(expect_shape(cx, op_input(op, IN_B), "B",
                     SHAPE(r->directions, dim_mul(2 * (int64_t)r->kind->gates, r->hidden))));
    TRY(expect_shape(cx, op_input(op, IN_LENGTHS), "sequence_lens", SHAPE(r->batch)));
    TRY(expect_shape(cx, op_input(op, IN_H), "initial_h", &state));
    TRY(expect_shape(cx, op_input(op, IN_C), "initial_c", &state));
    return expect_shape(cx, op_input(op, IN_P), "P", SHAPE(r->directions, dim_mul(3, r->hidden)));
}

/* x[index], sharing its data. */
static Tensor *item_of(Ctx *cx, Tensor *x, int64_t index) {
    if (!x)
        return NULL;
    Shape shape = {x->shape.rank - 1};
    memcpy(shape.dims, x->shape.dims + 1, (size_t)shape.rank * sizeof *shape.dims);
    return tensor_window(cx, x, x->count / (size_t)x->shape.dims[0] * (size_t)index, &shape);
}

static Status read_weights(const Recurrence *r, int index, int direction, Quantised *weights) {
    Ctx *cx = r->op->cx;
    *weights = (Quantised){item_of(cx, r->op->in[index], direction)};
    if (op_input(r->op, IN_W_SCALE)) {
        int scale = index == IN_W ? IN_W_SCALE : IN_R_SCALE;
        NEED(cx, weights->scale = item_of(cx, r->op->in[scale], direction));
        NEED(cx, weights->zero = item_of(cx, r->op->in[scale + 1], direction));
    } else {
        weights->values = tensor_widen(cx, weights->values);
    }
    NEED(cx, weights->values);
    return OK;
}

/* Readies the cell, and gives the input's share of the gates for all steps at once. */
static Status cell_start(const Recurrence *r, int direction, Cell *cell, Tensor **inputs) {
    const Op *op = r->op;
    Ctx *cx = op->cx;
    int gates = r->kind->gates;
    Quantised w;
    *cell = (Cell){op, r->hidden, .activations = &r->activations[direction ? r->kind->activation_count : 0]};
    TRY(read_weights(r, IN_W, direction, &w));
    TRY(read_weights(r, IN_R, direction, &cell->r));
    Tensor *bias = op_input(op, IN_B) ? tensor_widen(cx, item_of(cx, op->in[IN_B], direction))
                                      : tensor_zeros(cx, r->y->dtype, SHAPE(2 * r->hidden * gates));
    NEED(cx, cell->r_bias = gates_of(cell, bias, gates, gates));
    if (op_input(op, IN_P))
        NEED(cx, cell->peepholes = tensor_widen(cx, item_of(cx, op->in[IN_P], direction)));
    if (op_attr(op, "clip")) {
        NEED(cx, cell->clip_low = tensor_scalar(cx, r->y->dtype, -op_float(op, "clip")));
        NEED(cx, cell->clip_high = tensor_scalar(cx, r->y->dtype, op_float(op, "clip")));
    }
    NEED(cx, *inputs = calc_add(cx, project(cx, r->x, &w), gates_of(cell, bias, 0, gates)));
    return OK;
}

static int64_t length_of(const Recurrence *r, int64_t item) {
    const Tensor *lengths = op_input(r->op, IN_LENGTHS);
    return lengths ? tensor_get_int(lengths, (size_t)item) : r->steps;
}

static char *row_of(const Recurrence *r, const Tensor *x, int64_t row) {
    return (char *)x->data + (size_t)(row * r->hidden) * dtype_size(x->dtype);
}

/* Every item takes the step, but those past their length keep their state. Run backwards, an item thus
 * starts at its own end. */
static Status take_step(const Recurrence *r, const Cell *cell, Tensor *inputs, int direction, int64_t time) {
    Ctx *cx = r->op->cx;
    CTX_SCOPE(cx);
    State state = {item_of(cx, r->states.h, direction), item_of(cx, r->states.c, direction)};
    State next = r->kind->step(cell, item_of(cx, inputs, time), state);
    NEED(cx, next.h);
    size_t bytes = (size_t)r->hidden * dtype_size(r->y->dtype);
    for (int64_t item = 0; item < r->batch; item++) {
        if (time >= length_of(r, item))
            continue;
        memcpy(row_of(r, r->y, (time * r->directions + direction) * r->batch + item), row_of(r, next.h, item),
               bytes);
        memcpy(row_of(r, r->states.h, direction * r->batch + item), row_of(r, next.h, item), bytes);
        if (next.c)
            memcpy(row_of(r, r->states.c, direction * r->batch + item), row_of(r, next.c, item), bytes);
    }
    return ctx_check_time(cx);
}

static Status run_direction(const Recurrence *r, int direction) {
    CTX_SCOPE(r->op->cx);
    Cell cell;
    Tensor *inputs;
    bool backwards = r->direction == REVERSE || direction == 1;
    TRY(cell_start(r, direction, &cell, &inputs));
    for (int64_t step = 0; step < r->steps; step++)
        TRY(take_step(r, &cell, inputs, direction, backwards ? r->steps - 1 - step : step));
    return OK;
}

/* A copy that may be written. An item of length 0 ends with a state of zeros, as in onnxruntime. */
static Tensor *initial_state(const Recurrence *r, int index) {
    Ctx *cx = r->op->cx;
    Tensor *state = tensor_zeros(cx, r->y->dtype, SHAPE(r->directions, r->batch, r->hidden));
    if (!state || !op_input(r->op, index))
        return state;
    Tensor *given = tensor_widen(cx, swap_batch(r->op, r->op->in[index]));
    for (int64_t row = 0; given && row < r->directions * r->batch; row++)
        if (length_of(r, row % r->batch))
            memcpy(row_of(r, state, row), row_of(r, given, row),
                   (size_t)r->hidden * dtype_size(state->dtype));
    return given ? state : NULL;
}

static Status run_recurrent(Op *op) {
    Ctx *cx = op->cx;
    Recurrence r = {op, op->def->data};
    TRY(recurrence_read(&r));
    bool batch_first = op_int(op, "layout");
    Shape all = *SHAPE(r.steps, r.directions, r.batch, r.hidden), state = state_shape(&r);
    TRY(op_declare(op, 0, r.x->dtype, batch_first ? SHAPE(r.batch, r.steps, r.directions, r.hidden) : &all));
    TRY(op_declare(op, 1, r.x->dtype, &state));
    TRY(op_declare(op, 2, r.x->dtype, &state));
    TRY(op_begin(op));

    NEED(cx, r.x = tensor_widen(cx, r.x));
    NEED(cx, r.y = tensor_zeros(cx, r.x->dtype, &all));
    NEED(cx, r.states.h = initial_state(&r, IN_H));
    NEED(cx, r.states.c = initial_state(&r, IN_C));
    for (int64_t item = 0; item < r.batch; item++)
        if (length_of(&r, item) < 0 || length_of(&r, item) > r.steps)
            return INVALID(cx, "sequence_lens has %" PRId64 ", but X has %" PRId64 " steps",
                           length_of(&r, item), r.steps);
    for (int direction = 0; r.y->count && direction < r.directions; direction++)
        TRY(run_direction(&r, direction));
    TRY(op_yield(op, 0, batch_first ? tensor_transpose(cx, r.y, (int[]){2, 0, 1, 3}) : r.y));
    TRY(op_yield(op, 1, swap_batch(op, r.states.h)));
    return op_yield(op, 2, swap_batch(op, r.states.c));
}

static const CellKind rnn = {1, 1, {"Tanh"}, rnn_step};
static const CellKind gru = {3, 2, {"Sigmoid", "Tanh"}, gru_step};
static const CellKind lstm = {4, 3, {"Sigmoid", "Tanh", "Tanh"}, lstm_step};

/* output_sequence, of the first opsets, only said whether Y was wanted. */
#define CELL_ATTRS                                                                                           \
    A_OPTIONAL("activation_alpha", ATTR_FLOATS), A_OPTIONAL("activation_beta", ATTR_FLOATS),                 \
        A_OPTIONAL("activations", ATTR_STRINGS), A_OPTIONAL("clip", ATTR_FLOAT),                             \
        A_STRING("direction", "forward"), A_IMPLIED("hidden_size", ATTR_INT), A_INT("layout", 0),            \
        A_IMPLIED("output_sequence", ATTR_INT)

static const OpDef rows[] = {
    {"RNN", 1, "TTTT?w?T?:T?T?", TYPES_FLOAT, run_recurrent, ATTRS(CELL_ATTRS), .data = &rnn},
    {"GRU", 1, "TTTT?w?T?:T?T?", TYPES_FLOAT, run_recurrent,
     ATTRS(CELL_ATTRS, A_INT("linear_before_reset", 0)), .data = &gru},
    {"LSTM", 1, "TTTT?w?T?T?T?:T?T?T?", TYPES_FLOAT, run_recurrent,
     ATTRS(CELL_ATTRS, A_INT("input_forget", 0)), .data = &lstm},
    {"DynamicQuantizeLSTM", 1, "rTTr?w?r?r?r?rTrT:r?r?r?", TYPES_BYTE, run_recurrent,
     ATTRS(CELL_ATTRS, A_INT("input_forget", 0)), OP_QUANTISED, DOMAIN_MICROSOFT, &lstm},
};

OP_FAMILY(nn_recurrent_ops, rows);
