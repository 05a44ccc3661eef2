/* The stepper and the value store, on a chain in which step k gives x times k + 2. */
#include "unit.h"

#include "eval/stepper.h"
#include "eval/store.h"

enum { ELEMENTS = 4096, BYTES = ELEMENTS * sizeof(float) };

typedef struct Chain {
    const Plan *plan;
    Value *x;
} Chain;

static Tensor *filled(Ctx *cx, double value) {
    return tensor_expand(cx, tensor_scalar(cx, DT_F32, value), SHAPE(ELEMENTS));
}

/* With `block`, the last step of each so many adds the result of the block before, in place of x. */
static Chain residual_chain_build(Ctx *cx, int length, int block) {
    static const Opset opset = {"", 18};
    Node *nodes = CTX_NEW(cx, Node, (size_t)length);
    const char *last = "x";
    for (int k = 0; k < length; k++) {
        const char **names = CTX_NEW(cx, const char *, 3);
        names[0] = last;
        names[1] = block && k > block && (k + 1) % block == 0 ? nodes[k - block].name : "x";
        names[2] = last = ctx_printf(cx, "r%d", k);
        nodes[k] = (Node){last, "Add", "", "", names, names + 2, NULL, 2, 1, 0};
    }
    ValueInfo *ends = CTX_NEW(cx, ValueInfo, 2);
    ends[0] = (ValueInfo){"x", {.dtype = DT_F32, .shape = *SHAPE(ELEMENTS)}};
    ends[1] = (ValueInfo){last, ends[0].type};
    Model *model = CTX_NEW(cx, Model, 1);
    *model = (Model){10,
                     "",
                     {&opset, 1},
                     {"chain", nodes, .inputs = ends, .outputs = ends + 1, .node_count = length,
                      .input_count = 1, .output_count = 1}};
    Chain chain = {.x = filled(cx, 1)};
    assert_ok(plan_build(cx, model, 0, &chain.plan));
    return chain;
}

static Chain chain_build(Ctx *cx, int length) {
    return residual_chain_build(cx, length, 0);
}

static int slot_of(const Chain *chain, int step) {
    return chain->plan->steps[step].outputs[0];
}

static int64_t finish(Stepper *stepper) {
    while (!stepper_done(stepper))
        assert_ok(stepper_step(stepper));
    return tensor_get_int(stepper_value(stepper, stepper->plan->outputs[0].slot), ELEMENTS - 1);
}

static void a_stepper_frees_values_after_their_last_use(void **state) {
    Ctx *cx = *state;
    Chain chain = chain_build(cx, 50);
    size_t before = cx->heap.peak = cx->heap.used;
    Stepper stepper;
    assert_ok(stepper_open(&stepper, cx, chain.plan, &chain.x));
    assert_int_equal(finish(&stepper), 51);
    stepper_close(&stepper);
    assert_in_range(cx->heap.peak - before, 2 * BYTES, 3 * BYTES);
    assert_int_equal(cx->heap.used, before);
}

static int64_t fetch(Ctx *cx, Store *store, int slot) {
    CTX_SCOPE(cx);
    Value *value;
    assert_ok(store_get(store, slot, &value));
    return tensor_get_int(value, 0);
}

static void a_store_recomputes_what_its_budget_cannot_hold(void **state) {
    Ctx *cx = *state;
    Chain chain = chain_build(cx, 40);
    size_t before = cx->heap.peak = cx->heap.used;
    Store *store;
    Rng rng = {5};
    assert_ok(store_open(cx, chain.plan, &chain.x, 4 * BYTES, &store));
    for (int round = 0; round < 200; round++) {
        int step = (int)random_below(&rng, 40);
        assert_int_equal(fetch(cx, store, slot_of(&chain, step)), step + 2);
    }
    store_close(&store);
    assert_in_range(cx->heap.peak - before, 4 * BYTES, 6 * BYTES);
    assert_int_equal(cx->heap.used, before);
}

