/* lockstep serve, and the worker that it starts. */
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "cli.h"
#include "daemon.h"
#include "jobs/worker.h"
#include "settings.h"
#include "store/disk.h"

#define AT(field) offsetof(Config, field)

static const Setting serve_settings[] = {
    {"listen", SETTING_TEXT, AT(listen), "HOST:PORT", "127.0.0.1:8080",
     "where to listen; port 0 takes a free one"},
    DATA_SETTING(Config),
    {"tls-cert", SETTING_TEXT, AT(tls_cert), "FILE", NULL, "serve HTTPS with this PEM certificate chain"},
    {"tls-key", SETTING_TEXT, AT(tls_key), "FILE", NULL, "the certificate's PEM key"},
    {"allow-unauthenticated", SETTING_FLAG, AT(allow_unauthenticated), NULL, NULL,
     "listen beyond loopback although there are no tokens"},
    {"allow-host", SETTING_TEXT, AT(allow_host), "NAME,...", NULL, "host names to answer to without tokens"},
    {"workers", SETTING_COUNT, AT(workers), "N", "2", "runs at once", true},
    {"threads", SETTING_COUNT, AT(threads), "N", NULL, "the most threads of a run (default: every core)",
     true},
    {"memory-limit", SETTING_SIZE, AT(memory_limit), "SIZE", NULL,
     "the most memory of a run (default: 80% of the machine's, shared among the workers)", true},
    {"time-limit", SETTING_TIME, AT(time_limit), "TIME", "1h", "the longest a run may take", true},
    {"max-scratch", SETTING_SIZE, AT(max_scratch), "SIZE", "64G",
     "the most disk that a run's own files may take", true},
    {"worker-launcher", SETTING_TEXT, AT(worker_launcher), "COMMAND", NULL,
     "start each worker through this shell command, as srun"},
    {"max-upload", SETTING_SIZE, AT(max_upload), "SIZE", "64G", "the largest request", true},
    {"max-queue", SETTING_COUNT, AT(max_queue), "N", "1000", "the most runs that may wait", true},
    {"max-connections", SETTING_COUNT, AT(max_connections), "N", "1000", "the most clients at once", true},
    {"idle-timeout", SETTING_TIME, AT(idle_timeout), "TIME", "60", "drop a client that is silent this long",
     true},
    {"min-free", SETTING_SIZE, AT(min_free), "SIZE", "64M", "disk space that uploads must leave"},
    {"max-age", SETTING_TIME, AT(max_age), "TIME", NULL, "remove runs this old, as 90d (default: never)"},
    {"quota", SETTING_SIZE, AT(quota), "SIZE", NULL,
     "remove the oldest runs to stay within this (default: none)"},
    {"grace", SETTING_TIME, AT(grace), "TIME", "10m", "how long new runs and unused blobs are spared"},
    {"drain-time", SETTING_TIME, AT(drain_time), "TIME", "60", "how long runs may go on after SIGTERM"},
    {0},
};

static int64_t machine_memory(void) {
    int64_t memory = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    char limit[32] = "";
    CLEANUP(stream_close) FILE *container = fopen("/sys/fs/cgroup/memory.max", "re");
    int64_t allowed = container && fgets(limit, sizeof limit, container) ? strtoll(limit, NULL, 10) : 0;
    return allowed > 0 ? MIN(memory, allowed) : memory;
}

static Status serve(int argc, char **argv, Error *err) {
    static const Usage usage = {
        "Usage: lockstep serve [OPTIONS]\n\n"
        "Serves the HTTP API and the viewer until SIGTERM. Each option can also be given\n"
        "in the environment: --max-upload as LOCKSTEP_MAX_UPLOAD, and so on.",
        serve_settings};
    Config config = {0};
    Words words;
    TRY(settings_parse(&usage, argc, argv, &config, 0, &words, err));
    if (words.helped)
        return OK;
    cpu_set_t cores;
    if (!config.threads)
        config.threads = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    if (!config.memory_limit)
        config.memory_limit = machine_memory() / 5 * 4 / config.workers;
    return daemon_serve(&config, err);
}

int command_serve(int argc, char **argv) {
    Error err;
    return settings_exit(serve(argc, argv, &err), &err);
}

static Status work(int argc, char **argv, Error *err) {
    static const Setting none[] = {{0}};
    static const Usage usage = {"Usage: lockstep worker JOB_FOLDER\n\nDoes one job. The daemon starts it.",
                                none};
    Words words;
    TRY(settings_parse(&usage, argc, argv, NULL, 1, &words, err));
    if (words.helped)
        return OK;
    return words.count ? worker_work(words.items[0], err) : FAIL(err, ERR_INVALID, "name the job's folder");
}

int command_worker(int argc, char **argv) {
    Error err;
    return settings_exit(work(argc, argv, &err), &err);
}
