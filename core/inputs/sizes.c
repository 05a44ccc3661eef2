#include "inputs/sizes.h"

#include <ctype.h>
#include <string.h>

#include "base/checked.h"
#include "inputs/forms.h"

enum { RAMP_FIRST = 1, RAMP_OTHER = 16, IMAGE_STEP = 32, MOST_NESTING = 16 };

void sizes_close(Sizes *sizes) {
    vec_free(&sizes->named);
    vec_free(&sizes->frozen);
    table_free(&sizes->by_name);
}

const Type *type_of_tensors(const Type *type) {
    return type->kind == VALUE_SEQUENCE && type->element ? type->element : type;
}

const char *setting_for(const Strings *settings, const Port *port) {
    for (size_t i = settings->count; i-- > 0;)
        if (setting_names(settings->items[i], port->name) || setting_names(settings->items[i], port->alias))
            return strrchr(settings->items[i], '=') + 1;
    return NULL;
}

Status settings_check(Ctx *cx, const char *option, const Strings *settings, const Inlets *inlets) {
    VEC_EACH (setting, settings) {
        bool found = false;
        for (int i = 0; i < inlets->count; i++)
            found |= setting_names(*setting, inlets->ports[i].name) ||
                     setting_names(*setting, inlets->ports[i].alias);
        if (!found)
            return INVALID(cx, "%s '%s' must start with the name of one of the model's inputs and '='",
                           option, *setting);
    }
    return OK;
}

/* -1 if it has none yet. */
static int64_t name_size(const Sizes *sizes, const char *name) {
    int at = name ? table_get_name(&sizes->by_name, name) : -1;
    return at < 0 ? -1 : sizes->named.items[at].size;
}

/* The first to fix a name wins. */
static Status name_fix(Sizes *sizes, const char *name, int64_t size) {
    Error *err = &sizes->run->cx->err;
    if (!name || name_size(sizes, name) >= 0)
        return OK;
    TRY(table_set_name(&sizes->by_name, name, (int)sizes->named.count, err));
    return vec_push(&sizes->named, ((NamedSize){name, size}), err);
}

int64_t sizes_resolve(const Sizes *sizes, int64_t dim) {
    return dim_known(dim) ? dim : MAX(name_size(sizes, ctx_symbol_name(sizes->run->cx, dim)), 0);
}

/* The declared shape in one model; of unknown rank if that has no such input. */
static const Shape *declared_shape(const Sizes *sizes, int inlet, int side) {
    static const Shape unknown = {.rank = RANK_UNKNOWN};
    int input = sizes->inlets->items[inlet].input[side];
    const Plan *plan = sizes->inlets->plans[side];
    const Type *type = input < 0 ? NULL : plan->slots[plan->inputs[input]].type;
    return type && type->kind != VALUE_MAP ? &type_of_tensors(type)->shape : &unknown;
}

static const char *axis_name(const Sizes *sizes, int inlet, int side, int axis) {
    const Shape *shape = declared_shape(sizes, inlet, side);
    return shape->rank == sizes->shapes[inlet].rank ? ctx_symbol_name(sizes->run->cx, shape->dims[axis])
                                                    : NULL;
}

static bool is_declared_free(const Sizes *sizes, int inlet, int axis) {
    const Shape *shape = &type_of_tensors(sizes->inlets->ports[inlet].type)->shape;
    return axis < shape->rank && !dim_known(shape->dims[axis]);
}

/* How many open axes come before this one. */
static int axis_order(const Sizes *sizes, int inlet, int axis) {
    int order = 0;
    while (axis-- > 0)
        order += is_declared_free(sizes, inlet, axis);
    return order;
}

static Status axis_fix(Sizes *sizes, int inlet, int axis, int64_t size) {
    sizes->shapes[inlet].dims[axis] = size;
    int64_t *by_order = &sizes->by_order[axis_order(sizes, inlet, axis)];
    if (!*by_order && is_declared_free(sizes, inlet, axis))
        *by_order = size;
    if (!sizes->by_axis[axis])
        sizes->by_axis[axis] = size;
    for (int side = 0; side < SIDES; side++)
        TRY(name_fix(sizes, axis_name(sizes, inlet, side, axis), size));
    return OK;
}

static bool name_declared(const Sizes *sizes, const char *name) {
    for (int inlet = 0; inlet < sizes->inlets->count; inlet++)
        for (int side = 0; side < SIDES; side++) {
            const Shape *shape = declared_shape(sizes, inlet, side);
            for (int axis = 0; axis < shape->rank; axis++) {
                const char *own = ctx_symbol_name(sizes->run->cx, shape->dims[axis]);
                if (own && strcmp(own, name) == 0)
                    return true;
            }
        }
    return false;
}

