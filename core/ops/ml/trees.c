/* Ensembles of decision trees. The two ways of writing one down are read into the same Forest. */
#include <inttypes.h>
#include <math.h>

#include "ops/ml/ml.h"

/* The numbers are TreeEnsemble's. */
typedef enum Test { TEST_LEQ, TEST_LT, TEST_GTE, TEST_GT, TEST_EQ, TEST_NEQ, TEST_MEMBER, TEST_LEAF } Test;
typedef enum Aggregate { AGGREGATE_AVERAGE, AGGREGATE_SUM, AGGREGATE_MIN, AGGREGATE_MAX } Aggregate;

typedef struct TreeNode {
    double threshold;
    int64_t feature;
    int next[2]; /* where the test fails, and where it holds */
    int first;   /* a leaf's first vote, or -1; a membership test's first member */
    uint8_t test;
    bool missing_holds;
} TreeNode;

typedef struct Vote {
    double weight;
    size_t target;
    int next; /* of the same leaf, or -1 */
} Vote;

typedef struct Forest {
    TreeNode *nodes;
    Vote *votes;
    int *roots;
    const double *members; /* sets, each ended by NaN or by the end */
    size_t node_count, vote_count, tree_count, member_count;
    size_t targets;
    Aggregate aggregate;
} Forest;

static Status forest_allocate(Op *op, Forest *forest, size_t nodes, size_t votes, size_t trees) {
    if (nodes > INT32_MAX || votes > INT32_MAX)
        return FAIL(&op->cx->err, ERR_LIMIT, "the trees have too many nodes");
    forest->nodes = ctx_scratch(op->cx, forest->node_count = nodes, sizeof(TreeNode));
    forest->votes = ctx_scratch(op->cx, forest->vote_count = votes, sizeof(Vote));
    forest->roots = ctx_scratch(op->cx, trees, sizeof(int));
    NEED(op->cx, forest->nodes && forest->votes && forest->roots);
    return OK;
}

static Status read_ints(Op *op, const char *name, size_t count, const int64_t **values) {
    return ml_numbers(op, ml_list(op, name), name, DT_I64, count, values);
}

/* What both forms say in the same way of their first `count` nodes. */
static Status read_splits(Op *op, Forest *forest, size_t count) {
    const int64_t *features, *missing = NULL;
    const double *thresholds;
    TRY(read_ints(op, "nodes_featureids", count, &features));
    TRY(ml_numbers(op, ml_list(op, "nodes_splits", "nodes_values_as_tensor", "nodes_values"),
                   "the list of thresholds", DT_F64, count, &thresholds));
    if (ml_length(op, "nodes_missing_value_tracks_true"))
        TRY(read_ints(op, "nodes_missing_value_tracks_true", count, &missing));
    for (size_t k = 0; k < count; k++)
        forest->nodes[k] =
            (TreeNode){thresholds[k], features[k], .first = -1, .missing_holds = missing && missing[k]};
    return OK;
}

static Status forest_add_vote(Op *op, Forest *forest, size_t vote, int leaf, int64_t target, double weight) {
    if (target < 0 || (size_t)target >= forest->targets)
        return INVALID(op->cx, "a leaf votes for target %" PRId64 ", but there are %zu", target,
                       forest->targets);
    forest->votes[vote] = (Vote){weight, (size_t)target, forest->nodes[leaf].first};
    forest->nodes[leaf].first = (int)vote;
    return OK;
}

static Status test_by_name(Op *op, const char *name, uint8_t *test) {
    static const char *const names[] = {
        [TEST_LEQ] = "BRANCH_LEQ", [TEST_LT] = "BRANCH_LT", [TEST_GTE] = "BRANCH_GTE",
        [TEST_GT] = "BRANCH_GT",   [TEST_EQ] = "BRANCH_EQ", [TEST_NEQ] = "BRANCH_NEQ",
        [TEST_LEAF] = "LEAF"};
    for (*test = 0; *test < COUNT_OF(names); ++*test)
        if (names[*test] && strcmp(names[*test], name) == 0)
            return OK;
    return INVALID(op->cx, "nodes_modes cannot hold '%s'", name);
}

