/* Finds the vertices that have the same place in two plans: the surest evidence first, and after each
 * kind, whatever follows from the pairs so far. */
#include "eval/control.h"
#include "structure/structure.h"

enum { MOST_SWEEPS = 16 };

/* A key of 0 keeps a vertex out of a round. */
typedef uint64_t (*KeyFunction)(const Matching *matching, const Structure *side, const Vertex *vertex,
                                Trait trait);

static uint64_t key_trait(const Matching *matching, const Structure *side, const Vertex *vertex,
                          Trait trait) {
    (void)matching, (void)side;
    return vertex->traits[trait];
}

static uint64_t key_trait_and_uses(const Matching *matching, const Structure *side, const Vertex *vertex,
                                   Trait trait) {
    (void)matching, (void)side;
    return hash_mix(vertex->traits[trait], vertex->traits[TRAIT_USES]);
}

/* The computed values that the vertex reads, by the baseline's numbers. TRAIT_COUNT allows any operator. */
static uint64_t key_inputs(const Matching *matching, const Structure *side, const Vertex *vertex,
                           Trait trait) {
    uint64_t sum = 0;
    for (int k = 0; k < vertex->input_count; k++) {
        Source source = vertex->inputs[k];
        const Vertex *producer = source.vertex >= 0 ? &side->vertices[source.vertex] : NULL;
        if (!producer || vertex_constant(side, producer))
            continue;
        if (producer->partner < 0)
            return 0;
        int number = side == &matching->baseline ? source.vertex : producer->partner;
        sum += hash_mix((uint64_t)number + 1, (uint64_t)source.output);
    }
    return sum && trait != TRAIT_COUNT ? hash_mix(sum, vertex->traits[trait]) : sum;
}

static void pair_up(const Matching *matching, int baseline, int candidate) {
    matching->baseline.vertices[baseline].partner = candidate;
    matching->candidate.vertices[candidate].partner = baseline;
}

static bool vertex_is_free(const Structure *side, int index) {
    const Vertex *vertex = &side->vertices[index];
    return vertex->partner < 0 && (vertex->step || side->plan->slots[vertex->slot].constant);
}

/* Lists the free vertices by key: `first` has the earliest plus 1, and `next` the one after each, or -1. */
static Status keys_index(const Matching *matching, const Structure *side, KeyFunction key_of, Trait trait,
                         Table *first, int *next) {
    for (int k = side->count - 1; k >= 0; k--) {
        uint64_t key = vertex_is_free(side, k) ? key_of(matching, side, &side->vertices[k], trait) : 0;
        int later = key ? table_get(first, key) : -1;
        next[k] = later > 0 ? later - 1 : -1;
        if (key)
            TRY(table_set(first, key, k + 1, &matching->cx->err));
    }
    return OK;
}

typedef enum Ties { TIES_LEFT, TIES_IN_ORDER } Ties;

/* Pairs free vertices that have equal keys. */
static Status pair_by_key(const Matching *matching, KeyFunction key_of, Trait trait, Ties ties,
                          size_t *made) {
    Ctx *cx = matching->cx;
    CTX_SCOPE(cx);
    const Structure *baseline = &matching->baseline, *candidate = &matching->candidate;
    LOCAL_TABLE(theirs);
    LOCAL_TABLE(ours);
    int *their_next = ctx_scratch(cx, (size_t)baseline->count + (size_t)candidate->count, sizeof(int));
    NEED(cx, their_next);
    int *our_next = their_next + baseline->count;
    TRY(keys_index(matching, baseline, key_of, trait, &theirs, their_next));
    TRY(keys_index(matching, candidate, key_of, trait, &ours, our_next));
    for (int k = 0; k < candidate->count; k++) {
        uint64_t key =
            vertex_is_free(candidate, k) ? key_of(matching, candidate, &candidate->vertices[k], trait) : 0;
        int match = key ? table_get(&theirs, key) - 1 : -1;
        bool tied =
            match >= 0 && (their_next[match] >= 0 || our_next[k] >= 0 || table_get(&ours, key) != k + 1);
        if (match < 0 || (tied && ties == TIES_LEFT))
            continue;
        pair_up(matching, match, k);
        TRY(table_set(&theirs, key, their_next[match] + 1, &cx->err));
        (*made)++;
    }
    return OK;
}

