/* Two plans compared as graphs, without running them. Names and the order of nodes do not count, nor
 * does whether a function is called or written out. Everything here lasts until the scope ends. */
#pragma once

#include "eval/plan.h"
#include "structure/cause.h"

/* Where a value comes from. */
typedef struct Source {
    int vertex; /* -1 for an omitted input */
    int output;
} Source;

/* Hashes by which a vertex may be recognised in the other plan. */
typedef enum Trait {
    TRAIT_KIND,     /* its operator, or that it is an initializer or an input */
    TRAIT_OWN,      /* that, with its attributes or its contents */
    TRAIT_UPSTREAM, /* all that it computes from: equal here means equal results */
    TRAIT_USES,     /* the operators that lead from it to the outputs */
    TRAIT_WEIGHTS,  /* its operator and the constants that it reads; 0 if it reads none */
    TRAIT_NAME,     /* its operator and its first result's name */
    TRAIT_COUNT
} Trait;

/* An initializer, an input, or a step that does more than forward. */
typedef struct Vertex {
    const Step *step; /* NULL for the first two, which have a slot */
    int slot;
    const Source *inputs; /* one for each of the step's */
    int input_count;      /* the node's own, less those omitted at the end */
    uint64_t traits[TRAIT_COUNT];
    int partner; /* in the other plan; -1 for none */
    bool reaches_output;
} Vertex;

typedef struct Structure {
    const Plan *plan;
    Vertex *vertices; /* in topological order */
    int count;
    Source *sources;    /* by slot */
    int *step_vertices; /* by step; -1 for one that forwards */
} Structure;

/* `input_ids` stand for the inputs' values, and `output_ids` (which may be NULL) for the outputs' uses. */
MUST_USE Status structure_build(Ctx *cx, const Plan *plan, const uint64_t *input_ids,
                                const uint64_t *output_ids, Structure *structure);

uint64_t source_hash(const Structure *structure, Source source);

/* The value of an initializer or of a Constant's `value`; else NULL. */
const Value *vertex_constant(const Structure *structure, const Vertex *vertex);

/* The same tensor, or the same type and shape where the contents of either are missing. */
bool constants_agree(const Value *a, const Value *b);

typedef struct Matching {
    Ctx *cx;
    Structure baseline, candidate;
    const int *output_pairs;
} Matching;

/* Gives partners to the vertices that have the same place in both plans. `input_pairs` has the
 * baseline's input for each of the candidate's, and `output_pairs` the candidate's output for each of
 * the baseline's; a negative one is none. */
MUST_USE Status matching_build(Ctx *cx, const Plan *baseline, const Plan *candidate, const int *input_pairs,
                               const int *output_pairs, Matching *matching);

/* `count` pairs, of which the first `shared` are their own positions and the rest -1. */
int *pairs_by_position(Ctx *cx, int count, int shared);

/* As matching_build, for a subgraph of two paired vertices. `found` is false unless both have it. */
MUST_USE Status matching_enter(const Matching *outer, const Vertex *candidate, const char *attribute,
                               Matching *inner, bool *found);

/* Whether the two are partners' results, or are computed in the same way from the same inputs. */
bool sources_correspond(const Matching *matching, Source baseline, Source candidate);

typedef struct Difference {
    Cause cause;       /* of logic; CAUSE_UNKNOWN, which is 0, if there is no difference */
    const char *words; /* without a subject, as "has axis 1, the baseline 0"; until the context closes */
    bool consequent;   /* only wiring to a vertex without a partner, which is a difference of its own */
} Difference;

/* How a paired vertex of the candidate's differs from its partner. */
MUST_USE Status vertex_differ(const Matching *matching, const Vertex *candidate, Difference *difference);

/* Whether the baseline's output `index` and its pair come from different places. */
MUST_USE Status output_differ(const Matching *matching, int index, Difference *difference);

/* The first difference between a subgraph of a paired vertex and its partner's, as a whole clause. */
MUST_USE Status body_differ(const Matching *outer, const Vertex *candidate, const char *attribute,
                            Difference *difference);

/* The same for two steps by themselves, whose outer values pair by name or else by position. */
MUST_USE Status step_body_differ(Ctx *cx, const Step *baseline, const Step *candidate, const char *attribute,
                                 Difference *difference);

/* For users: "MatMul 'name'", "initializer 'name'" or "input 'name'". */
void vertex_describe(const Structure *structure, const Vertex *vertex, Text *text);
