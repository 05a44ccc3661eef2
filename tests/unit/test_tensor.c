/* The walker and data movement against plain index arithmetic, and who owns a value. */
#include "unit.h"

#include "tensor/move.h"

static Shape random_shape(Rng *rng, size_t most_rank, size_t most_dim) {
    Shape shape = {.rank = (int)random_below(rng, most_rank + 1)};
    for (int k = 0; k < shape.rank; k++)
        shape.dims[k] = random_below(rng, 20) ? 1 + (int64_t)random_below(rng, most_dim) : 0;
    return shape;
}

static int64_t plain_offset(const Shape *shape, const Strides *strides, size_t position) {
    int64_t offset = 0;
    for (int k = shape->rank - 1; k >= 0; position /= (size_t)shape->dims[k--])
        offset += (int64_t)(position % (size_t)shape->dims[k]) * strides->of[k];
    return offset;
}

static void any_range_of_a_walk_visits_its_elements_in_order(void **state) {
    (void)state;
    Rng rng = {3};
    for (int round = 0; round < 3000; round++) {
        Shape shape = random_shape(&rng, 5, 4);
        Strides strides[2];
        shape_strides(&shape, strides[0].of);
        for (int k = 0; k < shape.rank; k++)
            strides[1].of[k] = strides[0].of[k] * ((int64_t)random_below(&rng, 4) - 1);
        Walk walk;
        walk_init(&walk, &shape, 2, strides);
        size_t at = random_below(&rng, walk.count + 1), end = at + random_below(&rng, walk.count - at + 1);
        for (WalkRun run = walk_range(&walk, at, end); walk_next(&walk, &run);) {
            assert_int_equal(run.position, at);
            for (int64_t k = 0; k < (int64_t)run.length; k++, at++) {
                assert_int_equal(run.offsets[0] + k * walk.steps[0], at);
                assert_int_equal(run.offsets[1] + k * walk.steps[1], plain_offset(&shape, &strides[1], at));
            }
        }
        assert_int_equal(at, end);
    }
}

static void a_broadcast_bias_is_walked_in_whole_rows(void **state) {
    (void)state;
    Walk walk;
    walk_init(&walk, SHAPE(2, 3, 1, 4, 5), 2,
              (Strides[]){strides_broadcast(SHAPE(2, 3, 1, 4, 5), 5), strides_broadcast(SHAPE(4, 5), 5)});
    assert_true(shape_equal(&walk.shape, SHAPE(6, 20)));
}

static void check_transposition(Ctx *cx, Rng *rng, DType dtype, const Shape *shape) {
    CTX_SCOPE(cx);
    size_t size = dtype_size(dtype), bytes = (size_t)shape_product(shape, 0, shape->rank) * size;
    uint8_t *misaligned = (uint8_t *)ctx_scratch(cx, bytes + 1, 1) + 1;
    for (size_t k = 0; k < bytes; k++)
        misaligned[k] = (uint8_t)rng_next(rng);
    int perm[MAX_RANK] = {0};
    for (int k = 0; k < shape->rank; k++) {
        size_t other = random_below(rng, (size_t)k + 1);
        perm[k] = perm[other];
        perm[other] = k;
    }
    Tensor *y = tensor_transpose(cx, tensor_borrow(cx, dtype, shape, (Bytes){misaligned, bytes}), perm);
    assert_non_null(y);
    Strides own, strides = {{0}};
    shape_strides(shape, own.of);
    for (int k = 0; k < shape->rank; k++)
        strides.of[k] = own.of[perm[k]];
    for (size_t k = 0; k < y->count; k++)
        if (memcmp((char *)y->data + k * size,
                   misaligned + (size_t)plain_offset(&y->shape, &strides, k) * size, size) != 0)
            fail_msg("element %zu of %s is wrong", k, shape_text(&y->shape).text);
}

