/* Conversions between dtypes and lanes. */
#include <math.h>
#include <string.h>

#include "base/rng.h"
#include "tensor/lane.h"
#include "tensor/minifloat.h"
#include "unit.h"

static const DType narrow_floats[] = {DT_F16,    DT_BF16,       DT_F8E4M3FN, DT_F8E4M3FNUZ,
                                      DT_F8E5M2, DT_F8E5M2FNUZ, DT_F4E2M1};

static double stored_as(DType dtype, double value) {
    uint64_t stored = 0;
    lane_store(LANE_F64, &value, dtype, &stored, 1);
    lane_load(LANE_F64, &value, dtype, &stored, 1, 1);
    return value;
}

static void lanes_and_limits_hold(void **state) {
    (void)state;
    for (DType dtype = DT_F32; dtype < DT_COUNT; dtype++) {
        const DTypeInfo *info = dtype_info(dtype);
        assert_int_equal(info->lane != LANE_NONE, dtype_in(dtype, TYPES_REAL));
        if (info->lane != LANE_NONE) {
            assert_true(stored_as(dtype, info->lowest) == info->lowest);
            assert_true(stored_as(dtype, info->highest) == info->highest);
        }
    }
}

/* For each pair of neighbouring values: both are exact, and a tie goes to the even code. */
static void narrow_floats_round_to_nearest_even(void **state) {
    (void)state;
    for (size_t k = 0; k < COUNT_OF(narrow_floats); k++) {
        DType dtype = narrow_floats[k];
        for (uint16_t code = 0; narrow_float_decode(dtype, code) < dtype_info(dtype)->highest; code++) {
            double low = narrow_float_decode(dtype, code);
            double high = narrow_float_decode(dtype, code + 1);
            double tie = (low + high) / 2;
            assert_true(low < high && stored_as(dtype, low) == low && stored_as(dtype, -high) == -high);
            assert_true(stored_as(dtype, tie) == (code % 2 ? high : low));
            assert_true(stored_as(dtype, nextafter(tie, 0)) == low);
            assert_true(stored_as(dtype, nextafter(tie, INFINITY)) == high);
        }
    }
}

static void fast_paths_equal_the_codec(void **state) {
    (void)state;
    Rng rng = {1};
    for (int round = 0; round < 2000; round++) {
        DType dtype = round % 2 ? DT_F16 : DT_BF16;
        float values[19];
        uint16_t codes[19];
        for (size_t k = 0; k < COUNT_OF(values); k++)
            memcpy(&values[k], &(uint32_t){(uint32_t)rng_next(&rng)}, sizeof(float));
        lane_store(LANE_F32, values, dtype, codes, COUNT_OF(values));
        for (size_t k = 0; k < COUNT_OF(values); k++)
            assert_true(isnan(values[k]) ? isnan(narrow_float_decode(dtype, codes[k]))
                                         : codes[k] == narrow_float_encode(dtype, values[k], false));
    }
}

static void overflow_follows_the_format(void **state) {
    (void)state;
    assert_true(stored_as(DT_F16, 65519) == 65504 && stored_as(DT_F16, 65520) == INFINITY);
    assert_true(stored_as(DT_F8E4M3FN, -INFINITY) == -448 && stored_as(DT_F4E2M1, 100) == 6);
    assert_true(isnan(narrow_float_decode(DT_F8E4M3FN, narrow_float_encode(DT_F8E4M3FN, 1000, false))));
    assert_true(narrow_float_decode(DT_F8E5M2, narrow_float_encode(DT_F8E5M2, 1e9, false)) == INFINITY);
    assert_int_equal(narrow_float_encode(DT_F8E4M3FNUZ, -1e-9, true), 0);
    assert_true(stored_as(DT_F8E8M0, 4) == 4 && stored_as(DT_F8E8M0, 4.1) == 8);
}

static void integers_truncate_and_wrap(void **state) {
    (void)state;
    assert_true(stored_as(DT_I32, -2.9) == -2 && stored_as(DT_I64, NAN) == 0);
    assert_true(stored_as(DT_U8, 257) == 1 && stored_as(DT_I4, 9) == -7 && stored_as(DT_U2, -1) == 3);
    assert_true(stored_as(DT_I32, INFINITY) == INT32_MAX && stored_as(DT_I64, -1e30) == (double)INT64_MIN);
    assert_true(stored_as(DT_BOOL, 0.25) == 1 && stored_as(DT_BOOL, NAN) == 1);
}

static void strided_misaligned_loads(void **state) {
    (void)state;
    enum { COUNT = LANE_BLOCK + 3 };
    static int64_t counting[2 * COUNT], loaded[COUNT];
    static uint64_t memory[2 * COUNT + 1];
    char *stored = (char *)memory + 1;
    for (int k = 0; k < 2 * COUNT; k++)
        counting[k] = k % 127;
    const DType dtypes[] = {DT_I8, DT_F16, DT_F32, DT_I64};
    for (size_t d = 0; d < COUNT_OF(dtypes); d++) {
        lane_store(LANE_I64, counting, dtypes[d], stored, COUNT_OF(counting));
        for (int64_t stride = -2; stride <= 2; stride++) {
            int64_t start = stride < 0 ? 2 * COUNT - 1 : 1;
            const char *from = stored + (size_t)start * dtype_size(dtypes[d]);
            assert_ptr_equal(lane_view(LANE_I64, loaded, dtypes[d], from, stride, COUNT), loaded);
            for (int64_t k = 0; k < COUNT; k++)
                assert_int_equal(loaded[k], counting[start + k * stride]);
        }
    }
    assert_ptr_equal(lane_view(LANE_I64, loaded, DT_I64, counting, 1, COUNT), counting);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lanes_and_limits_hold),      cmocka_unit_test(narrow_floats_round_to_nearest_even),
        cmocka_unit_test(fast_paths_equal_the_codec), cmocka_unit_test(overflow_follows_the_format),
        cmocka_unit_test(integers_truncate_and_wrap), cmocka_unit_test(strided_misaligned_loads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