static uint64_t node_key(int64_t tree, int64_t node) {
    return hash_bytes((int64_t[]){tree, node}, 2 * sizeof(int64_t), 0);
}

static Status node_by_id(Op *op, const Table *places, int64_t tree, int64_t node, int *place) {
    *place = table_get(places, node_key(tree, node));
    return *place >= 0 ? OK : INVALID(op->cx, "tree %" PRId64 " has no node %" PRId64, tree, node);
}

/* The names of the lists that give the votes in the older form. */
typedef struct VoteLists {
    const char *trees, *nodes, *targets, *weights, *weights_tensor;
} VoteLists;

static Status read_votes_by_id(Op *op, const Table *places, Forest *forest) {
    const VoteLists *lists = op->def->data;
    const int64_t *trees, *ids, *targets;
    const double *weights;
    TRY(read_ints(op, lists->trees, forest->vote_count, &trees));
    TRY(read_ints(op, lists->nodes, forest->vote_count, &ids));
    TRY(read_ints(op, lists->targets, forest->vote_count, &targets));
    TRY(ml_numbers(op, ml_list(op, lists->weights_tensor, lists->weights), lists->weights, DT_F64,
                   forest->vote_count, &weights));
    for (size_t k = forest->vote_count; k-- > 0;) {
        int leaf;
        TRY(node_by_id(op, places, trees[k], ids[k], &leaf));
        TRY(forest_add_vote(op, forest, k, leaf, targets[k], weights[k]));
    }
    return OK;
}

/* The older form names each node by its tree and an id, and a tree's root comes first. */
static Status forest_read_by_id(Op *op, Forest *forest) {
    const VoteLists *lists = op->def->data;
    size_t count = ml_length(op, "nodes_modes");
    const int64_t *trees, *ids, *next[2];
    TRY(forest_allocate(op, forest, count, ml_length(op, lists->targets), count));
    TRY(read_splits(op, forest, count));
    TRY(read_ints(op, "nodes_treeids", count, &trees));
    TRY(read_ints(op, "nodes_nodeids", count, &ids));
    TRY(read_ints(op, "nodes_falsenodeids", count, &next[0]));
    TRY(read_ints(op, "nodes_truenodeids", count, &next[1]));

    LOCAL_TABLE(places);
    LOCAL_TABLE(rooted);
    const Attr *modes = op_attr(op, "nodes_modes");
    for (size_t k = 0; k < count; k++) {
        TRY(test_by_name(op, modes->strings[k].bytes, &forest->nodes[k].test));
        TRY(table_set(&places, node_key(trees[k], ids[k]), (int)k, &op->cx->err));
        TRY(table_set(&rooted, node_key(trees[k], 0), 0, &op->cx->err));
        if (rooted.count > forest->tree_count)
            forest->roots[forest->tree_count++] = (int)k;
    }
    for (size_t k = 0; k < count; k++)
        for (int side = 0; side < 2 && forest->nodes[k].test != TEST_LEAF; side++)
            TRY(node_by_id(op, &places, trees[k], next[side][k], &forest->nodes[k].next[side]));
    return read_votes_by_id(op, &places, forest);
}

static Status read_tests_by_place(Op *op, Forest *forest, size_t count) {
    const int64_t *tests;
    const Tensor *members = tensor_cast(op->cx, ml_list(op, "membership_values"), DT_F64);
    NEED(op->cx, members);
    TRY(read_ints(op, "nodes_modes", count, &tests));
    forest->members = members->data;
    forest->member_count = MIN(members->count, INT32_MAX);
    for (size_t k = 0, at = 0; k < count; k++) {
        if (tests[k] < 0 || tests[k] > TEST_MEMBER)
            return INVALID(op->cx, "nodes_modes cannot hold %" PRId64, tests[k]);
        forest->nodes[k].test = (uint8_t)tests[k];
        if (tests[k] != TEST_MEMBER)
            continue;
        if (at >= forest->member_count)
            return INVALID(op->cx, "membership_values has too few sets");
        forest->nodes[k].first = (int)at;
        while (at < forest->member_count && !isnan(forest->members[at++]))
            continue;
    }
    return OK;
}

