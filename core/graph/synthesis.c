#include "graph/synthesis.h"

const OpDef *op_find(const char *domain, const char *op_type, int opset) {
    const OpDef *best = NULL;
    for (const OpFamily *const *family = op_families; *family; family++)
        for (const OpDef *def = (*family)->rows; def < (*family)->rows + (*family)->count; def++)
            if (*def->name == *op_type && strcmp(def->name, op_type) == 0 &&
                strcmp(op_domain(def), domain) == 0 && def->since <= opset &&
                (!best || def->since > best->since))
                best = def;
    return best;
}

/* A node of the step's own, with room for one more attribute. */
static Node *own_node(Ctx *cx, Step *step) {
    Node *node = ctx_copy(cx, step->node, 1, sizeof *node);
    Attr *attrs = CTX_NEW(cx, Attr, (size_t)step->node->attr_count + 1);
    if (!node || !attrs)
        return NULL;
    for (int k = 0; k < node->attr_count; k++)
        attrs[k] = node->attrs[k];
    node->attrs = attrs;
    step->node = node;
    return node;
}

Status step_recast(Ctx *cx, Step *step, const OpDef *def) {
    Node *node = own_node(cx, step);
    NEED(cx, node);
    int kept = 0;
    for (int k = 0; k < node->attr_count; k++) {
        const AttrSpec *spec = op_attr_spec(def, node->attrs[k].name);
        if (spec && spec->fallback.kind == node->attrs[k].kind)
            ((Attr *)node->attrs)[kept++] = node->attrs[k];
    }
    node->attr_count = kept;
    node->op_type = def->name;
    node->domain = op_domain(def);
    step->def = def;
    step->opset = MAX(step->opset, def->since);
    step->forwards = false;
    return OK;
}

Status step_set_attr(Ctx *cx, Step *step, Attr attr) {
    Node *node = own_node(cx, step);
    NEED(cx, node);
    Attr *attrs = (Attr *)node->attrs;
    int kept = 0;
    for (int k = 0; k < node->attr_count; k++)
        if (strcmp(attrs[k].name, attr.name) != 0)
            attrs[kept++] = attrs[k];
    if (attr.kind != ATTR_ABSENT)
        attrs[kept++] = attr;
    node->attr_count = kept;
    return OK;
}

/* Operators ask the node's names which of its inputs and outputs are omitted. */
static const char **names_for(Ctx *cx, const int *slots, int count, const char *const *old, int old_count) {
    const char **names = CTX_NEW(cx, const char *, (size_t)count + 1);
    for (int k = 0; names && k < count; k++)
        names[k] = slots[k] == -1 ? "" : k < old_count && *old[k] ? old[k] : "?";
    return names;
}

Status step_set_inputs(Ctx *cx, Step *step, const int *inputs, int count) {
    Node *node = own_node(cx, step);
    NEED(cx, node && (step->inputs = ctx_copy(cx, inputs, (size_t)count, sizeof(int))));
    NEED(cx, node->inputs = names_for(cx, inputs, count, node->inputs, node->input_count));
    node->input_count = step->input_count = count;
    return OK;
}

Status step_set_outputs(Ctx *cx, Step *step, const int *outputs, int count) {
    Node *node = own_node(cx, step);
    NEED(cx, node && (step->outputs = ctx_copy(cx, outputs, (size_t)count, sizeof(int))));
    NEED(cx, node->outputs = names_for(cx, outputs, count, node->outputs, node->output_count));
    node->output_count = step->output_count = count;
    return OK;
}

Attr attr_of_ints(Ctx *cx, const char *name, const int64_t *values, size_t count) {
    const int64_t *copy = ctx_copy(cx, values, count, sizeof *values);
    return (Attr){name, copy ? ATTR_INTS : ATTR_ABSENT, .count = count, .ints = copy};
}
