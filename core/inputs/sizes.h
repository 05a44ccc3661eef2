/* Choosing the shapes of generated inputs. */
#pragma once

#include "inputs/inlets.h"
#include "inputs/usage.h"

/* How free dimensions are sized. Models seldom declare all that they need, so several ways are tried. */
typedef struct Sizing {
    enum {
        GROUP_BY_NAME,  /* and unnamed ones by axis */
        GROUP_BY_AXIS,  /* differently named dimensions at one axis are equal */
        GROUP_BY_ORDER, /* the first open axes of all inputs are equal, and the second, and so on */
        GROUP_ALL,
    } grouping;
    enum { SCALE_SMALL, SCALE_MEDIUM, SCALE_LARGE } scale;
    bool single; /* the batch is 1 */
} Sizing;

typedef struct NamedSize {
    const char *name;
    int64_t size;
} NamedSize;

/* An axis that the baseline leaves open, the candidate fixes, and the user has said nothing about. Only the
 * first of each name is one. */
typedef struct FrozenAxis {
    int inlet, axis;
    int order;        /* among the input's open axes */
    const char *name; /* the baseline's; NULL if it has none */
    int64_t size;
} FrozenAxis;

typedef struct Sizes {
    /* Set by the caller. */
    Run *run;
    const Inlets *inlets;
    const Usage *usages;
    Value *const *given; /* by inlet; NULL where it is to be generated */
    Sizing sizing;
    int round;             /* each gives other sizes */
    const int64_t *thawed; /* sizes for `frozen`, in place of the candidate's; may be NULL */

    Shape *shapes; /* by inlet: of its tensor, or of each in its sequence */
    VEC(NamedSize) named;
    VEC(FrozenAxis) frozen;
    int64_t sequence, past; /* tokens in this step, and in the cache */
    bool free;              /* some size was our choice */

    Table by_name;
    int64_t by_axis[MAX_RANK], by_order[MAX_RANK];
    int pinned; /* how many of `named` were not our choice */
} Sizes;

/* Close the sizes even if this fails. */
MUST_USE Status sizes_choose(Sizes *sizes);
void sizes_close(Sizes *sizes);

/* What a dimension came to; 0 if it is not known. */
int64_t sizes_resolve(const Sizes *sizes, int64_t dim);

/* The type of an input's tensors: its own, or that of its sequence's items. */
const Type *type_of_tensors(const Type *type);

/* The VALUE of the last "NAME=VALUE" that names this input, or NULL. */
const char *setting_for(const Strings *settings, const Port *port);

/* Refuses a "NAME=VALUE" that names no input. */
MUST_USE Status settings_check(Ctx *cx, const char *option, const Strings *settings, const Inlets *inlets);