static Status read_branches(Op *op, Forest *forest, size_t splits, int side) {
    const int64_t *next, *is_leaf;
    TRY(read_ints(op, side ? "nodes_truenodeids" : "nodes_falsenodeids", splits, &next));
    TRY(read_ints(op, side ? "nodes_trueleafs" : "nodes_falseleafs", splits, &is_leaf));
    for (size_t k = 0; k < splits; k++) {
        if ((uint64_t)next[k] >= (is_leaf[k] ? forest->vote_count : splits))
            return INVALID(op->cx, "node %zu leads to %" PRId64 ", which does not exist", k, next[k]);
        forest->nodes[k].next[side] = (int)next[k] + (is_leaf[k] ? (int)splits : 0);
    }
    return OK;
}

/* The newer form refers to splits and leaves by their places in two lists. Here the leaves come last. */
static Status forest_read_by_place(Op *op, Forest *forest) {
    size_t splits = ml_length(op, "nodes_featureids"), leaves = ml_length(op, "leaf_targetids");
    const Attr *roots = op_attr(op, "tree_roots"), *targets = op_attr(op, "leaf_targetids");
    const double *weights;
    TRY(forest_allocate(op, forest, splits + leaves, leaves, roots->count));
    TRY(read_splits(op, forest, splits));
    TRY(read_tests_by_place(op, forest, splits));
    TRY(read_branches(op, forest, splits, 0));
    TRY(read_branches(op, forest, splits, 1));
    TRY(ml_numbers(op, ml_list(op, "leaf_weights"), "leaf_weights", DT_F64, leaves, &weights));
    for (size_t k = 0; k < leaves; k++) {
        forest->nodes[splits + k] = (TreeNode){.first = -1, .test = TEST_LEAF};
        TRY(forest_add_vote(op, forest, k, (int)(splits + k), targets->ints[k], weights[k]));
    }
    for (size_t k = 0; k < roots->count; k++) {
        if ((uint64_t)roots->ints[k] >= splits)
            return INVALID(op->cx, "the root %" PRId64 " does not exist", roots->ints[k]);
        forest->roots[forest->tree_count++] = (int)roots->ints[k];
    }
    return OK;
}

static bool test_holds(const Forest *forest, const TreeNode *node, double value) {
    if (isnan(value))
        return node->missing_holds || node->test == TEST_NEQ;
    switch (node->test) {
    case TEST_LEQ:
        return value <= node->threshold;
    case TEST_LT:
        return value < node->threshold;
    case TEST_GTE:
        return value >= node->threshold;
    case TEST_GT:
        return value > node->threshold;
    case TEST_EQ:
        return value == node->threshold;
    case TEST_NEQ:
        return value != node->threshold;
    default:
        for (size_t k = (size_t)node->first; k < forest->member_count && !isnan(forest->members[k]); k++)
            if (forest->members[k] == value)
                return true;
        return false;
    }
}

/* NULL if the path goes round in a circle. */
static const TreeNode *tree_leaf(const Forest *forest, size_t tree, const double *sample) {
    const TreeNode *node = &forest->nodes[forest->roots[tree]];
    for (size_t steps = 0; steps < forest->node_count; steps++) {
        if (node->test == TEST_LEAF)
            return node;
        node = &forest->nodes[node->next[test_holds(forest, node, sample[node->feature])]];
    }
    return NULL;
}

/* Unless the input is float64, sums are rounded to float32 at each step, as other runtimes do: ten trees
 * that each give 0.1 or 0 can tie, and the tie decides a label. */
