/* Matching by value, which reports show only through the culprits that it finds. */
#include "unit.h"

#include "compare/likeness.h"
#include "tensor/move.h"

#define FLOATS(cx, ...)                                                                                      \
    tensor_from(cx, DT_F32, SHAPE(COUNT_OF(((float[]){__VA_ARGS__}))), (float[]){__VA_ARGS__})

static Tensor *random_tensor(Ctx *cx, Rng *rng, const Shape *shape) {
    Tensor *x = tensor_new(cx, DT_F32, shape);
    for (size_t k = 0; k < x->count; k++)
        tensor_set(x, k, rng_normal(rng));
    return x;
}

static Sketch sketch_of(Ctx *cx, Tensor *x) {
    Sketch sketch;
    assert_ok(sketch_take(cx, x, &sketch));
    return sketch;
}

static Likeness measure(Ctx *cx, Tensor *expected, Tensor *got, double limit) {
    Sketch sketch = sketch_of(cx, expected), other = sketch_of(cx, got);
    Likeness likeness;
    assert_ok(likeness_measure(cx, expected, &sketch, got, limit, &likeness));
    if (likeness.distance <= limit)
        assert_true(sketch_distance(&sketch, &other) <= likeness.distance);
    return likeness;
}

static void assert_found(Ctx *cx, Tensor *expected, Tensor *got) {
    Likeness likeness = measure(cx, expected, got, 1e-3);
    assert_true(likeness.distance == 0);
    assert_true(value_identical(layout_apply(cx, &likeness.layout, expected, &got->shape), got));
}

static void test_layouts_are_found_in_both_directions(void **state) {
    Ctx *cx = *state;
    Tensor *x = random_tensor(cx, &(Rng){1}, SHAPE(2, 40, 1, 6, 40));
    static const int perms[][5] = {{0, 1, 2, 3, 4}, {0, 3, 4, 1, 2}, {0, 4, 2, 3, 1}, {2, 4, 3, 1, 0}};
    for (size_t k = 0; k < COUNT_OF(perms); k++) {
        Tensor *y = tensor_transpose(cx, x, perms[k]);
        const int64_t *dims = y->shape.dims;
        Tensor *merged = tensor_reshape(cx, y, SHAPE(dims[0] * dims[1], dims[2], dims[3] * dims[4]));
        assert_found(cx, x, y);
        assert_found(cx, x, merged);
        assert_found(cx, merged, x);
    }
    assert_true(measure(cx, x, random_tensor(cx, &(Rng){2}, &x->shape), 1e-3).distance > 1e-3);
}

static void test_special_values(void **state) {
    Ctx *cx = *state;
    Tensor *masked = FLOATS(cx, 3, 4, -1e4F), *zeros = FLOATS(cx, 0, 0), *odd = FLOATS(cx, NAN, INFINITY, 2);
    assert_true(measure(cx, masked, FLOATS(cx, 3, 4.5F, -INFINITY), 1).distance == 0.1);
    assert_true(measure(cx, FLOATS(cx, 3, -INFINITY), FLOATS(cx, 3, -1e9F), 1).distance == 0);
    assert_true(isinf(measure(cx, masked, FLOATS(cx, 3, 4, 0), 1).distance));
    assert_true(isinf(measure(cx, masked, FLOATS(cx, 3, -1e4F, -1e4F), 1).distance));
    assert_true(measure(cx, FLOATS(cx, 8000, -6000), FLOATS(cx, 8000, -7000), 1).distance == 0.1);
    assert_true(measure(cx, zeros, FLOATS(cx, 0, -0.0F), 0).distance == 0);
    assert_true(isinf(measure(cx, zeros, FLOATS(cx, 0, 1e-30F), 1).distance));
    assert_true(measure(cx, odd, FLOATS(cx, NAN, INFINITY, 3), 1).distance == 0.5);
    assert_true(isinf(measure(cx, odd, FLOATS(cx, 1, INFINITY, 2), 1).distance));
    assert_true(isinf(measure(cx, odd, FLOATS(cx, NAN, -INFINITY, 2), 1).distance));

    Tensor *large = tensor_from(cx, DT_I64, SHAPE(1), &(int64_t){INT64_MAX});
    assert_true(measure(cx, large, tensor_from(cx, DT_I64, SHAPE(1), &(int64_t){INT64_MAX - 1}), 0).distance >
                0);
}

static void test_index_agrees_with_a_full_search(void **state) {
    enum { COUNT = 600, MOST = 5 };
    Ctx *cx = *state;
    Rng rng = {3};
    Sketch *sketches = CTX_NEW(cx, Sketch, COUNT);
    for (int k = 0; k < COUNT; k++)
        sketches[k] = sketch_of(cx, random_tensor(cx, &rng, SHAPE(20 + k % 2)));
    SketchIndex index;
    assert_ok(sketch_index_build(cx, sketches, COUNT, &index));
    for (int query = 0; query < COUNT; query++) {
        double limit = (double[]){0, 0.02, 0.1, 3}[query / 2 % 4];
        int found[MOST], count = sketch_index_find(&index, &sketches[query], limit, found, MOST);
        assert_true(count > 0 && found[0] == query);
        double reach = count == MOST ? sketch_distance(&sketches[found[MOST - 1]], &sketches[query]) : limit;
        int within = 0;
        for (int k = 0; k < COUNT; k++)
            within += sketch_distance(&sketches[k], &sketches[query]) <= reach;
        assert_true(within == count && reach <= limit);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(test_layouts_are_found_in_both_directions),
        CONTEXT_TEST(test_special_values),
        CONTEXT_TEST(test_index_agrees_with_a_full_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
