#include "einsum/decompose.h"

#include "base/checked.h"
#include "einsum/order.h"

/* An input with its reshape, diagonal and sum; a pairing with two transposes, a product and a sum. */
enum { STAGES_PER_OPERAND = 8 };

/* Below this many rows, GEMM loses more than a transposed copy costs. */
#define NARROWEST_MATRIX 16.0

static const Labels *labels_of(const Decomposition *plan, int stage) {
    return &plan->stages[stage].labels;
}

static double size_of(const Decomposition *plan, const Labels *labels) {
    return einsum_size(plan->einsum, labels_set(labels));
}

static int add_stage(Decomposition *plan, Stage stage) {
    plan->stages[plan->count] = stage;
    plan->flops += stage.flops;
    return plan->count++;
}

/* Adds nothing if the source already has these labels. */
static int add_unary(Decomposition *plan, StageKind kind, int source, Labels labels) {
    const Labels *before = labels_of(plan, source);
    if (labels_equal(before, &labels))
        return source;
    return add_stage(
        plan, (Stage){kind, source, -1, labels, .flops = kind == STAGE_REDUCE ? size_of(plan, before) : 0});
}

static int add_reduce(Decomposition *plan, int source, LabelSet kept) {
    return add_unary(plan, STAGE_REDUCE, source, labels_within(labels_of(plan, source), kept));
}

/* Without its axes of size 1, an operand needs no broadcasting. */
static int add_squeeze(Decomposition *plan, int operand) {
    const Labels *labels = labels_of(plan, operand);
    Labels kept = {0};
    for (int axis = 0; axis < labels->count; axis++)
        if (plan->einsum->shapes[operand].dims[axis] != 1)
            kept.of[kept.count++] = labels->of[axis];
    return add_unary(plan, STAGE_RESHAPE, operand, kept);
}

static int add_multiply(Decomposition *plan, int left, int right, const Labels *wanted) {
    Labels a = *labels_of(plan, left), b = *labels_of(plan, right);
    Labels large = size_of(plan, &a) >= size_of(plan, &b) ? a : b, both = labels_join(a, b);
    Labels labels = wanted ? *wanted : labels_join(labels_within(&both, ~labels_set(&large)), large);
    left = add_unary(plan, STAGE_TRANSPOSE, left, labels_within(&labels, labels_set(&a)));
    right = add_unary(plan, STAGE_TRANSPOSE, right, labels_within(&labels, labels_set(&b)));
    return add_stage(plan, (Stage){STAGE_MULTIPLY, left, right, labels, .flops = size_of(plan, &labels)});
}

static bool holds_run(const Labels *labels, const Labels *run) {
    int start = run->count ? labels_find(labels, run->of[0]) : 0;
    for (int k = 0; k < run->count; k++)
        if (start < 0 || start + k >= labels->count || labels->of[start + k] != run->of[k])
            return false;
    return true;
}

static bool ends_with(const Labels *labels, const Labels *run) {
    return run->count && labels_find(run, labels->of[labels->count - 1]) >= 0;
}

/* Finds the largest run of an operand's `own` labels that can be a matrix's other side than `inner`,
 * and is a run of `result` too if that is given. The remaining ones are then looped over. */
static bool find_matrix(const Decomposition *plan, const Labels *operand, const Labels *inner, LabelSet own,
                        const Labels *result, Labels *outer) {
    *outer = (Labels){0};
    for (int start = 0; start < operand->count; start++) {
        Labels run = {0};
        for (int k = start; k < operand->count && own & label_bit(operand->of[k]); k++) {
            run.of[run.count++] = operand->of[k];
            if ((ends_with(operand, inner) || ends_with(operand, &run)) &&
                (!result || holds_run(result, &run)) && size_of(plan, &run) > size_of(plan, outer))
                *outer = run;
        }
    }
    return holds_run(operand, inner) && (ends_with(operand, inner) || ends_with(operand, outer)) &&
           size_of(plan, outer) >= MIN(einsum_size(plan->einsum, own), NARROWEST_MATRIX);
}

/* One side of a matmul. */
typedef struct Factor {
    int stage;
    LabelSet own; /* the labels that the other side lacks */
    Labels outer;
} Factor;

static bool factor_fits(const Decomposition *plan, Factor *factor, const Labels *inner,
                        const Labels *result) {
    return find_matrix(plan, labels_of(plan, factor->stage), inner, factor->own, result, &factor->outer);
}

/* Transposes the factor only if GEMM cannot read it where it is. */
static void factor_arrange(Decomposition *plan, Factor *factor, const Labels *inner, const Labels *wanted) {
    if (factor_fits(plan, factor, inner, NULL))
        return;
    Labels labels = *labels_of(plan, factor->stage);
    Labels batch = labels_within(&labels, ~(factor->own | labels_set(inner)));
    factor->outer = labels_within(wanted ? wanted : &labels, factor->own);
    /* The copy is faster if the last axis stays last. */
    Labels matrix =
        ends_with(&labels, inner) ? labels_join(factor->outer, *inner) : labels_join(*inner, factor->outer);
    factor->stage = add_unary(plan, STAGE_TRANSPOSE, factor->stage, labels_join(batch, matrix));
}

/* Whether GEMM can write straight into the wanted order. If so, `b` becomes the side that it ends with. */
static bool factors_reach(const Decomposition *plan, Factor *a, Factor *b, const Labels *inner,
                          const Labels *wanted) {
    Factor left = *a, right = *b;
    if (!factor_fits(plan, &left, inner, wanted) || !factor_fits(plan, &right, inner, wanted))
        return false;
    bool swapped = ends_with(wanted, &left.outer);
    if (!swapped && !ends_with(wanted, &right.outer))
        return false;
    *a = swapped ? right : left;
    *b = swapped ? left : right;
    return true;
}