static void pair_sources(const Matching *matching, Source a, Source b, bool any_operator, size_t *made) {
    if (a.vertex < 0 || b.vertex < 0 || !vertex_is_free(&matching->baseline, a.vertex) ||
        !vertex_is_free(&matching->candidate, b.vertex))
        return;
    const Vertex *theirs = &matching->baseline.vertices[a.vertex],
                 *ours = &matching->candidate.vertices[b.vertex];
    bool computed = theirs->input_count && ours->input_count;
    if (theirs->traits[TRAIT_KIND] == ours->traits[TRAIT_KIND] || (any_operator && computed)) {
        pair_up(matching, a.vertex, b.vertex);
        (*made)++;
    }
}

/* Pairs what paired outputs and vertices read. */
static void pair_backwards(const Matching *matching, bool any_operator, size_t *made) {
    const Structure *baseline = &matching->baseline, *candidate = &matching->candidate;
    for (int k = 0; k < baseline->plan->output_count; k++)
        if (matching->output_pairs[k] >= 0)
            pair_sources(matching, baseline->sources[baseline->plan->outputs[k].slot],
                         candidate->sources[candidate->plan->outputs[matching->output_pairs[k]].slot],
                         any_operator, made);
    for (int index = candidate->count - 1; index >= 0; index--) {
        const Vertex *ours = &candidate->vertices[index];
        const Vertex *theirs = ours->partner >= 0 ? &baseline->vertices[ours->partner] : NULL;
        if (!theirs || !ours->step)
            continue;
        for (int k = 0; k < MIN(ours->input_count, theirs->input_count); k++)
            pair_sources(matching, theirs->inputs[k], ours->inputs[k], any_operator, made);
        for (int k = 0; k < MIN(step_outer_count(ours->step), step_outer_count(theirs->step)); k++)
            pair_sources(matching, theirs->inputs[theirs->step->node->input_count + k],
                         ours->inputs[ours->step->node->input_count + k], any_operator, made);
    }
}

static Status pairs_spread(const Matching *matching) {
    size_t made = 1;
    for (int sweep = 0; made && sweep < MOST_SWEEPS; sweep++) {
        made = 0;
        TRY(pair_by_key(matching, key_inputs, TRAIT_OWN, TIES_LEFT, &made));
        TRY(pair_by_key(matching, key_inputs, TRAIT_KIND, TIES_LEFT, &made));
        pair_backwards(matching, false, &made);
    }
    return ctx_check_time(matching->cx);
}

static Status vertices_pair(const Matching *matching) {
    size_t made = 0;
    /* If only names and order differ, this first round pairs everything. */
    TRY(pair_by_key(matching, key_trait_and_uses, TRAIT_UPSTREAM, TIES_IN_ORDER, &made));
    TRY(pair_by_key(matching, key_trait, TRAIT_UPSTREAM, TIES_LEFT, &made));
    TRY(pair_by_key(matching, key_trait, TRAIT_WEIGHTS, TIES_LEFT, &made));
    TRY(pair_by_key(matching, key_trait, TRAIT_USES, TIES_LEFT, &made));
    TRY(pairs_spread(matching));
    TRY(pair_by_key(matching, key_trait, TRAIT_NAME, TIES_LEFT, &made));
    TRY(pair_by_key(matching, key_trait, TRAIT_UPSTREAM, TIES_IN_ORDER, &made));
    for (int sweep = 0; sweep == 0 || (made && sweep < MOST_SWEEPS); sweep++) {
        made = 0;
        TRY(pairs_spread(matching));
        TRY(pair_by_key(matching, key_inputs, TRAIT_KIND, TIES_IN_ORDER, &made));
        if (!made) /* what is left in the same place is another operator */
            TRY(pair_by_key(matching, key_inputs, TRAIT_COUNT, TIES_LEFT, &made));
    }
    pair_backwards(matching, true, &made);
    return OK;
}

/* Numbers two lists so that paired items are equal. `pairs` has the other's index for each of `own`. */
static Status ids_make(Ctx *cx, const int *pairs, int own_count, int other_count, uint64_t **own,
                       uint64_t **other) {
    NEED(cx, *own = ctx_scratch(cx, (size_t)own_count + (size_t)other_count, sizeof(uint64_t)));
    *other = *own + own_count;
    for (int k = 0; k < other_count; k++)
        (*other)[k] = (uint64_t)k + 1;
    for (int k = 0; k < own_count; k++)
        (*own)[k] = (uint64_t)(pairs[k] >= 0 ? pairs[k] : other_count + k) + 1;
    return OK;
}

