/* A plan as a graph of vertices with hashes. */
#include "structure/structure.h"

#include "eval/control.h"

static uint64_t strs_hash(const Str *strs, size_t count, uint64_t hash) {
    for (size_t k = 0; k < count; k++)
        hash = hash_bytes(strs[k].bytes, strs[k].length, hash);
    return hash;
}

static uint64_t tensor_hash(const Tensor *x) {
    uint64_t hash = hash_bytes(x->shape.dims, (size_t)x->shape.rank * sizeof(int64_t), x->dtype);
    if (!x->count)
        return hash;
    return x->dtype == DT_STRING ? strs_hash(x->data, x->count, hash)
                                 : hash_bytes(x->data, tensor_bytes(x), hash);
}

static uint64_t attr_hash(const Attr *attr) {
    uint64_t hash = hash_text(attr->name, attr->kind);
    switch (attr->kind) {
    case ATTR_FLOAT:
        return hash_bytes(&attr->f, sizeof attr->f, hash);
    case ATTR_INT:
        return hash_mix(hash, (uint64_t)attr->i);
    case ATTR_STRING:
        return strs_hash(&attr->s, 1, hash);
    case ATTR_TENSOR:
        return hash_mix(hash, tensor_hash(attr->tensor));
    case ATTR_FLOATS:
        return hash_bytes(attr->floats, attr->count * sizeof(float), hash);
    case ATTR_INTS:
        return hash_bytes(attr->ints, attr->count * sizeof(int64_t), hash);
    case ATTR_STRINGS:
        return strs_hash(attr->strings, attr->count, hash);
    case ATTR_TYPE:
        return hash_mix(hash_mix(hash, attr->type->kind), attr->type->dtype);
    default:
        return hash;
    }
}

/* Sums, here and below, make a hash independent of order. */
static uint64_t attrs_hash(const Step *step) {
    uint64_t sum = 0;
    for (int k = 0; k < step->node->attr_count; k++) {
        const Attr *attr = op_effective_attr(step->def, step->node, step->node->attrs[k].name);
        const AttrSpec *spec = attr ? op_attr_spec(step->def, attr->name) : NULL;
        if (attr && !(spec && spec->rule == SPEC_DEFAULT && attr_equal(attr, &spec->fallback)))
            sum += attr_hash(attr);
    }
    return sum;
}

uint64_t source_hash(const Structure *structure, Source source) {
    if (source.vertex < 0)
        return 0;
    return hash_mix(structure->vertices[source.vertex].traits[TRAIT_UPSTREAM], (uint64_t)source.output);
}

const Value *vertex_constant(const Structure *structure, const Vertex *vertex) {
    if (!vertex->step)
        return structure->plan->slots[vertex->slot].constant;
    const Node *node = vertex->step->node;
    const Attr *value =
        !*node->domain && strcmp(node->op_type, "Constant") == 0 ? node_attr(node, "value") : NULL;
    return value && value->kind == ATTR_TENSOR ? value->tensor : NULL;
}

bool constants_agree(const Value *a, const Value *b) {
    if (value_is_abstract(a) || value_is_abstract(b))
        return a->dtype == b->dtype && shape_equal(&a->shape, &b->shape);
    return value_identical(a, b);
}

/* What a subgraph computes from the outer values that the vertex gives it. */
static Status body_hash(Ctx *cx, const Structure *outer, const Vertex *vertex, int index, uint64_t *hash) {
    CTX_SCOPE(cx);
    const Step *step = vertex->step;
    const Plan *body = step->bodies[index];
    uint64_t *ids = ctx_scratch(cx, (size_t)body->input_count, sizeof *ids);
    NEED(cx, ids);
    for (int k = 0; k < body->input_count; k++) {
        int input = step->input_count - body->input_count + k;
        ids[k] = input >= step->node->input_count ? source_hash(outer, vertex->inputs[input]) : (uint64_t)k;
    }
    Structure inner;
    TRY(structure_build(cx, body, ids, NULL, &inner));
    *hash = hash_text(step_body_name(step, index), 0);
    for (int k = 0; k < body->output_count; k++)
        *hash = hash_mix(*hash, source_hash(&inner, inner.sources[body->outputs[k].slot]));
    return OK;
}

static uint64_t input_position(const Step *step, int input) {
    bool unordered = (step_flags(step) & OP_COMMUTES) || input >= step->node->input_count;
    return unordered ? 0 : (uint64_t)input + 1;
}