static void transpositions_of_every_size_are_right(void **state) {
    static const DType dtypes[] = {DT_U8, DT_F16, DT_F32, DT_I64, DT_C128};
    Rng rng = {4};
    for (int round = 0; round < 400; round++) {
        Shape shape = round % 2 ? random_shape(&rng, 6, 4) : random_shape(&rng, 3, 40);
        check_transposition(*state, &rng, dtypes[round % 5], &shape);
    }
    for (int round = 0; round < 10; round++) /* large enough for several tasks */
        check_transposition(*state, &rng, dtypes[round % 5], SHAPE(3, 130, 260));
}

static void a_view_keeps_its_data_alive_and_no_longer(void **state) {
    Ctx *cx = *state;
    Tensor *view;
    {
        CTX_SCOPE(cx);
        Tensor *x = tensor_from(cx, DT_I32, SHAPE(2, 2), (int32_t[]){1, 2, 3, 4});
        view = value_retain(tensor_window(cx, tensor_reshape(cx, x, SHAPE(4)), 2, SHAPE(2)));
        assert_ptr_equal(view->data, (int32_t *)x->data + 2);
        assert_null(tensor_window(cx, x, 3, SHAPE(2)));
    }
    assert_int_equal(tensor_get_int(view, 1), 4);
    assert_int_equal(value_footprint(view), 16);
    value_release(view);
    assert_int_equal(cx->heap.used, 0);
}

static void empty_values_are_real(void **state) {
    Ctx *cx = *state;
    Tensor *empty = tensor_new(cx, DT_F32, SHAPE(0));
    assert_false(value_is_abstract(empty));
    assert_false(value_is_abstract(value_none(cx)));
    assert_false(value_is_abstract(value_map(cx, empty, empty)));
    assert_false(value_is_abstract(value_sequence(cx, DT_F32, &empty, 0)));
    assert_true(value_is_abstract(value_sequence(cx, DT_F32, NULL, 0)));
}

static void sizes_that_could_overflow_are_refused(void **state) {
    Ctx *cx = *state;
    assert_null(tensor_new(cx, DT_F32, SHAPE(0, INT64_MAX / 2, 4)));
    assert_null(tensor_new(cx, DT_F32, SHAPE(-1, -1)));
    assert_null(tensor_abstract(cx, DT_F32, SHAPE(DIM_UNKNOWN, 1L << 32, 1L << 32)));
    assert_null(ctx_scratch(cx, SIZE_MAX / 2, 4));
    cx->heap.limit = 1 << 16;
    assert_null(ctx_alloc(cx, 1 << 16, 2));
    assert_int_equal(cx->err.status, ERR_LIMIT);
}

static void symbols_pass_through_broadcasting(void **state) {
    Ctx *cx = *state;
    int64_t batch, again, length;
    assert_ok(ctx_symbol(cx, "batch", &batch));
    assert_ok(ctx_symbol(cx, "length", &length));
    assert_ok(ctx_symbol(cx, "batch", &again));
    assert_string_equal(ctx_symbol_name(cx, length), "length");
    Shape shape;
    assert_ok(
        shape_broadcast(SHAPE(batch, batch, batch, 5), SHAPE(again, 1, length, length), &shape, &cx->err));
    assert_true(shape_equal(&shape, SHAPE(batch, batch, DIM_UNKNOWN, 5)));
    assert_int_equal(shape_broadcast(SHAPE(2), SHAPE(3), &shape, &cx->err), ERR_INVALID);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_range_of_a_walk_visits_its_elements_in_order),
        cmocka_unit_test(a_broadcast_bias_is_walked_in_whole_rows),
        CONTEXT_TEST(transpositions_of_every_size_are_right),
        CONTEXT_TEST(a_view_keeps_its_data_alive_and_no_longer),
        CONTEXT_TEST(empty_values_are_real),
        CONTEXT_TEST(sizes_that_could_overflow_are_refused),
        CONTEXT_TEST(symbols_pass_through_broadcasting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