Status matching_build(Ctx *cx, const Plan *baseline, const Plan *candidate, const int *input_pairs,
                      const int *output_pairs, Matching *matching) {
    uint64_t *their_inputs, *our_inputs, *their_outputs, *our_outputs;
    *matching = (Matching){cx, .output_pairs = output_pairs};
    TRY(ids_make(cx, input_pairs, candidate->input_count, baseline->input_count, &our_inputs, &their_inputs));
    TRY(ids_make(cx, output_pairs, baseline->output_count, candidate->output_count, &their_outputs,
                 &our_outputs));
    TRY(structure_build(cx, baseline, their_inputs, their_outputs, &matching->baseline));
    TRY(structure_build(cx, candidate, our_inputs, our_outputs, &matching->candidate));
    for (int k = 0; k < candidate->input_count; k++)
        if (input_pairs[k] >= 0)
            pair_up(matching, matching->baseline.sources[baseline->inputs[input_pairs[k]]].vertex,
                    matching->candidate.sources[candidate->inputs[k]].vertex);
    return vertices_pair(matching);
}

bool sources_correspond(const Matching *matching, Source baseline, Source candidate) {
    if (baseline.vertex < 0 || candidate.vertex < 0)
        return baseline.vertex == candidate.vertex;
    return (matching->candidate.vertices[candidate.vertex].partner == baseline.vertex &&
            baseline.output == candidate.output) ||
           source_hash(&matching->baseline, baseline) == source_hash(&matching->candidate, candidate);
}

/* An outer value as a subgraph sees it. */
typedef struct Outer {
    int input; /* among the subgraph's */
    Source source;
    bool read;
} Outer;

static Outer outer_at(const Vertex *vertex, const Plan *body, int index) {
    int input = body->input_count - step_outer_count(vertex->step) + index;
    const Slot *slot = &body->slots[body->inputs[input]];
    return (Outer){input, vertex->inputs[vertex->step->node->input_count + index],
                   slot->reader_count || slot->is_output};
}

static bool source_is_free(const Structure *side, Source source) {
    return source.vertex >= 0 && side->vertices[source.vertex].partner < 0;
}

/* Outer values pair as they do outside. Those with no partner there get the benefit of the doubt,
 * since what makes them differ is not in the subgraph. */
static void outers_pair(const Matching *outer, const Vertex *ours, const Plan *their_body,
                        const Plan *our_body, bool *taken, int *pairs) {
    const Vertex *theirs = &outer->baseline.vertices[ours->partner];
    for (int doubtful = 0; doubtful < 2; doubtful++)
        for (int k = 0; k < step_outer_count(ours->step); k++) {
            Outer b = outer_at(ours, our_body, k);
            for (int j = 0; b.read && pairs[b.input] < 0 && j < step_outer_count(theirs->step); j++) {
                Outer a = outer_at(theirs, their_body, j);
                bool fits = doubtful ? source_is_free(&outer->baseline, a.source) &&
                                           source_is_free(&outer->candidate, b.source)
                                     : sources_correspond(outer, a.source, b.source);
                if (fits && a.read && !taken[j])
                    pairs[b.input] = a.input, taken[j] = true;
            }
        }
}

int *pairs_by_position(Ctx *cx, int count, int shared) {
    int *pairs = ctx_scratch(cx, (size_t)count, sizeof(int));
    for (int k = 0; pairs && k < count; k++)
        pairs[k] = k < shared ? k : -1;
    return pairs;
}

Status matching_enter(const Matching *outer, const Vertex *candidate, const char *attribute, Matching *inner,
                      bool *found) {
    Ctx *cx = outer->cx;
    const Step *theirs = outer->baseline.vertices[candidate->partner].step, *ours = candidate->step;
    const Plan *a = step_body(theirs, attribute), *b = step_body(ours, attribute);
    *found = a && b;
    if (!*found)
        return OK;
    int shared = MIN(a->input_count - step_outer_count(theirs), b->input_count - step_outer_count(ours));
    int *input_pairs = pairs_by_position(cx, b->input_count, shared);
    int *output_pairs = pairs_by_position(cx, a->output_count, b->output_count);
    bool *taken = ctx_scratch(cx, (size_t)theirs->input_count, sizeof(bool));
    NEED(cx, input_pairs && output_pairs && taken);
    memset(taken, 0, (size_t)theirs->input_count * sizeof(bool));
    outers_pair(outer, candidate, a, b, taken, input_pairs);
    return matching_build(cx, a, b, input_pairs, output_pairs, inner);
}