static Status vertex_hash(Ctx *cx, const Structure *structure, Vertex *vertex) {
    const Step *step = vertex->step;
    uint64_t *traits = vertex->traits, inputs = 0, weights = 0;
    traits[TRAIT_KIND] = hash_text(step->node->op_type, hash_text(step->node->domain, 0));
    traits[TRAIT_OWN] = hash_mix(hash_mix(traits[TRAIT_KIND], attrs_hash(step)),
                                 (uint64_t)(step->def ? step->def->since : step->opset));
    for (int k = 0; k < vertex->input_count; k++) {
        Source source = vertex->inputs[k];
        uint64_t hash = hash_mix(source_hash(structure, source), input_position(step, k));
        inputs += hash;
        if (source.vertex >= 0 && vertex_constant(structure, &structure->vertices[source.vertex]))
            weights += hash;
    }
    for (int k = 0; k < step->body_count; k++) {
        uint64_t hash;
        TRY(body_hash(cx, structure, vertex, k, &hash));
        inputs += hash;
    }
    traits[TRAIT_UPSTREAM] = hash_mix(traits[TRAIT_OWN], inputs);
    traits[TRAIT_WEIGHTS] = weights ? hash_mix(traits[TRAIT_KIND], weights) : 0;
    if (step->output_count)
        traits[TRAIT_NAME] = hash_text(step->node->outputs[0], hash_text(step->path, traits[TRAIT_KIND]));
    return OK;
}

static void source_add(Structure *structure, int slot, uint64_t kind, uint64_t own) {
    structure->sources[slot] = (Source){structure->count};
    Vertex *vertex = &structure->vertices[structure->count++];
    *vertex = (Vertex){.slot = slot, .partner = -1};
    vertex->traits[TRAIT_KIND] = kind;
    vertex->traits[TRAIT_OWN] = vertex->traits[TRAIT_UPSTREAM] = hash_mix(kind, own);
    vertex->traits[TRAIT_NAME] = hash_text(structure->plan->slots[slot].name, kind);
}

/* `inputs` is room for the step's sources. */
static Status step_add(Ctx *cx, Structure *structure, int index, Source *inputs) {
    const Step *step = &structure->plan->steps[index];
    for (int k = 0; k < step->input_count; k++)
        inputs[k] = step->inputs[k] >= 0 ? structure->sources[step->inputs[k]] : (Source){-1};
    for (int k = 0; k < step->output_count; k++)
        if (step->outputs[k] >= 0)
            structure->sources[step->outputs[k]] = step->forwards ? inputs[k] : (Source){structure->count, k};
    structure->step_vertices[index] = step->forwards ? -1 : structure->count;
    if (step->forwards)
        return OK;
    Vertex *vertex = &structure->vertices[structure->count++];
    *vertex = (Vertex){step, -1, inputs, step->node->input_count, .partner = -1};
    while (vertex->input_count && inputs[vertex->input_count - 1].vertex < 0)
        vertex->input_count--;
    return vertex_hash(cx, structure, vertex);
}

static void use_add(Structure *structure, Source source, uint64_t user, bool reaches_output) {
    if (source.vertex < 0)
        return;
    structure->vertices[source.vertex].traits[TRAIT_USES] += hash_mix(user, (uint64_t)source.output);
    structure->vertices[source.vertex].reaches_output |= reaches_output;
}

static void uses_hash(Structure *structure, const uint64_t *output_ids) {
    const Plan *plan = structure->plan;
    for (int k = 0; k < plan->output_count; k++)
        use_add(structure, structure->sources[plan->outputs[k].slot], output_ids[k], true);
    for (int index = structure->count - 1; index >= 0; index--) {
        Vertex *vertex = &structure->vertices[index];
        uint64_t uses = vertex->traits[TRAIT_USES] =
            hash_mix(vertex->traits[TRAIT_KIND], vertex->traits[TRAIT_USES]);
        for (int k = 0; vertex->step && k < vertex->step->input_count; k++)
            use_add(structure, vertex->inputs[k], hash_mix(uses, input_position(vertex->step, k)),
                    vertex->reaches_output);
    }
}

Status structure_build(Ctx *cx, const Plan *plan, const uint64_t *input_ids, const uint64_t *output_ids,
                       Structure *structure) {
    size_t reads = 0, most = (size_t)plan->step_count + (size_t)plan->input_count;
    for (int k = 0; k < plan->step_count; k++)
        reads += (size_t)plan->steps[k].input_count;
    for (int k = 0; k < plan->slot_count; k++)
        most += plan->slots[k].constant != NULL;
    *structure = (Structure){plan};
    NEED(cx, structure->vertices = ctx_scratch(cx, most, sizeof(Vertex)));
    NEED(cx, structure->sources = ctx_scratch(cx, (size_t)plan->slot_count + reads, sizeof(Source)));
    NEED(cx, structure->step_vertices = ctx_scratch(cx, (size_t)plan->step_count, sizeof(int)));
    for (int k = 0; k < plan->slot_count; k++)
        if (plan->slots[k].constant)
            source_add(structure, k, hash_text("initializer", 1), tensor_hash(plan->slots[k].constant));
    for (int k = 0; k < plan->input_count; k++)
        source_add(structure, plan->inputs[k], hash_text("input", 1), input_ids[k]);
    Source *room = structure->sources + plan->slot_count;
    for (int k = 0; k < plan->step_count; room += plan->steps[k++].input_count)
        TRY(step_add(cx, structure, k, room));
    if (output_ids)
        uses_hash(structure, output_ids);
    return ctx_check_time(cx);
}