static void a_store_drops_what_was_used_longest_ago(void **state) {
    Ctx *cx = *state;
    Chain chain = chain_build(cx, 4);
    CLEANUP(store_close) Store *store = NULL;
    assert_ok(store_open(cx, chain.plan, &chain.x, 2 * BYTES, &store));
    /* Planted values differ from computed ones, which shows which were kept. */
    store_put(store, slot_of(&chain, 0), filled(cx, 100));
    store_put(store, slot_of(&chain, 1), filled(cx, 200));
    assert_int_equal(fetch(cx, store, slot_of(&chain, 0)), 100);
    store_put(store, slot_of(&chain, 3), filled(cx, 400));
    assert_int_equal(fetch(cx, store, slot_of(&chain, 1)), 101);
    store_forget(store, slot_of(&chain, 0));
    assert_int_equal(fetch(cx, store, slot_of(&chain, 0)), 2);
}

static void a_store_drops_light_values_before_dear_ones(void **state) {
    Ctx *cx = *state;
    Chain chain = chain_build(cx, 40);
    CLEANUP(store_close) Store *store = NULL;
    assert_ok(store_open(cx, chain.plan, &chain.x, 20 * BYTES, &store));
    assert_int_equal(fetch(cx, store, slot_of(&chain, 39)), 41);
    /* A long chain of light steps is dear at every seventh, so no value is far from one that is kept. */
    for (int step = 39; step >= 0; step--) {
        uint64_t before = cx->elements;
        assert_int_equal(fetch(cx, store, slot_of(&chain, step)), step + 2);
        assert_in_range(cx->elements - before, 0, 6 * ELEMENTS);
    }
}

static void a_store_keeps_a_residual_until_it_is_read(void **state) {
    Ctx *cx = *state;
    Chain chain = residual_chain_build(cx, 40, 4);
    CLEANUP(store_close) Store *store = NULL;
    assert_ok(store_open(cx, chain.plan, &chain.x, 5 * BYTES / 2, &store));
    uint64_t before = cx->elements;
    assert_int_equal(fetch(cx, store, slot_of(&chain, 39)), 8 * 512 - 3); /* each block takes y to 2y + 3 */
    assert_int_equal(cx->elements - before, 40 * ELEMENTS);
}

typedef struct Supply {
    int slot;
    Value *value;
} Supply;

static Status supply(void *owner, int slot, Value **value) {
    const Supply *given = owner;
    *value = slot == given->slot ? given->value : NULL;
    return OK;
}

static void a_supplier_stands_in_for_a_step(void **state) {
    Ctx *cx = *state;
    Chain chain = chain_build(cx, 5);
    CLEANUP(store_close) Store *store = NULL;
    Supply given = {slot_of(&chain, 2), filled(cx, 50)};
    assert_ok(store_open(cx, chain.plan, &chain.x, 0, &store));
    store_set_supplier(store, supply, &given);
    assert_int_equal(fetch(cx, store, slot_of(&chain, 4)), 52);
    assert_int_equal(fetch(cx, store, slot_of(&chain, 1)), 3);
}

static void a_store_carries_on_after_meeting_the_memory_limit(void **state) {
    Ctx *cx = *state;
    Chain chain = chain_build(cx, 10);
    CLEANUP(store_close) Store *store = NULL;
    Value *value;
    assert_ok(store_open(cx, chain.plan, &chain.x, 0, &store));
    cx->heap.limit = cx->heap.used + 5 * BYTES;
    assert_int_equal(store_get(store, slot_of(&chain, 9), &value), ERR_LIMIT);
    cx->heap.limit = 0;
    assert_int_equal(fetch(cx, store, slot_of(&chain, 9)), 11);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_stepper_frees_values_after_their_last_use),
        CONTEXT_TEST(a_store_recomputes_what_its_budget_cannot_hold),
        CONTEXT_TEST(a_store_drops_what_was_used_longest_ago),
        CONTEXT_TEST(a_store_drops_light_values_before_dear_ones),
        CONTEXT_TEST(a_store_keeps_a_residual_until_it_is_read),
        CONTEXT_TEST(a_supplier_stands_in_for_a_step),
        CONTEXT_TEST(a_store_carries_on_after_meeting_the_memory_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
