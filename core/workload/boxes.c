#include "workload/boxes.h"

#include <math.h>

#include "base/checked.h"

enum { MOST_BOXES = 200000, UNMATCHED = -1 };

typedef struct Box {
    double left, top, right, bottom, class;
} Box;

/* One image's, sorted by class and then by their left edge. */
typedef struct Boxes {
    Box *items;
    int count;
} Boxes;

typedef struct Arrangement {
    size_t images, boxes, columns;
    size_t classes;     /* scores for each box */
    bool classes_first; /* the scores are [image, class, box], as NonMaxSuppression takes them */
} Arrangement;

static bool holds_numbers(const Value *value) {
    return value->kind == VALUE_TENSOR && dtype_in(value->dtype, TYPES_REAL);
}

static Status layout_find(Ctx *cx, Detections found, Arrangement *layout) {
    const Shape *shape = &found.boxes->shape;
    int64_t columns = shape->rank ? shape->dims[shape->rank - 1] : 0;
    if (!holds_numbers(found.boxes) || (columns != 4 && columns != 6))
        return INVALID(cx,
                       "the boxes are %s, but must be [..., n, 4], or [..., n, 6] with a score and a class",
                       shape_text(shape).text);
    *layout = (Arrangement){(size_t)shape_product(shape, 0, MAX(shape->rank - 2, 0)),
                            shape->rank > 1 ? (size_t)shape->dims[shape->rank - 2] : 1, (size_t)columns};
    size_t total = layout->images * layout->boxes;
    if (layout->boxes > MOST_BOXES)
        return FAIL(&cx->err, ERR_LIMIT, "an image has over %d boxes", MOST_BOXES);
    if (found.classes && (!holds_numbers(found.classes) || found.classes->count != total))
        return INVALID(cx, "the classes are %s, which is not a number for each of the boxes %s",
                       shape_text(&found.classes->shape).text, shape_text(shape).text);
    if (!found.scores || !total)
        return OK;
    const Shape *scores = &found.scores->shape;
    if (!holds_numbers(found.scores) || !found.scores->count || found.scores->count % total)
        return INVALID(cx, "the scores are %s, which does not fit the boxes %s", shape_text(scores).text,
                       shape_text(shape).text);
    layout->classes = found.scores->count / total;
    layout->classes_first = layout->classes > 1 && (size_t)scores->dims[scores->rank - 1] != layout->classes;
    return OK;
}

/* A box's highest score. Where there is one for each class, `*class` becomes the one that has it. */
static double best_score(const Tensor *scores, const Arrangement *layout, size_t image, size_t box,
                         double *class) {
    double best = -INFINITY;
    for (size_t c = 0; c < layout->classes; c++) {
        size_t place = layout->classes_first ? c * layout->boxes + box : box * layout->classes + c;
        double score = tensor_get(scores, image * layout->boxes * layout->classes + place);
        if (score > best && layout->classes > 1)
            *class = (double)c;
        best = fmax(best, score);
    }
    return best;
}

static Box box_of(const double *v, BoxFormat format) {
    if (format == BOX_CXCYWH)
        return (Box){v[0] - v[2] / 2, v[1] - v[3] / 2, v[0] + v[2] / 2, v[1] + v[3] / 2, v[5]};
    if (format == BOX_XYWH)
        return (Box){v[0], v[1], v[0] + v[2], v[1] + v[3], v[5]};
    return (Box){MIN(v[0], v[2]), MIN(v[1], v[3]), MAX(v[0], v[2]), MAX(v[1], v[3]), v[5]};
}

static int box_order(const void *first, const void *second) {
    const Box *a = first, *b = second;
    return a->class != b->class ? (a->class > b->class) - (a->class < b->class)
                                : (a->left > b->left) - (a->left < b->left);
}

/* `*total` also counts the boxes that are not finite, which match nothing. */
static Status boxes_gather(Ctx *cx, const Options *options, Detections found, const Arrangement *layout,
                           size_t image, Boxes *boxes, uint64_t *total) {
    *boxes = (Boxes){ctx_scratch(cx, layout->boxes, sizeof(Box))};
    NEED(cx, boxes->items);
    for (size_t b = 0; b < layout->boxes; b++) {
        size_t index = image * layout->boxes + b;
        double v[6] = {[4] = INFINITY};
        for (size_t k = 0; k < layout->columns; k++)
            v[k] = tensor_get(found.boxes, index * layout->columns + k);
        if (found.scores)
            v[4] = best_score(found.scores, layout, image, b, &v[5]);
        if (found.classes)
            v[5] = tensor_get(found.classes, index);
        bool padding = v[0] == 0 && v[1] == 0 && v[2] == 0 && v[3] == 0;
        if (padding || (options->min_score > 0 && v[4] < options->min_score))
            continue;
        ++*total;
        if (isfinite(v[0] + v[1] + v[2] + v[3] + v[5]))
            boxes->items[boxes->count++] = box_of(v, options->box_format);
    }
    qsort(boxes->items, (size_t)boxes->count, sizeof(Box), box_order);
    return OK;
}

