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

/* One sample, or one for each record of a series. It lasts as long as the dataset. */
typedef struct Given {
    const char *label;
    const Entry **entries; /* by port; NULL where none was given */
    bool by_hand;          /* it was put together from NAME=FILE items alone */
} Given;

typedef VEC(Given) GivenVec;

/* `items` are paths, or NAME=PATH. Appends nothing if there are none. */
MUST_USE Status given_load(Run *run, const Strings *items, DataRole role, const Port *ports, int port_count,
                           Dataset *dataset, GivenVec *samples);

/* Adds an item to the dataset. `*name` is that of NAME=PATH, or else NULL. */
MUST_USE Status item_load(Run *run, const char *item, DataRole role, Dataset *dataset, const char **name);

/* regroup.c: makes the group a lone one, whose entry has this name. `type` may be NULL. */
MUST_USE Status group_narrow(Run *run, Group *group, const char *name, const Type *type);

/* regroup.c: gives a table, or a folder with a file for each row, the entries that these ports need. Other
 * groups stay as they are. `by_name` finds a port. */
MUST_USE Status group_adapt(Run *run, Group *group, const Port *ports, int port_count, const Table *by_name);

/* regroup.c: whether the name is one that labels usually have. */
bool is_label_name(const char *name);

/* The value as the model's input takes it: converted between float or integer widths, with a warning.
 * Any other departure from the type is an error. The result belongs to the current scope. */
MUST_USE Status input_fit(Run *run, const char *name, const Type *type, Value *value, Value **fitted);

/* Whether input_fit could convert between the two. */
bool dtypes_convertible(DType from, DType to);
