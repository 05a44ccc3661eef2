#include "unit.h"

#include <stdatomic.h>
#include <stdio.h>

#include "base/json.h"
#include "base/text.h"

static void errors_gain_context_and_stay_terminated(void **state) {
    (void)state;
    Error err;
    assert_int_equal(FAIL(&err, ERR_INVALID, "axis %d", 3), ERR_INVALID);
    error_prefix(&err, "node '%s'", "n");
    assert_string_equal(err.message, "node 'n': axis 3");
    error_prefix(&err, "%2000d", 1);
    assert_true(strlen(err.message) < sizeof err.message);
    assert_int_equal(err.status, ERR_INVALID);
}

static void arenas_give_zeroed_aligned_separate_blocks(void **state) {
    (void)state;
    enum { BLOCKS = 300 };
    Arena arena = {0};
    Rng rng = {1};
    uint8_t *blocks[BLOCKS];
    size_t sizes[BLOCKS];
    for (size_t k = 0; k < BLOCKS; k++) {
        sizes[k] = 1 + random_below(&rng, k % 10 ? 500 : 100000);
        assert_non_null(blocks[k] = arena_alloc(&arena, sizes[k], 1));
        assert_int_equal((uintptr_t)blocks[k] % _Alignof(max_align_t), 0);
        assert_int_equal(blocks[k][0] | blocks[k][sizes[k] - 1], 0);
        memset(blocks[k], (int)(k % 255 + 1), sizes[k]);
    }
    for (size_t k = 0; k < BLOCKS; k++)
        assert_true(blocks[k][0] == k % 255 + 1 && blocks[k][sizes[k] - 1] == k % 255 + 1);
    assert_null(arena_alloc(&arena, SIZE_MAX / 2, 4));
    arena_free(&arena);
}

static void heap_blocks_never_overlap_and_all_come_back(void **state) {
    (void)state;
    enum { BLOCKS = 40 };
    Heap heap = {.limit = 64 << 20};
    Error err;
    Rng rng = {2};
    uint8_t *blocks[BLOCKS] = {0};
    size_t sizes[BLOCKS] = {0};
    for (int round = 0; round < 1500 + BLOCKS; round++) {
        size_t k = round < 1500 ? random_below(&rng, BLOCKS) : (size_t)round - 1500;
        for (size_t at = 0; blocks[k] && at < sizes[k]; at += 997)
            assert_int_equal(blocks[k][at], k);
        if (blocks[k])
            heap_free(&heap, blocks[k], sizes[k]);
        if (round >= 1500)
            continue;
        sizes[k] = 1 + random_below(&rng, 400000);
        assert_non_null(blocks[k] = heap_alloc(&heap, sizes[k], &err));
        memset(blocks[k], (int)k, sizes[k]);
    }
    assert_int_equal(heap.used, 0);
    heap_close(&heap);
}

static void the_heap_refuses_what_passes_its_limit(void **state) {
    (void)state;
    Heap heap = {.limit = 1000};
    Error err;
    void *block = heap_alloc(&heap, 1000, &err);
    assert_non_null(block);
    assert_null(heap_alloc(&heap, 1, &err));
    assert_int_equal(err.status, ERR_LIMIT);
    heap_free(&heap, block, 1000);
    assert_null(heap_alloc(&heap, SIZE_MAX, &err));
    assert_int_equal(heap.used, 0);
    assert_int_equal(heap.peak, 1000);
    heap_close(&heap);
}

static void tables_keep_the_last_index_of_each_key(void **state) {
    (void)state;
    enum { KEYS = 1000 };
    static char names[KEYS][16];
    LOCAL_TABLE(by_name);
    LOCAL_TABLE(by_hash);
    Error err;
    assert_int_equal(table_get(&by_hash, 0), -1);
    for (int k = 0; k < 2 * KEYS; k++) {
        snprintf(names[k % KEYS], sizeof names[0], "name%d", k % KEYS);
        assert_ok(table_set_name(&by_name, names[k % KEYS], k, &err));
        assert_ok(table_set(&by_hash, (uint64_t)(k % KEYS) << 40, k, &err));
    }
    for (int k = 0; k < KEYS; k++) {
        assert_int_equal(table_get_name(&by_name, names[k]), k + KEYS);
        assert_int_equal(table_get(&by_hash, (uint64_t)k << 40), k + KEYS);
    }
    assert_int_equal(by_name.count, KEYS);
    assert_int_equal(table_get_name(&by_name, "name"), -1);
}

static void a_vector_that_cannot_grow_is_unchanged(void **state) {
    (void)state;
    CLEANUP(vec_free) IntVec list = {0};
    Error err;
    for (int k = 0; k < 100; k++)
        assert_ok(vec_push(&list, k, &err));
    assert_int_equal(vec_reserve(&list, SIZE_MAX / 2, &err), ERR_MEMORY);
    int sum = 0;
    VEC_EACH (item, &list)
        sum += *item;
    assert_int_equal(sum, 4950);
}

static void text_grows_and_mends_utf8(void **state) {
    (void)state;
    LOCAL_TEXT(text);
    assert_string_equal(text_string(&text), "");
    text_printf(&text, "%5000d", 7);
    assert_int_equal(strlen(text_string(&text)), 5000);
    text_clear(&text);
    text_add_utf8(&text, "\xC3\xA9\0\xFFz\xC3", 6);
    assert_string_equal(text_string(&text), "\xC3\xA9\xEF\xBF\xBD\xEF\xBF\xBDz\xEF\xBF\xBD");
}

static void json_keeps_what_jansson_would_drop(void **state) {
    (void)state;
    json_t *list =
        json_pack("[oooo]", json_double(NAN), json_double(-INFINITY), json_double(0.5), json_text("\xFF"));
    char *text = json_dumps(list, JSON_COMPACT);
    assert_string_equal(text, "[\"NaN\",\"-Infinity\",0.5,\"\xEF\xBF\xBD\"]");
    assert_true(isnan(json_double_value(json_array_get(list, 0))));
    assert_true(json_double_value(json_array_get(list, 1)) == -INFINITY);
    free(text);
    json_decref(list);
}

static void count_task(void *context, size_t task, int thread) {
    ((atomic_int *)context)[task] += thread >= 0 && thread < 3;
}

static void a_pool_runs_each_task_once(void **state) {
    (void)state;
    enum { JOBS = 100 };
    atomic_int runs[JOBS] = {0};
    Pool *pool;
    Error err;
    assert_ok(pool_open(3, &pool, &err));
    for (size_t count = 0; count <= JOBS; count++)
        pool_run(pool, count, count_task, runs);
    pool_close(pool);
    for (int k = 0; k < JOBS; k++)
        assert_int_equal(runs[k], JOBS - k);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_gain_context_and_stay_terminated),
        cmocka_unit_test(arenas_give_zeroed_aligned_separate_blocks),
        cmocka_unit_test(heap_blocks_never_overlap_and_all_come_back),
        cmocka_unit_test(the_heap_refuses_what_passes_its_limit),
        cmocka_unit_test(tables_keep_the_last_index_of_each_key),
        cmocka_unit_test(a_vector_that_cannot_grow_is_unchanged),
        cmocka_unit_test(text_grows_and_mends_utf8),
        cmocka_unit_test(json_keeps_what_jansson_would_drop),
        cmocka_unit_test(a_pool_runs_each_task_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