static bool overlap_reaches(const Box *a, const Box *b, double iou) {
    double width = MIN(a->right, b->right) - MAX(a->left, b->left);
    double height = MIN(a->bottom, b->bottom) - MAX(a->top, b->top);
    if (width <= 0 || height <= 0) /* a box without area matches only its equal */
        return a->left == b->left && a->top == b->top && a->right == b->right && a->bottom == b->bottom;
    double areas = (a->right - a->left) * (a->bottom - a->top) + (b->right - b->left) * (b->bottom - b->top);
    return width * height / (areas - width * height) >= iou;
}

/* Kuhn's algorithm. A greedy matching would depend on the order of the boxes. */
typedef struct Matching {
    Boxes expected, got;
    double iou;
    int *partner_of_expected, *partner_of_got;
    int *reached_from, *reached_in; /* by got: the expected box before it on a path, and in which search */
    int *queue;
    int search; /* what a failed search reached stays hopeless, so only a success starts a new one */
} Matching;

static int first_not_before(const Boxes *boxes, Box key) {
    int low = 0;
    for (int high = boxes->count; low < high;) {
        int middle = (low + high) / 2;
        if (box_order(&boxes->items[middle], &key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void path_flip(Matching *m, int got) {
    while (got != UNMATCHED) {
        int expected = m->reached_from[got], former = m->partner_of_expected[expected];
        m->partner_of_expected[expected] = got;
        m->partner_of_got[got] = expected;
        got = former;
    }
    m->search++;
}

/* Finds the box a partner, moving others to new partners if need be. */
static bool partner_find(Matching *m, int start) {
    m->queue[0] = start;
    for (int head = 0, tail = 1; head < tail; head++) {
        const Box *box = &m->expected.items[m->queue[head]];
        /* A box whose left edge lies further off than this cannot overlap enough. */
        double reach = fabs(box->right - box->left) * (1.001 / m->iou - 1);
        int end =
            first_not_before(&m->got, (Box){nextafter(box->left + reach, INFINITY), .class = box->class});
        for (int g = first_not_before(&m->got, (Box){box->left - reach, .class = box->class}); g < end; g++) {
            if (m->reached_in[g] == m->search || !overlap_reaches(box, &m->got.items[g], m->iou))
                continue;
            m->reached_in[g] = m->search;
            m->reached_from[g] = m->queue[head];
            if (m->partner_of_got[g] == UNMATCHED) {
                path_flip(m, g);
                return true;
            }
            m->queue[tail++] = m->partner_of_got[g];
        }
    }
    return false;
}

static Status pairs_count(Ctx *cx, Boxes expected, Boxes got, double iou, uint64_t *pairs) {
    size_t most = (size_t)MAX(expected.count, got.count);
    int *room = ctx_scratch(cx, 5 * most, sizeof(int));
    NEED(cx, room);
    for (size_t k = 0; k < 5 * most; k++)
        room[k] = UNMATCHED;
    Matching m = {expected, got, iou, room, room + most, room + 2 * most, room + 3 * most, room + 4 * most};
    for (int box = 0; box < expected.count; box++) {
        TRY(ctx_check_time(cx));
        *pairs += partner_find(&m, box);
    }
    return OK;
}

Status boxes_match(Ctx *cx, const Options *options, Detections expected, Detections got, Pooled *pooled) {
    Arrangement layouts[2];
    TRY(layout_find(cx, expected, &layouts[0]));
    TRY(layout_find(cx, got, &layouts[1]));
    for (size_t image = 0; image < MAX(layouts[0].images, layouts[1].images); image++) {
        CTX_SCOPE(cx);
        Boxes boxes[2] = {0};
        TRY(ctx_check_time(cx));
        if (image < layouts[0].images)
            TRY(boxes_gather(cx, options, expected, &layouts[0], image, &boxes[0], &pooled->expected_boxes));
        if (image < layouts[1].images)
            TRY(boxes_gather(cx, options, got, &layouts[1], image, &boxes[1], &pooled->got_boxes));
        TRY(pairs_count(cx, boxes[0], boxes[1], options->iou, &pooled->matched_boxes));
    }
    return OK;
}