static bool count_parse(const char **at, int64_t *count) {
    char *end;
    if (!isdigit((unsigned char)**at))
        return false;
    *count = strtoll(*at, &end, 10);
    *at = end;
    return *count <= INT32_MAX;
}

static Status dims_obey(Sizes *sizes) {
    Ctx *cx = sizes->run->cx;
    const Strings *settings = &sizes->run->options->dim;
    for (size_t i = settings->count; i-- > 0;) {
        const char *setting = settings->items[i], *separator = strrchr(setting, '='),
                   *at = separator ? separator + 1 : "";
        int64_t size;
        if (!count_parse(&at, &size) || *at)
            return INVALID(cx, "dim takes NAME=N, as batch=4, not '%s'", setting);
        const char *name = ctx_string(cx, setting, (size_t)(separator - setting));
        NEED(cx, name);
        if (!name_declared(sizes, name))
            return INVALID(cx, "dim '%s': no input has a dimension named '%s'", setting, name);
        TRY(name_fix(sizes, name, size));
    }
    return OK;
}

static Status shape_parse(Ctx *cx, const char *text, Shape *shape) {
    *shape = (Shape){0};
    for (const char *at = strcmp(text, "scalar") == 0 ? "" : text; *at; at += *at != 0) {
        int64_t size;
        if (!count_parse(&at, &size) || (*at && (!strchr("x,", *at) || !at[1])))
            return INVALID(cx, "shape takes INPUT=2x3 or INPUT=scalar, not '%s'", text);
        TRY(shape_push(shape, size, &cx->err));
    }
    return OK;
}

/* Starts the inlet's shape from what is certain: a given value, or the shape option. */
static Status shape_start(Sizes *sizes, int inlet) {
    Ctx *cx = sizes->run->cx;
    const Port *port = &sizes->inlets->ports[inlet];
    const Value *given = sizes->given[inlet];
    const char *setting = setting_for(&sizes->run->options->shape, port);
    Shape *shape = &sizes->shapes[inlet];
    if (given || port->type->kind == VALUE_MAP) {
        *shape = given && given->kind == VALUE_TENSOR ? given->shape : (Shape){0};
    } else if (setting) {
        TRY(shape_parse(cx, setting, shape));
    } else {
        int rank = declared_shape(sizes, inlet, BASELINE)->rank;
        shape->rank = rank >= 0 ? rank : declared_shape(sizes, inlet, CANDIDATE)->rank;
        if (shape->rank < 0)
            return INVALID(
                cx,
                "the rank of input '%s' is not declared, so it cannot be generated; give its shape "
                "(--shape %s=2x3) or a file (--inputs)",
                port->name, port->name);
        for (int axis = 0; axis < shape->rank; axis++)
            shape->dims[axis] = DIM_UNKNOWN;
    }
    for (int axis = 0; axis < shape->rank && (given || setting); axis++)
        TRY(axis_fix(sizes, inlet, axis, shape->dims[axis]));
    return OK;
}

/* The size that one model declares, or else a negative number. */
static int64_t declared_size(const Sizes *sizes, int inlet, int side, int axis) {
    const Shape *shape = declared_shape(sizes, inlet, side);
    return shape->rank == sizes->shapes[inlet].rank && dim_known(shape->dims[axis]) ? shape->dims[axis] : -1;
}

static Status axis_freeze(Sizes *sizes, int inlet, int axis, int64_t size) {
    FrozenAxis frozen = {inlet, axis, axis_order(sizes, inlet, axis), axis_name(sizes, inlet, BASELINE, axis),
                         size};
    TRY(axis_fix(sizes, inlet, axis, sizes->thawed ? sizes->thawed[sizes->frozen.count] : size));
    return vec_push(&sizes->frozen, frozen, &sizes->run->cx->err);
}

/* A size that either model, or its weights, demands. */
static Status axis_pin(Sizes *sizes, int inlet, int axis) {
    for (int side = 0; side < SIDES; side++) {
        int64_t size = declared_size(sizes, inlet, side, axis);
        const char *name = axis_name(sizes, inlet, !side, axis);
        if (size >= 0 && name && side == BASELINE)
            TRY(report_warn(&sizes->run->report, &sizes->run->cx->err,
                            "The baseline fixes the dimension '%s' at %lld, so no other size was tried.",
                            name, (long long)size));
        if (size < 0 || name_size(sizes, name) >= 0)
            continue;
        if (side == CANDIDATE && sizes->inlets->items[inlet].input[BASELINE] >= 0)
            return axis_freeze(sizes, inlet, axis, size);
        sizes->shapes[inlet].dims[axis] = size;
        return name ? axis_fix(sizes, inlet, axis, size) : OK;
    }
    const Usage *usage = &sizes->usages[inlet];
    int64_t demanded = usage->sizes[axis] || axis ? usage->sizes[axis] : form_length(usage);
    return demanded > 0 && name_size(sizes, axis_name(sizes, inlet, BASELINE, axis)) < 0
               ? axis_fix(sizes, inlet, axis, demanded)
               : OK;
}