static Status forest_score(Op *op, const Forest *forest, const double *sample, double *scores) {
    bool extreme = forest->aggregate == AGGREGATE_MIN || forest->aggregate == AGGREGATE_MAX;
    bool wide = op->in[0]->dtype == DT_F64;
    for (size_t k = 0; k < forest->targets; k++)
        scores[k] = extreme ? NAN : 0;
    for (size_t tree = 0; tree < forest->tree_count; tree++) {
        const TreeNode *leaf = tree_leaf(forest, tree, sample);
        if (!leaf)
            return INVALID(op->cx, "tree %zu has a cycle", tree);
        for (int at = leaf->first; at >= 0; at = forest->votes[at].next) {
            double *score = &scores[forest->votes[at].target], weight = forest->votes[at].weight;
            if (extreme)
                *score = forest->aggregate == AGGREGATE_MIN ? fmin(*score, weight) : fmax(*score, weight);
            else
                *score = wide ? *score + weight : (float)(*score + weight);
        }
    }
    for (size_t k = 0; k < forest->targets; k++)
        if (extreme && isnan(scores[k]))
            scores[k] = 0;
        else if (forest->aggregate == AGGREGATE_AVERAGE)
            scores[k] /= (double)forest->tree_count;
    return OK;
}

/* Gives float64 [samples, targets]. */
static Status forest_run(Op *op, const Forest *forest, Tensor **scores) {
    Shape shape;
    TRY(ml_samples(op, &shape));
    int64_t features = shape.dims[1];
    for (const TreeNode *node = forest->nodes; node < forest->nodes + forest->node_count; node++)
        if (node->test != TEST_LEAF && (node->feature < 0 || node->feature >= features))
            return INVALID(op->cx, "a tree tests feature %" PRId64 ", but the input has %" PRId64,
                           node->feature, features);
    const Tensor *x = tensor_cast(op->cx, op->in[0], DT_F64);
    NEED(op->cx, x);
    NEED(op->cx, *scores = tensor_new(op->cx, DT_F64, SHAPE(shape.dims[0], (int64_t)forest->targets)));
    for (int64_t k = 0; k < shape.dims[0]; k++) {
        TRY(ctx_check_time(op->cx));
        TRY(forest_score(op, forest, (const double *)x->data + k * features,
                         (double *)(*scores)->data + (size_t)k * forest->targets));
    }
    return OK;
}

/* A list that is shorter than the row covers its first targets. */
static Status add_base_values(Op *op, Tensor *scores) {
    const Tensor *base = tensor_cast(op->cx, ml_list(op, "base_values_as_tensor", "base_values"), DT_F64);
    NEED(op->cx, base);
    size_t width = (size_t)scores->shape.dims[1];
    if (base->count > width)
        return INVALID(op->cx, "base_values has %zu values for %zu targets", base->count, width);
    for (size_t at = 0; at < scores->count; at += width)
        for (size_t k = 0; k < base->count; k++)
            ((double *)scores->data)[at + k] += ((const double *)base->data)[k];
    return OK;
}

static Status read_aggregate(Op *op, Aggregate *aggregate) {
    int choice;
    TRY(op_choice(op, "aggregate_function", (const char *[]){"AVERAGE", "SUM", "MIN", "MAX", NULL}, &choice));
    *aggregate = (Aggregate)choice;
    return OK;
}

static Status run_regressor(Op *op) {
    bool by_id = op->def->data;
    int64_t targets = op_int(op, "n_targets");
    if (targets < 1)
        return INVALID(op->cx, "n_targets must be positive");
    Forest forest = {.targets = (size_t)targets};
    Transform transform;
    Shape samples;
    Tensor *scores;
    TRY(read_aggregate(op, &forest.aggregate));
    TRY(ml_transform(op, &transform));
    TRY(ml_samples(op, &samples));
    TRY(op_begin_as(op, by_id ? DT_F32 : op->in[0]->dtype, SHAPE(samples.dims[0], targets)));
    TRY(by_id ? forest_read_by_id(op, &forest) : forest_read_by_place(op, &forest));
    TRY(forest_run(op, &forest, &scores));
    TRY(add_base_values(op, scores));
    scores_transform(scores, transform);
    return op_yield(op, 0, scores);
}

/* Converters write two classes as one score, the second class's, under either class's number. */
static bool votes_for_one_class(const Forest *forest) {
    for (size_t k = 1; k < forest->vote_count; k++)
        if (forest->votes[k].target != forest->votes[0].target)
            return false;
    return forest->targets == 2 && forest->vote_count;
}

/* Nothing but the signs of the weights says whether that score is a probability or a margin. */
static bool votes_are_probabilities(const Forest *forest, Transform transform) {
    for (size_t k = 0; k < forest->vote_count; k++)
        if (forest->votes[k].weight < 0)
            return false;
    return transform != TRANSFORM_LOGISTIC;
}

