#include "jobs/recheck.h"

#include <string.h>

#include "jobs/job.h"

#define ADVICE "; submit the run again"

static bool members_equal(const json_t *one, const json_t *other, const char *key) {
    return json_equal(json_object_get(one, key), json_object_get(other, key));
}

/* A row that was not computed has no summary, and perhaps no dtype, rank or size. */
static bool fits(const json_t *stored, const json_t *found) {
    if (!stored || json_is_null(stored) || strcmp(json_string_value(stored) ?: "", "????") == 0)
        return true;
    if (!json_is_array(stored))
        return json_equal(stored, found);
    for (size_t i = 0; i < json_array_size(stored); i++)
        if (json_is_integer(json_array_get(stored, i)) &&
            !json_equal(json_array_get(stored, i), json_array_get(found, i)))
            return false;
    return json_array_size(stored) == json_array_size(found);
}

static Status side_recheck(const json_t *stored, const json_t *found, Error *err) {
    static const char *const keys[] = {"dtype", "shape", "summary"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *then = json_object_get(stored, keys[i]), *now = json_object_get(found, keys[i]);
        if (fits(then, now))
            continue;
        LOCAL_TEXT(values);
        text_add_json(&values, now);
        text_add(&values, " in place of ");
        text_add_json(&values, then);
        return FAIL(err, ERR_INVALID,
                    "computed again, it no longer matches the stored row: its %s is %.200s" ADVICE, keys[i],
                    text_string(&values));
    }
    return OK;
}

/* Whether the node that the stored culprit points to on one side is among those that are blamed now. */
static bool node_is_kept(const json_t *stored, const json_t *found, const char *side, const char *focus) {
    size_t i = (size_t)json_integer_value(json_object_get(json_object_get(stored, "difference"), focus));
    const json_t *node = json_array_get(json_object_get(json_object_get(stored, side), "nodes"), i), *other;
    json_array_foreach (json_object_get(json_object_get(found, side), "nodes"), i, other)
        if (members_equal(node, other, "outputs") && members_equal(node, other, "path"))
            return true;
    return !node;
}

static bool culprit_matches(const json_t *stored, const json_t *found) {
    if (member_text(stored, "fingerprint"))
        return members_equal(stored, found, "fingerprint");
    return members_equal(stored, found, "nature") && members_equal(stored, found, "cause") &&
           node_is_kept(stored, found, "baseline", "baseline_node") &&
           node_is_kept(stored, found, "candidate", "candidate_node");
}

Status recheck_product(const json_t *description, int64_t culprit, const json_t *head, Error *err) {
    const char *side = member_text(description, JOB_STORED_SIDE);
    const char *text = side ?: member_text(description, JOB_STORED_CULPRIT);
    if (!text)
        return OK;
    json_auto_t *stored = json_loads(text, JSON_ALLOW_NUL, NULL);
    if (!stored)
        return FAIL(err, ERR_INVALID, "the stored report cannot be read");
    if (side)
        return side_recheck(stored, json_object_get(head, "result"), err);
    const json_t *found = json_array_get(json_object_get(head, "culprits"), (size_t)culprit);
    if (culprit_matches(stored, found))
        return OK;
    return FAIL(err, ERR_INVALID,
                "computed again, it no longer matches the stored culprit, but is \"%.400s\"" ADVICE,
                member_text(found, "message") ?: "");
}