static bool size_taken(const Sizes *sizes, int64_t size) {
    for (int inlet = 0; inlet < sizes->inlets->count; inlet++)
        for (int axis = 0; axis < sizes->shapes[inlet].rank; axis++)
            if (sizes->shapes[inlet].dims[axis] == size)
                return true;
    return false;
}

/* With a cache, onnxruntime's GroupQueryAttention takes one sequence, or one token of each. */
static bool has_grouped_cache(const Sizes *sizes) {
    for (int inlet = 0; inlet < sizes->inlets->count; inlet++)
        if (sizes->usages[inlet].grouped)
            return true;
    return false;
}

/* Small, to be quick and to fit position tables; distinct, so that mixing up two axes shows. */
static int64_t size_invent(Sizes *sizes, int inlet, int axis, bool named) {
    static const int64_t batches[] = {2, 3, 4, 5, 3, 2, 6, 4}, lengths[] = {7, 11, 5, 19, 9, 16, 13, 24};
    static const int64_t images[] = {0, 224, 640}, sounds[] = {0, 512, 16000},
                         more[] = {0, 32, 256}; /* by scale */
    int rank = sizes->shapes[inlet].rank;
    bool spatial = sizes->usages[inlet].convolved && axis > 0 && (axis > 1 || rank == 2);
    sizes->free = true;
    Sizing sizing = sizes->sizing;
    int order = axis_order(sizes, inlet, axis);
    bool batch = sizing.grouping == GROUP_BY_ORDER ? order == 0 : axis == 0;
    if (sizing.single && (batch || sizing.grouping == GROUP_ALL))
        return 1;
    if (axis == sizes->round % 2 && has_grouped_cache(sizes))
        return 1;
    if (sizing.grouping == GROUP_ALL)
        return 4;
    if (sizing.scale && spatial)
        return rank > 3 ? images[sizing.scale] : sounds[sizing.scale];
    int64_t shared = sizing.grouping == GROUP_BY_ORDER ? sizes->by_order[order] : sizes->by_axis[axis];
    if (shared && (!named || sizing.grouping != GROUP_BY_NAME))
        return shared;
    int64_t size = batch ? batches[sizes->round % 8]
                         : more[sizing.scale] + lengths[sizes->round % 8] + sizes->round / 8 % 8;
    int64_t step = spatial ? IMAGE_STEP : axis ? 2 : 1;
    if (spatial)
        size = (int64_t)IMAGE_STEP * (rank > 4 ? 1 : 2 + sizes->round % 3);
    while (size_taken(sizes, size))
        size += step;
    return size;
}

/* Exporters write some dimensions as formulas of others: "past + sequence", "2*s0". Each function
 * gives -1 for a name without a size, or for text that is no formula. */
static int64_t formula_sum(const Sizes *sizes, const char **at, int depth);

static int64_t formula_term(const Sizes *sizes, const char **at, int depth) {
    char name[128];
    int64_t value = -1;
    *at += strspn(*at, " ");
    *at += strncmp(*at, "floor(", 6) == 0 ? 5 : 0;
    size_t length = strcspn(*at, " +-*/()");
    if (**at == '(' && depth < MOST_NESTING) {
        (*at)++;
        value = formula_sum(sizes, at, depth + 1);
        if (**at != ')')
            return -1;
        (*at)++;
    } else if (!count_parse(at, &value)) {
        snprintf(name, sizeof name, "%.*s", (int)MIN(length, sizeof name), *at);
        value = name_size(sizes, name);
        *at += MIN(length, strlen(*at));
    }
    *at += strspn(*at, " ");
    return value > INT32_MAX ? -1 : value;
}

static int64_t formula_product(const Sizes *sizes, const char **at, int depth) {
    int64_t value = formula_term(sizes, at, depth);
    while (value >= 0 && (**at == '*' || **at == '/')) {
        bool times = *(*at)++ == '*';
        *at += !times && **at == '/';
        int64_t factor = formula_term(sizes, at, depth);
        value = factor <= 0 || value > INT32_MAX ? -1 : times ? value * factor : value / factor;
    }
    return value > INT32_MAX ? -1 : value;
}

static int64_t formula_sum(const Sizes *sizes, const char **at, int depth) {
    int64_t value = formula_product(sizes, at, depth);
    while (value >= 0 && (**at == '+' || **at == '-')) {
        bool plus = *(*at)++ == '+';
        int64_t term = formula_product(sizes, at, depth);
        value = term < 0 ? -1 : plus ? value + term : value - term;
    }
    return value;
}

