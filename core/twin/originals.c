#include "twin/originals.h"

#include <math.h>

#include "compare/elements.h"
#include "compare/likeness.h"

enum {
    MOST_SOURCES = 512,  /* of one count, tried for one weight */
    MOST_NEIGHBOURS = 8, /* the same for a few numbers, which only their nearest can be */
    MOST_PARTS = 3,      /* into which a weight was cut */
    LEAST_PART = 8,      /* elements */
    PROBES = 48,
    BAND_ROWS = 32,
    BAND_ELEMENTS = 1 << 14,
};

int twin_constant_bits(const Twin *twin, int slot) {
    const Site *site = twin_site(twin, slot);
    return site ? dtype_info(site->dtype)->bits : 64;
}

static int source_compare(const Constant *source, size_t count, float first) {
    if (source->tensor->count != count)
        return source->tensor->count < count ? -1 : 1;
    return (source->first > first) - (source->first < first);
}

static int source_order(const void *left, const void *right) {
    const Constant *a = left, *b = right;
    int order = source_compare(a, b->tensor->count, b->first);
    return order ? order : a->slot - b->slot;
}

Status originals_open(Originals *originals, Ctx *cx, const Twin *twin) {
    *originals = (Originals){cx, twin};
    for (int slot = 0; slot < twin->plan->slot_count; slot++) {
        CTX_SCOPE(cx);
        Tensor *tensor = twin->plan->slots[slot].constant;
        const Site *site = twin_site(twin, slot);
        if (!tensor || tensor->kind != VALUE_TENSOR || !dtype_is_float(tensor->dtype) || !tensor->count ||
            (site && site->origin != ORIGIN_NONE))
            continue;
        NEED(cx, tensor = ctx_keep(cx, tensor_cast(cx, tensor, DT_F32)));
        float first = (float)tensor_get(tensor, 0);
        TRY(vec_push(&originals->sources,
                     ((Constant){tensor, slot, twin_constant_bits(twin, slot), isnan(first) ? 0 : first}),
                     &cx->err));
    }
    if (originals->sources.count)
        qsort(originals->sources.items, originals->sources.count, sizeof(Constant), source_order);
    return OK;
}

void originals_close(Originals *originals) {
    vec_free(&originals->sources);
}

