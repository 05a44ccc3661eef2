/* Choosing the shapes of generated inputs. */
#pragma once

#include "inputs/inlets.h"
#include "inputs/usage.h"

/* How free dimensions are sized. Models seldom declare all that they need, so these are tried in turn. */
typedef enum Sizing {
    SIZING_DISTINCT,
    SIZING_BY_AXIS, /* differently named dimensions at one axis are equal */
    SIZING_LARGE,   /* also by axis, with images of 224 and audio of 16000 */
    SIZING_EQUAL,   /* all are the same */
    SIZING_ONES,
    SIZING_COUNT
} Sizing;

typedef struct NamedSize {
    const char *name;
    int64_t size;
} NamedSize;

typedef struct Sizes {
    /* Set by the caller. */
    Run *run;
    const Inlets *inlets;
    const Usage *usages;
    Value *const *given; /* by inlet; NULL where it is to be generated */
    Sizing sizing;
    int round; /* each gives other sizes */

    Shape *shapes; /* by inlet: of its tensor, or of each in its sequence */
    VEC(NamedSize) named;
    int64_t sequence, past; /* tokens in this step, and in the cache */
    bool free, doubtful;    /* some size was our choice; and the model may well refuse it */

    Table by_name;
    int64_t by_axis[MAX_RANK];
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
