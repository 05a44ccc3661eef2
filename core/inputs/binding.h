/* Binding the tensors in the user's files to a model's inputs or outputs: by name, then by position. */
#pragma once

#include "formats/dataset.h"
#include "setup/state.h"

/* An input or an output that a value may be given for. */
typedef struct Port {
    const char *name;
    const char *alias; /* its partner's name in the other model; may be NULL */
    const Type *type;  /* never NULL */
} Port;

/* One sample. It lasts until the context closes. */
typedef struct Given {
    const char *label;
    Value **values; /* by port, aligned; NULL where none was given */
    bool by_hand;   /* it was put together from NAME=FILE items alone */
} Given;

typedef VEC(Given) GivenVec;

/* `items` are paths, or NAME=PATH. Appends nothing if there are none. */
MUST_USE Status given_load(Run *run, const Strings *items, DataRole role, const Port *ports, int port_count,
                           GivenVec *samples);

/* Adds an item to the dataset. NAME=PATH gives lone groups whose entry has that name, and sets `*named`. */
MUST_USE Status item_load(Run *run, const char *item, DataRole role, Dataset *dataset, bool *named);

/* The value as the model's input takes it: converted between float or integer widths, with a warning.
 * Any other departure from the type is an error. The result lasts until the context closes. */
MUST_USE Status input_fit(Run *run, const char *name, const Type *type, Value *value, Value **fitted);

/* Whether input_fit could convert between the two. */
bool dtypes_convertible(DType from, DType to);
