/* lockstep serve, and the worker that it starts. */
#include <regex.h>

#include "base/machine.h"
#include "cli.h"
#include "daemon.h"
#include "jobs/worker.h"
#include "settings.h"

#define AT(field) offsetof(Config, field)

static const Setting serve_settings[] = {
    {"listen", SETTING_TEXT, AT(listen), "HOST:PORT", "127.0.0.1:8080",
     "where to listen; port 0 takes a free one"},
    DATA_SETTING(Config),
    {"public-url", SETTING_TEXT, AT(public_url), "URL", NULL, "where clients reach the server, for links"},
    {"tls-cert", SETTING_TEXT, AT(tls_cert), "FILE", NULL, "serve HTTPS with this PEM certificate chain"},
    {"tls-key", SETTING_TEXT, AT(tls_key), "FILE", NULL, "the certificate's PEM key"},
    {"allow-unauthenticated", SETTING_FLAG, AT(allow_unauthenticated), NULL, NULL,
     "without tokens, serve everyone, and not just this user"},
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

/* It goes into headers, Markdown and HTML, so it may hold nothing that has a meaning there. */
static Status public_url_settle(Config *config, Text *url, Error *err) {
    regex_t form;
    regmatch_t match[2];
    if (regcomp(&form, "^(https?://[][a-z0-9.:_-]+(/[a-z0-9._~%+=,@:-]+)*)/*$", REG_EXTENDED | REG_ICASE) !=
        0)
        return FAIL_MEMORY(err);
    bool fits = regexec(&form, config->public_url, COUNT_OF(match), match, 0) == 0;
    regfree(&form);
    if (!fits)
        return FAIL(err, ERR_INVALID, "public-url must be as https://example.org/lockstep, not '%s'",
                    config->public_url);
    text_append(url, config->public_url, (size_t)match[1].rm_eo);
    config->public_url = text_string(url);
    return text_status(url, err);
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
    LOCAL_TEXT(url);
    if (config.public_url)
        TRY(public_url_settle(&config, &url, err));
    if (!config.threads)
        config.threads = machine_cores();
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