static Status run_classifier(Op *op) {
    Classes classes;
    Tensor *scores;
    TRY(classes_read(op, &classes));
    TRY(classes_begin(op, &classes, classes.labels->count));
    Forest forest = {.targets = classes.labels->count, .aggregate = AGGREGATE_SUM};
    TRY(forest_read_by_id(op, &forest));
    TRY(forest_run(op, &forest, &scores));
    TRY(add_base_values(op, scores));
    if (votes_for_one_class(&forest)) {
        scores = tensor_narrow(op->cx, scores, 1, (int64_t)forest.votes[0].target, 1);
        NEED(op->cx,
             scores = scores_for_both(op->cx, scores, votes_are_probabilities(&forest, classes.transform)));
    }
    classes_pick_highest(&classes, scores);
    return classes_yield(op, &classes, scores);
}

#define NODES_BY_ID                                                                                          \
    A_INTS("nodes_treeids"), A_INTS("nodes_nodeids"), A_INTS("nodes_featureids"), A_STRINGS("nodes_modes"),  \
        A_FLOATS("nodes_values"), A_TENSOR("nodes_values_as_tensor"), A_INTS("nodes_truenodeids"),           \
        A_INTS("nodes_falsenodeids"), A_FILLED("nodes_missing_value_tracks_true", 0),                        \
        A_FLOATS("nodes_hitrates"), A_TENSOR("nodes_hitrates_as_tensor"), A_FLOATS("base_values"),           \
        A_TENSOR("base_values_as_tensor"), A_STRING("post_transform", "NONE")
#define VOTES_BY_ID(prefix)                                                                                  \
    A_INTS(prefix "_treeids"), A_INTS(prefix "_nodeids"), A_INTS(prefix "_ids"),                             \
        A_FLOATS(prefix "_weights"), A_TENSOR(prefix "_weights_as_tensor")
#define VOTE_LISTS(prefix)                                                                                   \
    (&(const VoteLists){prefix "_treeids", prefix "_nodeids", prefix "_ids", prefix "_weights",              \
                        prefix "_weights_as_tensor"})

static const OpDef rows[] = {
    {"TreeEnsembleRegressor", 1, "T:r", ML_NUMBERS, run_regressor,
     ATTRS(NODES_BY_ID, VOTES_BY_ID("target"), A_INT("n_targets", 1), A_STRING("aggregate_function", "SUM")),
     .domain = DOMAIN_ML, .data = VOTE_LISTS("target")},
    {"TreeEnsembleClassifier", 1, "T:tr", ML_NUMBERS, run_classifier,
     ATTRS(NODES_BY_ID, VOTES_BY_ID("class"), A_INTS("classlabels_int64s"), A_STRINGS("classlabels_strings")),
     .domain = DOMAIN_ML, .data = VOTE_LISTS("class")},
    {"TreeEnsemble", 5, "T:T", TYPES_FLOAT, run_regressor,
     ATTRS(A_REQUIRED("tree_roots", ATTR_INTS), A_REQUIRED("nodes_featureids", ATTR_INTS),
           A_REQUIRED("nodes_modes", ATTR_TENSOR), A_REQUIRED("nodes_splits", ATTR_TENSOR),
           A_REQUIRED("nodes_truenodeids", ATTR_INTS), A_REQUIRED("nodes_trueleafs", ATTR_INTS),
           A_REQUIRED("nodes_falsenodeids", ATTR_INTS), A_REQUIRED("nodes_falseleafs", ATTR_INTS),
           A_FILLED("nodes_missing_value_tracks_true", 0), A_TENSOR("nodes_hitrates"),
           A_TENSOR("membership_values"), A_REQUIRED("leaf_targetids", ATTR_INTS),
           A_REQUIRED("leaf_weights", ATTR_TENSOR), A_INT("n_targets", 1),
           A_INT("aggregate_function", AGGREGATE_SUM), A_INT("post_transform", TRANSFORM_NONE)),
     .domain = DOMAIN_ML},
};

OP_FAMILY(ml_trees_ops, rows);
