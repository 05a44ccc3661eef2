/* Keeping room on the disk and within the quota. */
#include "api/call.h"
#include "base/links.h"
#include "store/retention.h"
#include "watch/log.h"

/* The reserve lets the database go on ending and deleting runs when uploads no longer fit. */
static bool disk_is_tight(const Service *service, int64_t coming) {
    return storage_free_space(service->store) - coming < service->config->min_free;
}

void service_sweep(Service *service, int64_t coming) {
    const Config *config = service->config;
    HOLD(&service->sweeping);
    Retention policy = {(int64_t)(config->max_age * 1000), config->quota, (int64_t)(config->grace * 1000),
                        disk_is_tight(service, coming)};
    Sweep sweep;
    Error err;
    if (retention_sweep(service->store, &policy, &sweep, &err) != OK)
        log_failure("sweep_failed", &err);
    service->over_quota = sweep.over_quota;
    meters_add(service->meters, METER_RUNS_REMOVED, "", (double)sweep.runs);
    if (sweep.bytes || sweep.runs)
        log_event("info", "swept",
                  json_pack("{s:I, s:I}", "runs", (json_int_t)sweep.runs, "bytes", (json_int_t)sweep.bytes));
}

Status room_check(const Call *call, int64_t coming) {
    Service *service = call->service;
    if (service->over_quota || disk_is_tight(service, coming))
        service_sweep(service, coming);
    if (service->over_quota)
        return REFUSE(call->request, 507,
                      "the server's disk quota is full of baselines and recent runs; try again later, or "
                      "have its operator raise --quota");
    if (disk_is_tight(service, coming))
        return REFUSE(call->request, 507,
                      "the server's disk is too full for this upload; free some space and try again");
    return OK;
}