/* The first source that is not before these keys. */
static size_t sources_seek(const Originals *originals, size_t count, float first) {
    size_t low = 0, high = originals->sources.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (source_compare(&originals->sources.items[middle], count, first) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* A way to read a source in the order of the stored weight. */
typedef struct View {
    const Constant *source;
    Shape shape;
    Strides strides;
    int64_t offset;
} View;

typedef struct Search {
    const Originals *originals;
    const Rounded *rounded;
    int bits;
    bool fits; /* factors may be fitted */
    Original *found;
    const Stored *banded; /* if set, `rounded` has only its first rows */
} Search;

static Tensor *view_take(Ctx *cx, const View *view, Tensor *x, const Shape *like) {
    Strides plain;
    shape_strides(&view->shape, plain.of);
    if (x && memcmp(plain.of, view->strides.of, (size_t)view->shape.rank * sizeof(int64_t)) == 0)
        return tensor_window(cx, x, (size_t)view->offset, like);
    return tensor_reshape(cx, tensor_strided(cx, x, &view->shape, view->offset, &view->strides), like);
}

static float view_get(const View *view, size_t index) {
    int64_t at = view->offset;
    for (int axis = view->shape.rank - 1; axis >= 0; axis--) {
        at += (int64_t)(index % (size_t)view->shape.dims[axis]) * view->strides.of[axis];
        index /= (size_t)view->shape.dims[axis];
    }
    return ((const LooseF32 *)view->source->tensor->data)[at];
}

/* A look at a few elements: whether they are close, or at least have the same signs, and not all one sign. */
static bool view_probe(const Search *search, const View *view) {
    const float *values = search->rounded->values->data, *steps = search->rounded->steps->data;
    size_t count = search->rounded->values->count, probes = MIN(count, (size_t)PROBES);
    size_t close = 0, signs[2] = {0}, agreeing = 0;
    for (size_t probe = 0; probe < probes; probe++) {
        size_t k = count > PROBES ? hash_mix(probe, count) % count : probe;
        float value = values[k], wanted = view_get(view, k);
        close += !(fabsf(value - wanted) > 2 * steps[k] + 1e-3F * fabsf(wanted)) ||
                 residual_is_clamp(search->rounded->narrow, value, wanted);
        signs[value < 0] += value != 0;
        agreeing += value != 0 && (value < 0) == (wanted < 0);
    }
    size_t telling = signs[0] + signs[1];
    bool signed_alike = 5 * agreeing >= 4 * telling;
    return search->fits ? signed_alike && MIN(signs[0], signs[1]) >= PROBES / 8
                        : signed_alike && 5 * close >= 4 * probes;
}

static Status grade_fitted(Search *search, const Rounded *rounded, Tensor *original, Original *found) {
    enum { FEWEST_FOR_A_FACTOR = 8 };
    Ctx *cx = search->originals->cx;
    const Shape *shape = &rounded->values->shape;
    for (unsigned axes = 1; axes <= 3 && !found->origin; axes++) {
        size_t factors = (size_t)((axes & 1 ? shape->dims[0] : 0) + (axes & 2 ? shape->dims[1] : 0));
        if (original->count < FEWEST_FOR_A_FACTOR * factors)
            continue;
        NEED(cx, found->values = residual_fit(cx, rounded, original, axes));
        found->origin = residual_grade(rounded, found->values) ? ORIGIN_FITTED : ORIGIN_NONE;
        found->fitted_axes = axes;
    }
    return OK;
}

static Status view_try(Search *search, const View *view) {
    Ctx *cx = search->originals->cx;
    if (search->found->origin == ORIGIN_EXACT || !view_probe(search, view))
        return OK;
    Rounded rounded = *search->rounded, theirs;
    const Shape *like = &rounded.values->shape;
    const Site *site = twin_site(search->originals->twin, view->source->slot);
    Original found = {ORIGIN_NONE, view_take(cx, view, view->source->tensor, like), view->source->slot};
    Tensor *aligned = tensor_aligned(cx, found.values);
    NEED(cx, aligned);
    if (site) { /* two roundings of one weight lie within half of both steps */
        TRY(site_rounded(cx, search->originals->twin, site, &theirs));
        NEED(cx, rounded.steps = calc_add(cx, rounded.steps, view_take(cx, view, theirs.steps, like)));
    }
    if (search->fits)
        TRY(grade_fitted(search, &rounded, aligned, &found));
    else
        found.origin = residual_grade(&rounded, aligned);
    if (found.origin > search->found->origin)
        *search->found = found;
    return OK;
}

/* `part` is the shape of the source, or of a part of it that starts at `offset`. */
static Status layouts_try(Search *search, const Constant *source, const Shape *part, int64_t offset) {
    View view = {source, *part, .offset = offset};
    shape_strides(&source->tensor->shape, view.strides.of);
    TRY(view_try(search, &view));
    if (part->rank == 2) {
        view = (View){source, *SHAPE(part->dims[1], part->dims[0]), {{1, view.strides.of[0]}}, offset};
        return view_try(search, &view);
    }
    Layout layout;
    bool whole = source->tensor->count == search->rounded->values->count;
    for (int cursor = 0; whole && layout_next(part, &search->rounded->values->shape, &cursor, &layout);) {
        Strides own;
        shape_strides(&layout.shape, own.of);
        view.shape.rank = layout.shape.rank;
        for (int axis = 0; axis < layout.shape.rank; axis++) {
            view.shape.dims[axis] = layout.shape.dims[layout.perm[axis]];
            view.strides.of[axis] = own.of[layout.perm[axis]];
        }
        TRY(view_try(search, &view));
    }
    return OK;
}

static void squares_add(Original *found, const Tensor *stored, const Tensor *original) {
    found->squares[0] += squared_norm(stored);
    found->squares[1] += squared_difference(stored, original);
}

/* The usual original is in the same order, and rounded to the nearest. That can be checked a band at a time,
 * in the processor's cache, and without ever holding the weight a second time. */
static Status bands_try(Search *search, const Constant *source) {
    Ctx *cx = search->originals->cx;
    const Shape *shape = &search->banded->shape;
    int64_t rows = search->rounded->values->shape.dims[0];
    Original found = {ORIGIN_EXACT, .slot = source->slot};
    if (twin_site(search->originals->twin, source->slot) ||
        !view_probe(search, &(View){source, *SHAPE((int64_t)source->tensor->count), {{1}}}))
        return OK;
    for (int64_t first = 0; first < shape->dims[0]; first += rows) {
        CTX_SCOPE(cx);
        Rounded band;
        TRY(weight_rows(cx, search->banded, first, MIN(rows, shape->dims[0] - first), &band));
        Tensor *original = tensor_window(
            cx, source->tensor, (size_t)(first * shape_product(shape, 1, shape->rank)), &band.values->shape);
        NEED(cx, original = tensor_aligned(cx, original));
        if (residual_grade(&band, original) != ORIGIN_EXACT)
            return OK;
        squares_add(&found, band.values, original);
    }
    NEED(cx, found.values = tensor_window(cx, source->tensor, 0, shape));
    *search->found = found;
    return OK;
}

static Status source_try(Search *search, const Constant *source, int64_t parts) {
    const Shape *shape = &source->tensor->shape;
    if (source->bits < search->bits)
        return OK;
    if (search->banded)
        return bands_try(search, source);
    if (parts == 1)
        return layouts_try(search, source, shape, 0);
    for (int axis = 0; axis < MIN(shape->rank, 2); axis++) {
        Shape part = *shape;
        part.dims[axis] /= parts;
        for (int64_t k = 0; k < parts && shape->dims[axis] % parts == 0; k++)
            TRY(layouts_try(search, source, &part, k * shape_product(&part, axis, part.rank)));
    }
    return OK;
}

/* Tries the sources with `parts` times the weight's count, outwards from the nearest first element. */
static Status count_try(Search *search, int64_t parts) {
    const Originals *originals = search->originals;
    const Constant *all = originals->sources.items;
    const Shape *shape = search->banded ? &search->banded->shape : &search->rounded->values->shape;
    size_t count = (size_t)(shape_product(shape, 0, shape->rank) * parts);
    float first = *(const float *)search->rounded->values->data;
    size_t begin = sources_seek(originals, count, -INFINITY),
           end = sources_seek(originals, count + 1, -INFINITY);
    size_t above = sources_seek(originals, count, isnan(first) ? 0 : first), start = above, below = above;
    for (int left = count < LEAST_PART ? MOST_NEIGHBOURS : MOST_SOURCES;
         left && (below > begin || above < end);) {
        /* The neighbour below comes first however far it is, since a clamped mask is far from its original.
         */
        bool up = below == begin || (above < end && (below < start || all[above].first == first) &&
                                     !(all[above].first - first > first - all[below - 1].first));
        const Constant *source = up ? &all[above++] : &all[--below];
        TRY(source_try(search, source, parts));
        if (search->found->origin == ORIGIN_EXACT || (search->fits && search->found->origin))
            break;
        left -= count > 1 || source == all || source[-1].first != source->first;
    }
    return OK;
}

static Rounded rounded_part(Ctx *cx, const Rounded *whole, int axis, int64_t start, int64_t length) {
    return (Rounded){tensor_narrow(cx, whole->values, axis, start, length),
                     tensor_narrow(cx, whole->steps, axis, start, length), whole->narrow};
}

/* The original of a part that begins, or ends, at `edge` of an axis. It is at most `room` long. */
static Status part_find(const Search *whole, int axis, int64_t edge, int64_t room, bool backwards,
                        Original *found) {
    const Originals *originals = whole->originals;
    size_t across = whole->rounded->values->count / (size_t)whole->rounded->values->shape.dims[axis];
    size_t least = MAX((size_t)LEAST_PART, whole->rounded->values->count / 16);
    *found = (Original){0};
    for (size_t at = sources_seek(originals, least, -INFINITY), count;
         at < originals->sources.count && !found->origin;
         at = sources_seek(originals, count + 1, -INFINITY)) {
        count = originals->sources.items[at].tensor->count;
        int64_t length = (int64_t)(count / across);
        if (length > room)
            break;
        if (count % across)
            continue;
        Rounded part =
            rounded_part(originals->cx, whole->rounded, axis, backwards ? edge - length : edge, length);
        NEED(originals->cx, part.values && part.steps);
        TRY(count_try(&(Search){originals, &part, whole->bits, false, found}, 1));
    }
    return OK;
}

/* Packed projections. Parts are taken from both ends, so that a faulty one in between stays as it is stored.
 */
static Status joined_find(Search *search, int axis) {
    enum { MOST = 16 };
    Ctx *cx = search->originals->cx;
    Tensor *parts[2 * MOST + 1], *backs[MOST];
    int64_t size = search->rounded->values->shape.dims[axis], edges[2] = {0, size};
    size_t count = 0, back_count = 0;
    Origin origin = ORIGIN_EXACT;
    for (int back = 0; back < 2; back++) {
        for (int k = 0; k < MOST && edges[0] < edges[1]; k++) {
            Original part;
            TRY(part_find(search, axis, edges[back], MIN(edges[1] - edges[0], size - 1), back, &part));
            if (!part.origin)
                break;
            origin = MIN(origin, part.origin);
            edges[back] += (back ? -1 : 1) * part.values->shape.dims[axis];
            *(back ? &backs[back_count++] : &parts[count++]) = part.values;
        }
    }
    if (!count && !back_count)
        return OK;
    if (edges[0] < edges[1])
        NEED(cx, parts[count++] =
                     tensor_narrow(cx, search->rounded->values, axis, edges[0], edges[1] - edges[0]));
    while (back_count)
        parts[count++] = backs[--back_count];
    *search->found =
        (Original){edges[0] < edges[1] ? ORIGIN_FITTED : origin, tensor_concat(cx, parts, count, axis), -1};
    NEED(cx, search->found->values);
    return OK;
}

static Status whole_find(const Originals *originals, const Rounded *rounded, int bits, Original *found) {
    const Tensor *values = rounded->values;
    Search search = {originals, rounded, bits, false, found};
    if (!values->count)
        return OK;
    TRY(count_try(&search, 1));
    if (values->count < LEAST_PART)
        return OK;
    for (int parts = 2; parts <= MOST_PARTS && !found->origin; parts++)
        TRY(count_try(&search, parts));
    for (int axis = MIN(values->shape.rank, 2) - 1; axis >= 0 && !found->origin; axis--)
        TRY(joined_find(&search, axis));
    search.fits = true;
    return found->origin || values->shape.rank < 2 ? OK : count_try(&search, 1);
}

Status originals_find(const Originals *originals, const Stored *stored, int bits, Original *found) {
    const Shape *shape = &stored->shape;
    int64_t across = shape_product(shape, 1, shape->rank),
            rows = BAND_ROWS * (BAND_ELEMENTS / BAND_ROWS / MAX(across, 1) + 1);
    Rounded rounded;
    *found = (Original){ORIGIN_NONE, NULL, -1};
    if (shape->rank > 1 && across && shape->dims[0] > rows) {
        TRY(weight_rows(originals->cx, stored, 0, rows, &rounded));
        TRY(count_try(&(Search){originals, &rounded, bits, false, found, stored}, 1));
    }
    if (found->origin)
        return OK;
    TRY(weight_rows(originals->cx, stored, 0, shape->dims[0], &rounded));
    TRY(whole_find(originals, &rounded, bits, found));
    if (found->origin)
        squares_add(found, rounded.values, found->values);
    else
        *found = (Original){ORIGIN_NONE, rounded.values, -1};
    return OK;
}
