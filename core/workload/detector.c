/* The outputs that `--boxes` names, and their way to boxes.h. */
#include <string.h>

#include "workload/boxes.h"
#include "workload/workload.h"

/* The output whose name comes next in a list with commas; the longest, since a name may hold a comma. */
static int output_next(const Workload *workload, const char *list) {
    int found = -1;
    for (int k = 0; k < workload->output_count; k++) {
        const char *name = workload->outputs[k].name;
        size_t length = strlen(name);
        if (strncmp(list, name, length) == 0 && (!list[length] || list[length] == ',') &&
            workload->outputs[k].partner >= 0 &&
            (found < 0 || length > strlen(workload->outputs[found].name)))
            found = k;
    }
    return found;
}

Status detector_open(Workload *workload) {
    Ctx *cx = workload->run->cx;
    const char *list = workload->run->options->boxes;
    for (int part = 0; list && part < DETECTOR_PARTS; part++) {
        int output = output_next(workload, list);
        /* BOXES,,CLASSES leaves the scores out. */
        if (output < 0 && !(part == DETECTOR_SCORES && *list == ','))
            return INVALID(cx, "option 'boxes': '%.*s' is not an output that is compared",
                           (int)strcspn(list, ","), list);
        if (output >= 0) {
            workload->detector[part] = &workload->outputs[output];
            list += strlen(workload->outputs[output].name);
        }
        list = *list ? list + 1 : NULL;
    }
    return list ? INVALID(cx, "option 'boxes' takes three outputs at most: BOXES[,SCORES[,CLASSES]]") : OK;
}

Status detector_pool(Workload *workload, const Trial *trial, Pooled *pooled) {
    Ctx *cx = workload->run->cx;
    const Value *expected[DETECTOR_PARTS] = {0}, *got[DETECTOR_PARTS] = {0};
    for (int part = 0; part < DETECTOR_PARTS; part++) {
        const Judged *output = workload->detector[part];
        if (!output)
            continue;
        expected[part] = trial->expected[output - workload->outputs];
        got[part] = trial->got[output->partner];
        if (!expected[part])
            return INVALID(cx, "option 'boxes': '%s' has no expected value", output->name);
    }
    TRY_IN(&cx->err,
           boxes_match(cx, workload->run->options, (Detections){expected[0], expected[1], expected[2]},
                       (Detections){got[0], got[1], got[2]}, pooled),
           "option 'boxes'");
    return OK;
}

bool detector_explains(const Workload *workload, const Judged *output, const Trial *trial) {
    bool named = false, gated = false;
    for (int part = 0; part < DETECTOR_PARTS; part++)
        named |= workload->detector[part] == output;
    for (size_t r = 0; r < workload->requirement_count; r++)
        gated |= workload->requirements[r].kind == REQUIRE_METRIC &&
                 workload->requirements[r].metric == METRIC_BOXES;
    if (!named || !gated)
        return false;
    const Judged *boxes = workload->detector[DETECTOR_BOXES];
    const Value *expected_boxes = trial->expected[boxes - workload->outputs],
                *got_boxes = trial->got[boxes->partner];
    const Value *expected = trial->expected[output - workload->outputs], *got = trial->got[output->partner];
    if (!expected_boxes || !expected || expected_boxes->shape.rank < 2 ||
        got_boxes->shape.rank != expected_boxes->shape.rank || expected->shape.rank != got->shape.rank ||
        expected->dtype != got->dtype)
        return false;
    int box_axis = expected_boxes->shape.rank - 2, differing = 0;
    for (int axis = 0; axis < expected->shape.rank; axis++) {
        if (expected->shape.dims[axis] == got->shape.dims[axis])
            continue;
        if (differing++ || expected->shape.dims[axis] != expected_boxes->shape.dims[box_axis] ||
            got->shape.dims[axis] != got_boxes->shape.dims[box_axis])
            return false;
    }
    return differing;
}
