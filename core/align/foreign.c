#include "align/foreign.h"

static Status pair_foreign(Ctx *cx, const Foreign *foreign, Pairing *pairing) {
    int theirs = foreign->plans[BASELINE]->slot_count, ours = foreign->plans[CANDIDATE]->slot_count;
    *pairing = (Pairing){.same = indices_new(cx, ours),
                         .first = indices_new(cx, theirs),
                         .peer = indices_new(cx, ours),
                         .peer_of = indices_new(cx, theirs)};
    NEED(cx, pairing->same && pairing->first && pairing->peer && pairing->peer_of);
    for (int side = BASELINE; side <= CANDIDATE; side++)
        TRY(topology_build(cx, foreign->plans[side], &pairing->sides[side]));
    for (int base = 0; base < theirs; base++) {
        pairing->first[base] = pairing->sides[BASELINE].root[base];
        if (foreign->peers[base] < 0)
            continue;
        pairing->peer_of[base] = pairing->sides[CANDIDATE].root[foreign->peers[base]];
        pairing->peer[pairing->peer_of[base]] = pairing->first[base];
    }
    return OK;
}

Status foreign_open(Foreign *foreign, Ctx *cx) {
    Oracle *oracle = &foreign->oracle;
    TRY(pair_foreign(cx, foreign, &foreign->twins.pairing));
    for (int side = BASELINE; side <= CANDIDATE; side++)
        TRY(store_open(cx, foreign->plans[side], foreign->inputs[side], store_budget(cx),
                       &foreign->stores[side]));
    store_set_supplier(foreign->stores[BASELINE], foreign->supplier, foreign->owner);
    TRY(oracle_open(cx, foreign->plans[BASELINE], foreign->stores[BASELINE], oracle));
    TRY(oracle_finish(cx, oracle));
    NEED(cx, oracle->limits = CTX_NEW(cx, double, (size_t)oracle->plan->slot_count + 1));
    for (int base = 0; base < oracle->plan->slot_count; base++) {
        oracle->limits[base] = foreign->limit(foreign->owner, base, oracle->outlines[base].dtype);
        if (foreign->twins.pairing.peer_of[base] < 0)
            oracle->reach = MAX(oracle->reach, oracle->limits[base]);
    }
    foreign->al = (Alignment){cx, &foreign->twins, .oracle = oracle, foreign->stores[CANDIDATE]};
    return align_open(&foreign->al, foreign->inputs[CANDIDATE], store_budget(cx) / 2);
}

void foreign_close(Foreign *foreign) {
    align_close(&foreign->al);
    store_close(&foreign->stores[BASELINE]);
    store_close(&foreign->stores[CANDIDATE]);
}
