/* The value store: any slot of a plan on demand, within a memory budget. It keeps what fits. Beyond that it
 * drops what is quickly made again, then what was used longest ago, and last what the next steps will read.
 * It recomputes a value when asked. Steps are deterministic, so a recomputed value has the same bits. */
#pragma once

#include "eval/stepper.h"

typedef struct Store Store;

/* Lets the owner provide a slot's value in place of its step. Leaves `*value` NULL to decline. */
typedef Status (*StoreSupplier)(void *owner, int slot, Value **value);

/* What each of the few stores of a sample may keep. */
size_t store_budget(const Ctx *cx);

/* `inputs` must outlive the store. A `budget` of 0 bytes keeps everything. */
MUST_USE Status store_open(Ctx *cx, const Plan *plan, Value *const *inputs, size_t budget, Store **store);
void store_close(Store **store);
void store_set_supplier(Store *store, StoreSupplier supplier, void *owner);

/* The value belongs to the current scope. */
MUST_USE Status store_get(Store *store, int slot, Value **value);

/* The same, but NULL rather than recomputed. */
MUST_USE Status store_kept(Store *store, int slot, Value **value);

/* Runs a step afresh on the store's values, without keeping the results. They belong to the current scope. */
MUST_USE Status store_run(Store *store, const Step *step, Value ***outputs);

void store_put(Store *store, int slot, Value *value);
void store_forget(Store *store, int slot);

/* Forgets the value unless it is small: that frees little, and a shape may take the whole model to recompute.
 */
void store_release(Store *store, int slot);
