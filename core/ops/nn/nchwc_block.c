/* Finds the block that a model in the blocked layout was saved with. The sizes of its convolutions may allow
 * only one. If not, trained weights show it, since the elements of one filter share a scale. */
#include <math.h>

#include "ops/nchwc.h"

enum { NARROW = 8, WIDE = 16 };

int nchwc_native_block(void) {
#if defined(__x86_64__)
    return __builtin_cpu_supports("avx512f") ? WIDE : NARROW;
#else
    return WIDE;
#endif
}

typedef struct Evidence {
    int convolutions;
    int votes[2];  /* for NARROW and WIDE */
    bool needs[2]; /* the other does not fit the sizes */
} Evidence;

/* Twice the log-likelihood that the weights are normal, with a variance for each filter, if they lie in such
 * blocks. It reads the first filters alone, and terms that do not depend on the block are left out. */
static double likelihood(const Tensor *w, size_t filters, size_t block) {
    size_t length = w->count / (size_t)w->shape.dims[0];
    double sum = 0;
    for (size_t first = 0; first < filters; first += block) {
        double squares[WIDE] = {0};
        for (size_t k = 0; k < block * length; k++) {
            float value;
            memcpy(&value, tensor_at(w, first * length + k), sizeof value);
            squares[k % block] += (double)value * value;
        }
        for (size_t k = 0; k < block; k++)
            sum -= (double)length * log(squares[k] + 1e-30);
    }
    return sum;
}

static void weigh_convolution(const Node *conv, const Tensor *w, bool reordered_input, Evidence *evidence) {
    /* On weights that are all alike, the two likelihoods differ by about 10 at most. */
    enum { MOST_FILTERS = 32, DECISIVE = 60 };
    const Attr *attr = node_attr(conv, "group");
    int64_t filters = w->shape.dims[0], channels = w->shape.dims[1];
    bool grouped = attr && attr->kind == ATTR_INT && attr->i > 1;
    evidence->convolutions++;
    if (channels >= NARROW && channels < WIDE)
        evidence->needs[!grouped && !reordered_input] = true;
    if (filters % WIDE || (channels > WIDE && channels % WIDE)) {
        evidence->needs[0] = true;
    } else if (w->count) {
        size_t read = (size_t)MIN(filters, MOST_FILTERS);
        double lead = likelihood(w, read, WIDE) - likelihood(w, read, NARROW);
        evidence->votes[lead > 0] += fabs(lead) > DECISIVE;
    }
}

static bool is_blocked(const Node *node, const char *type) {
    return strcmp(node->domain, DOMAIN_NCHWC) == 0 && strcmp(node->op_type, type) == 0;
}

static Status weigh_graph(const Graph *graph, Evidence *evidence, Error *err) {
    LOCAL_TABLE(weights);
    LOCAL_TABLE(reordered);
    for (int k = 0; k < graph->initializer_count; k++)
        TRY(table_set_name(&weights, graph->initializers[k].name, k, err));
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (is_blocked(node, "ReorderInput") && node->output_count)
            TRY(table_set_name(&reordered, node->outputs[0], 0, err));
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        int at = is_blocked(node, "Conv") && node->input_count > 1 ? table_get_name(&weights, node->inputs[1])
                                                                   : -1;
        const Tensor *w = at >= 0 ? graph->initializers[at].tensor : NULL;
        if (w && w->dtype == DT_F32 && w->shape.rank == 4)
            weigh_convolution(node, w, table_get_name(&reordered, node->inputs[0]) >= 0, evidence);
        for (int k = 0; k < node->attr_count; k++)
            if (node->attrs[k].kind == ATTR_GRAPH && !node->attrs[k].reference)
                TRY(weigh_graph(node->attrs[k].graph, evidence, err));
    }
    return OK;
}

Status nchwc_block_of_model(const Model *model, int *block, Error *err) {
    Evidence e = {0};
    TRY(weigh_graph(&model->graph, &e, err));
    *block = e.needs[0]                        ? NARROW
             : e.needs[1]                      ? WIDE
             : 2 * e.votes[0] > e.convolutions ? NARROW
             : 2 * e.votes[1] > e.convolutions ? WIDE
                                               : nchwc_native_block();
    return OK;
}
