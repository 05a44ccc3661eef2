#include "daemon.h"

#include <malloc.h>
#include <math.h>
#include <signal.h>
#include <sys/resource.h>

#include "api/api.h"
#include "base/clock.h"
#include "base/file.h"
#include "jobs/sandbox.h"
#include "store/blobs.h"
#include "store/tokens.h"
#include "watch/log.h"

/* After the last run has ended, for its answer to reach the client. */
enum { FAREWELL_SECONDS = 2 };

static sigset_t stop_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    return signals;
}

/* Sleeps, unless a signal to stop comes first. */
static bool told_to_stop(double seconds) {
    sigset_t signals = stop_signals();
    struct timespec time = {(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)};
    return sigtimedwait(&signals, NULL, &time) > 0;
}

static void process_prepare(void) {
    sigset_t signals = stop_signals();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    /* With a thread for each connection, the defaults keep hold of what a burst of clients once used. */
    mallopt(M_ARENA_MAX, 4);
    mallopt(M_MMAP_THRESHOLD, 256 << 10);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    json_object_seed(0);
}

static Status exposure_check(const Service *service, const Listener *listener, Error *err) {
    bool tokens;
    READ_TXN(txn, service->store, err);
    TRY(tokens_required(&txn, &tokens));
    if (!listener->loopback && !tokens && !service->config->allow_unauthenticated)
        return FAIL(
            err, ERR_INVALID,
            "refusing to listen on '%s' without tokens, since anyone who can reach it could read and "
            "delete every run; make one with 'lockstep token create', or pass --allow-unauthenticated",
            service->config->listen);
    return OK;
}

/* Runs in progress may end and be read. Queued ones wait in the database for the next start. A second
 * signal cuts this short. */
static void service_drain(Service *service, Listener *listener) {
    double deadline = clock_seconds() + service->config->drain_time;
    log_event("info", "draining", NULL);
    service->draining = true;
    while (!queue_drain(service->queue) && clock_seconds() < deadline)
        if (told_to_stop(0.02))
            deadline = 0;
    queue_stop(service->queue);
    deadline = fmax(deadline, clock_seconds() + FAREWELL_SECONDS);
    while (!listener_drain(listener) && clock_seconds() < deadline)
        if (told_to_stop(0.02))
            deadline = 0;
}

static Status service_run(Service *service, Listener *listener, const char *spool_folder, Error *err) {
    const Config *config = service->config;
    TRY(exposure_check(service, listener, err));
    TRY(blobs_drop_strays(service->store, err));
    TRY(queue_open(config, service->store, service->meters, &service->queue, err));
    TRY(listener_start(listener, api_handler(service), spool_folder, err));
    Sandbox sandbox = sandbox_probe();
    log_event("info", "listening",
              json_pack("{s:s, s:s, s:o, s:I, s:I, s:I, s:b, s:b}", "url", listener->url, "version",
                        LOCKSTEP_VERSION, "data", json_text(service->store->folder.text), "workers",
                        (json_int_t)config->workers, "threads", (json_int_t)config->threads, "memory_limit",
                        (json_int_t)config->memory_limit, "landlock", sandbox.landlock, "seccomp",
                        sandbox.seccomp));
    do {
        service_sweep(service, 0);
        queue_tell_added(service->queue); /* in case it could not list a run when that came */
    } while (!told_to_stop(fmin(fmax(config->grace / 4, 0.05), 15)));
    service_drain(service, listener);
    return OK;
}

Status daemon_serve(const Config *config, Error *err) {
    process_prepare();
    CLEANUP(meters_free) Meters meters = {PTHREAD_MUTEX_INITIALIZER};
    LOCAL_STRING(openapi) = NULL;
    TRY(api_describe(config, &openapi, err));
    CLEANUP(storage_close) Storage store;
    TRY(storage_open(&store, config->data, STORAGE_SERVE, err));

    Service service = {config, &store, NULL, &meters, openapi, SERVICE_LOCKS};
    Path spool = path_of("%s/tmp", store.folder.text);
    Listener listener;
    Status status = listener_bind(&listener, config, err);
    if (status == OK)
        status = service_run(&service, &listener, spool.text, err);
    listener_close(&listener);
    queue_close(service.queue);
    if (status == OK)
        log_event("info", "stopped", NULL);
    return status;
}
