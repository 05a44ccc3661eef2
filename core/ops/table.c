/* The table's rows and the attributes that they declare. */
#include "ops/table.h"

#include "ops/families.h" /* generated */

#define DECLARE(family) extern const OpFamily family;
#define POINT_TO(family) &(family),

EACH_FAMILY(DECLARE)
const OpFamily *const op_families[] = {EACH_FAMILY(POINT_TO) NULL};

Status op_list_add(OpList *list, const OpFamily *const *families, Error *err) {
    for (; *families; families++)
        for (size_t k = 0; k < (*families)->count; k++)
            TRY(vec_push(list, &(*families)->rows[k], err));
    return OK;
}

const OpDef *op_row_named(const char *name) {
    for (const OpFamily *const *family = op_families; *family; family++)
        for (const OpDef *def = (*family)->rows; def < (*family)->rows + (*family)->count; def++)
            if (strcmp(def->name, name) == 0 && (!def->domain || strcmp(def->domain, DOMAIN_MICROSOFT) == 0))
                return def;
    return NULL;
}

const AttrSpec *op_attr_spec(const OpDef *def, const char *name) {
    for (const AttrSpec *spec = def ? def->attrs : NULL; spec && spec->fallback.name; spec++)
        if (strcmp(spec->fallback.name, name) == 0)
            return spec;
    return NULL;
}

static bool attr_is_filled_with(const Attr *attr, int64_t value) {
    if (attr->kind != ATTR_INTS)
        return false;
    for (size_t k = 0; k < attr->count; k++)
        if (attr->ints[k] != value)
            return false;
    return true;
}

const Attr *op_effective_attr(const OpDef *def, const Node *node, const char *name) {
    const AttrSpec *spec = op_attr_spec(def, name);
    const Attr *given = node_attr(node, name);
    if (!given || (spec && spec->rule == SPEC_IMPLIED))
        return spec && spec->rule == SPEC_DEFAULT ? &spec->fallback : NULL;
    return spec && spec->rule == SPEC_FILLED && attr_is_filled_with(given, spec->fallback.i) ? NULL : given;
}

static int spec_count(const OpDef *def) {
    int count = 0;
    while (def && def->attrs && def->attrs[count].fallback.name)
        count++;
    return count;
}

/* An attribute that only one of two rows declares is taken to have had its default all along. */
static const Attr *effective_beside(const OpDef *def, const Node *node, const OpDef *other,
                                    const char *name) {
    return op_effective_attr(op_attr_spec(def, name) ? def : other, node, name);
}

const char *op_next_differing_attr(const OpDef *def_a, const Node *a, const OpDef *def_b, const Node *b,
                                   int *cursor) {
    /* The cursor runs over a's attributes, b's, and then the defaults, which differ only between rows. */
    int given = a->attr_count + b->attr_count, end = given + (def_a == def_b ? 0 : spec_count(def_a));
    while (*cursor < end) {
        int at = (*cursor)++;
        const char *name = at < a->attr_count ? a->attrs[at].name
                           : at < given       ? b->attrs[at - a->attr_count].name
                                              : def_a->attrs[at - given].fallback.name;
        if ((at >= a->attr_count && node_attr(a, name)) || (at >= given && node_attr(b, name)))
            continue;
        const Attr *ours = effective_beside(def_a, a, def_b, name),
                   *theirs = effective_beside(def_b, b, def_a, name);
        if (ours && theirs && ours->kind == ATTR_GRAPH && theirs->kind == ATTR_GRAPH)
            continue;
        if (ours && theirs ? !attr_equal(ours, theirs) : ours != theirs)
            return name;
    }
    return NULL;
}