static int add_matmul(Decomposition *plan, int left, int right, LabelSet summed, const Labels *wanted) {
    Labels x = *labels_of(plan, left), y = *labels_of(plan, right);
    Factor a = {left, labels_set(&x) & ~labels_set(&y)}, b = {right, labels_set(&y) & ~labels_set(&x)};
    Factor *large = size_of(plan, &x) >= size_of(plan, &y) ? &a : &b, *small = large == &a ? &b : &a;
    Labels inner = labels_within(labels_of(plan, large->stage), summed);
    if (!factor_fits(plan, large, &inner, NULL))
        inner = labels_within(labels_of(plan, small->stage), summed);
    factor_arrange(plan, &a, &inner, wanted);
    factor_arrange(plan, &b, &inner, wanted);

    Stage stage = {STAGE_MATMUL, .inner = inner};
    if (wanted && factors_reach(plan, &a, &b, &inner, wanted)) {
        stage.labels = *wanted;
    } else {
        if (!b.outer.count) { /* one row makes a faster product than one column */
            Factor vector = b;
            b = a;
            a = vector;
        }
        Labels matrix = labels_join(a.outer, b.outer);
        LabelSet looped = ~(summed | labels_set(&matrix));
        stage.labels = labels_join(labels_join(labels_within(&x, looped), labels_within(&y, looped)), matrix);
    }
    stage.left = a.stage;
    stage.right = b.stage;
    stage.rows = a.outer;
    stage.columns = b.outer;
    stage.flops = 2 * einsum_size(plan->einsum, labels_set(&x) | labels_set(&y));
    return add_stage(plan, stage);
}

/* `wanted` is the order of the final result, and NULL for an earlier one. */
static int add_pairing(Decomposition *plan, int left, int right, LabelSet kept, const Labels *wanted) {
    LabelSet a = labels_set(labels_of(plan, left)), b = labels_set(labels_of(plan, right));
    LabelSet summed = (a | b) & ~kept;
    if (!summed)
        return add_multiply(plan, left, right, wanted);
    if (a == b) /* dot products, which are too small for GEMM */
        return add_reduce(plan, add_multiply(plan, left, right, NULL), kept);
    return add_matmul(plan, left, right, summed, wanted);
}

/* Leaves each operand with distinct labels, all of which something else needs. */
static void prepare_operands(Decomposition *plan, LabelSet output, int *stages, LabelSet *sets) {
    const Einsum *einsum = plan->einsum;
    LabelSet seen = 0, needed = output;
    for (int k = 0; k < einsum->operand_count; k++)
        add_stage(plan, (Stage){STAGE_INPUT, -1, -1, einsum->operands[k]});
    for (int k = 0; k < einsum->operand_count; k++) {
        int stage = add_squeeze(plan, k);
        sets[k] = labels_set(labels_of(plan, stage));
        stages[k] = add_unary(plan, STAGE_DIAGONAL, stage, labels_within(labels_of(plan, stage), sets[k]));
        needed |= seen & sets[k];
        seen |= sets[k];
    }
    plan->direct_flops = einsum_size(einsum, seen) * (einsum->operand_count - !(seen & ~output));
    for (int k = 0; k < einsum->operand_count; k++) {
        stages[k] = add_reduce(plan, stages[k], needed);
        sets[k] &= needed;
    }
}

static double stage_elements(const Decomposition *plan, int stage) {
    return stage < plan->einsum->operand_count ? 0 : size_of(plan, labels_of(plan, stage));
}

static void measure_peak(Decomposition *plan) {
    double alive = 0;
    for (int k = 0; k < plan->count; k++) {
        alive += stage_elements(plan, k);
        plan->peak_elements = MAX(plan->peak_elements, alive);
        alive -= stage_elements(plan, plan->stages[k].left) + stage_elements(plan, plan->stages[k].right);
    }
}

Status einsum_decompose(Ctx *cx, const Einsum *einsum, Decomposition *plan) {
    int count = einsum->operand_count;
    *plan = (Decomposition){einsum};
    NEED(cx, plan->stages = ctx_scratch(cx, (size_t)count * STAGES_PER_OPERAND, sizeof(Stage)));
    Labels output = {0};
    for (int k = 0; k < einsum->output.count; k++)
        if (einsum->sizes[einsum->output.of[k]] != 1)
            output.of[output.count++] = einsum->output.of[k];

    int stages[2 * MOST_OPERANDS] = {0};
    LabelSet sets[MOST_OPERANDS];
    Pairing pairings[MOST_OPERANDS];
    prepare_operands(plan, labels_set(&output), stages, sets);
    order_choose(einsum, sets, count, labels_set(&output), pairings);
    for (int k = 0; k + 1 < count; k++) {
        const Pairing *pairing = &pairings[k];
        if (__builtin_popcountll(pairing->kept) > MAX_RANK)
            return UNSUPPORTED(cx, "the equation needs an intermediate result of more than %d axes",
                               MAX_RANK);
        stages[count + k] = add_pairing(plan, stages[pairing->left], stages[pairing->right], pairing->kept,
                                        k + 2 == count ? &output : NULL);
    }
    add_unary(plan, STAGE_RESHAPE, add_unary(plan, STAGE_TRANSPOSE, plan->count - 1, output), einsum->output);
    measure_peak(plan);
    return OK;
}