static bool is_cache(const Sizes *sizes, int inlet) {
    const char *name = sizes->inlets->ports[inlet].name;
    return sizes->shapes[inlet].rank >= 3 && (name_has(name, "past") || name_has(name, "cache")) &&
           !name_has(name, "encoder");
}

/* A decoder's mask covers its cache as well as its new tokens. */
static bool covers_cache(const Sizes *sizes, int inlet, int axis) {
    return sizes->usages[inlet].role == ROLE_MASK && axis > 0 && axis == sizes->shapes[inlet].rank - 1 &&
           !name_has(sizes->inlets->ports[inlet].name, "encoder");
}

static const char *any_axis_name(const Sizes *sizes, int inlet, int axis) {
    const char *first = axis_name(sizes, inlet, BASELINE, axis),
               *second = axis_name(sizes, inlet, CANDIDATE, axis);
    return !first || (name_size(sizes, first) < 0 && name_size(sizes, second) >= 0) ? second : first;
}

/* Formulas and masks depend on other sizes, so they wait for the `late` pass. */
static Status axis_choose(Sizes *sizes, int inlet, int axis, bool late) {
    const Options *options = sizes->run->options;
    const char *name = any_axis_name(sizes, inlet, axis), *at = name;
    bool formula = name && strpbrk(name, "+-*/");
    if (options->fill == FILL_RAMP) {
        int place = name ? table_get_name(&sizes->by_name, name) : -1;
        bool pinned = place >= 0 && place < sizes->pinned;
        return axis_fix(sizes, inlet, axis, pinned ? name_size(sizes, name) : axis ? RAMP_OTHER : RAMP_FIRST);
    }
    if (!late && (formula || covers_cache(sizes, inlet, axis)))
        return OK;
    int64_t size = name_size(sizes, name);
    if (covers_cache(sizes, inlet, axis) && sizes->past && sizes->sequence &&
        (size < 0 || size == sizes->sequence))
        size = sizes->past + sizes->sequence;
    if (size < 0 && formula) {
        size = formula_sum(sizes, &at, 0);
        size = *at ? -1 : size;
    }
    return axis_fix(sizes, inlet, axis, size >= 0 ? size : size_invent(sizes, inlet, axis, name != NULL));
}

/* The sequence is the second axis of the token ids, or else of the first input that has one. */
static void lengths_find(Sizes *sizes) {
    for (int inlet = sizes->inlets->count; inlet-- > 0;) {
        const Shape *shape = &sizes->shapes[inlet];
        for (int axis = shape->rank - 1; is_cache(sizes, inlet) && axis > 0; axis--)
            if (is_declared_free(sizes, inlet, axis) && !sizes->usages[inlet].sizes[axis] &&
                dim_known(shape->dims[axis])) {
                sizes->past = shape->dims[axis];
                break;
            }
    }
    for (int any_role = 0; any_role < 2; any_role++)
        for (int inlet = 0; inlet < sizes->inlets->count && !sizes->sequence; inlet++) {
            const Shape *shape = &sizes->shapes[inlet];
            Role role = sizes->usages[inlet].role;
            if (shape->rank < 2 || is_cache(sizes, inlet) || role == ROLE_MASK ||
                (role != ROLE_INDEX && !any_role))
                continue;
            int axis = is_declared_free(sizes, inlet, 1) || !is_declared_free(sizes, inlet, shape->rank - 1)
                           ? 1
                           : shape->rank - 1;
            sizes->sequence = dim_known(shape->dims[axis]) ? shape->dims[axis] : 0;
        }
}

typedef enum Pass { PASS_PIN, PASS_EARLY, PASS_LATE } Pass;

static Status open_axes_visit(Sizes *sizes, Pass pass) {
    for (int inlet = 0; inlet < sizes->inlets->count; inlet++) {
        TRY(ctx_check_time(sizes->run->cx));
        for (int axis = 0; axis < sizes->shapes[inlet].rank; axis++)
            if (!dim_known(sizes->shapes[inlet].dims[axis]))
                TRY(pass == PASS_PIN ? axis_pin(sizes, inlet, axis)
                                     : axis_choose(sizes, inlet, axis, pass == PASS_LATE));
    }
    return OK;
}

Status sizes_choose(Sizes *sizes) {
    Ctx *cx = sizes->run->cx;
    NEED(cx, sizes->shapes = CTX_NEW(cx, Shape, (size_t)sizes->inlets->count));
    TRY(dims_obey(sizes));
    for (int inlet = 0; inlet < sizes->inlets->count; inlet++)
        TRY(shape_start(sizes, inlet));
    TRY(open_axes_visit(sizes, PASS_PIN));
    sizes->pinned = (int)sizes->named.count;
    TRY(open_axes_visit(sizes, PASS_EARLY));
    lengths_find(sizes);
    return open_axes_visit(sizes, PASS_LATE);
}
