/* What the analysis finds: a place in each model, a cause, the evidence, and any edit that repairs it.
 * Everything lives until the context closes. */
#pragma once

#include "align/region.h"
#include "explain/difference.h"
#include "structure/cause.h"

typedef enum Evidence {
    EVIDENCE_SUSPECTED, /* only its place points there */
    EVIDENCE_ISOLATED,  /* the baseline's value in its place heals what follows */
    EVIDENCE_REPAIRED,  /* an edit makes its region agree */
} Evidence;

typedef enum EditKind {
    EDIT_NONE,
    EDIT_ATTRIBUTE,
    EDIT_OPSET,
    EDIT_OPERATOR,
    EDIT_CONSTANT, /* it takes other constants, or one fewer or more */
    EDIT_INPUT,    /* it reads another result */
    EDIT_INSERT,   /* it reads a result that only the baseline computes */
    EDIT_SWAP,
    EDIT_DROP,
} EditKind;

/* A change to one step of the candidate's twin. */
typedef struct Edit {
    EditKind kind;
    const Step *step;
    Step edited;
    Value **values;        /* as Variation has them */
    const Step *base_step; /* that it follows; NULL if it is not spelt out in the baseline */
    const char *attribute; /* that changes, or NULL */
    int input;             /* the first that changes, or -1 */
    int base;              /* the baseline's slot whose value that input takes, or -1 */
    const char *words;     /* how an input is wrong, where the baseline has nothing to hold it against */
    const char *rule;      /* that proposed it */
    bool solved;           /* its value was fitted to the result, so an edit elsewhere may fit as well */
} Edit;

/* One model's part in a culprit, in terms of the model itself. */
typedef struct Blamed {
    const Step **steps; /* in order */
    int step_count;
    int slot;            /* in which the difference shows, or -1 */
    const Step *focus;   /* the step that differs, where that is known */
    const char *operand; /* the name of its input that differs, where one does */
} Blamed;

/* Two small models that take the same inputs. */
typedef struct Reproducer {
    const Model *baseline, *candidate;
    Value **inputs; /* in the order of either graph's inputs */
} Reproducer;

/* A slot of the candidate's twin that holds a baseline value. */
typedef struct Anchor {
    int slot;
    Counterpart to;
    bool plain;  /* it has the baseline's shape and order */
    DType dtype; /* in the model */
} Anchor;

/* What it takes to put the baseline's region in the place of the candidate's. */
typedef struct Graft {
    const Twins *twins;
    const Anchor *anchors; /* that it may read */
    int anchor_count;
    Anchor end;
    bool reshapes;       /* the region's end has another shape than the baseline's, or none */
    DType operand_dtype; /* of the edit's input, in the model */
    bool operand_plain;  /* that input has the shape and order of the baseline's that is to take its place */
} Graft;

typedef struct Culprit {
    Cause cause;
    Evidence evidence;
    const char *message;
    Blamed sides[2];
    Edit edit;
    const char *attribute; /* that differs, if one does */
    uint64_t fingerprint;
    double local_error; /* relative L2 */
    double harm;        /* what it alone does to the outputs, as relative L2; NaN if not measured */
    bool reaches_output;
    Channel channel;
    int repeats; /* in further iterations of a loop */
    Reproducer reproducer;
    const Graft *graft; /* NULL unless it was asked for */
} Culprit;

typedef VEC(Culprit) Culprits;

static inline bool culprit_is_proven(const Culprit *culprit) {
    return cause_is_logic(culprit->cause) && culprit->evidence != EVIDENCE_SUSPECTED;
}

/* Lists a twin's steps as the model's. */
MUST_USE Status blamed_fill(Ctx *cx, const Twin *twin, const IntVec *steps, Blamed *blamed);

/* A hash of a place in the baseline that no renaming or reordering changes. */
MUST_USE Status place_hashes(Ctx *cx, const Topology *topology, uint64_t **hashes);

/* The same of what the candidate's twin has in these steps. Of those that only move values, only `edited`
 * counts. */
uint64_t content_hash(const Alignment *al, const IntVec *steps, const Step *edited, const uint64_t *places);
