/* Fuzzes the API: paths, queries, cursors, forms and their options. An input is a line "METHOD PATH" and
 * a body, sent over a socket pair to a real listener and store. No worker runs. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "api/api.h"
#include "store/runs.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const Config config = {.listen = "127.0.0.1:0",
                              .allow_unauthenticated = true,
                              .max_upload = 1 << 20,
                              .max_queue = 9,
                              .max_connections = 99,
                              .idle_timeout = 9,
                              .threads = 1,
                              .memory_limit = 1 << 30,
                              .time_limit = 9};
static char folder[] = "/dev/shm/lockstep-fuzz-XXXXXX";
static Storage store;
static Meters meters = {PTHREAD_MUTEX_INITIALIZER};
static Service service = {&config, &store, NULL, &meters, "{}", SERVICE_LOCKS};
static Listener listener;
static Error err;

/* Leaves one run, with the id "run", and none of what earlier inputs stored. */
static Status store_reset(void) {
    static char rows[] =
        "{\"index\":0,\"mark\":\"~\",\"metrics\":{\"abs\":1},\"candidate\":{\"name\":\"y\"}}\n"
        "{\"index\":1,\"mark\":\"-\",\"baseline\":{\"name\":\"x\",\"kind\":\"INPUT\"}}\n";
    static char text[] = "{\"state\":\"done\",\"summary\":\"s\",\"culprits\":[{}],"
                         "\"outputs\":[{\"name\":\"y\",\"status\":\"SUCCESS\"}]}";
    CLEANUP(stream_close) FILE *head = fmemopen(text, strlen(text), "r");
    json_auto_t *labels = json_object(), *fields = json_array();
    CLEANUP(stream_close) FILE *lines = fmemopen(rows, strlen(rows), "r");
    RunRecord run;
    WRITE_TXN(txn, &store, &err);
    TRY(sql_script(txn.db, "DELETE FROM runs WHERE id != 'run'; DELETE FROM baselines WHERE name != 'main'",
                   &err));
    TRY(run_find(&txn, "run", NULL, &run));
    if (!run.seq) {
        TRY(run_insert(&txn, &(NewRun){"compare", "", NULL, NULL, labels, fields}, &run));
        TRY(run_end(&txn, run.seq, head, lines, &(bool){0}));
        TRY(sql_script(txn.db, "UPDATE runs SET id = 'run'", &err));
    }
    return txn_commit(&txn);
}

static Status service_start(void) {
    TRY(storage_open(&store, mkdtemp(folder), STORAGE_SERVE, &err));
    TRY(queue_open(&config, &store, &meters, &service.queue, &err));
    queue_stop(service.queue);
    TRY(listener_bind(&listener, &config, &err));
    return listener_start(&listener, api_handler(&service), folder, &err);
}

static void require(bool fine) {
    if (!fine) {
        printf("%s\n", err.message);
        abort();
    }
}

static void folder_remove(void) {
    disk_remove(folder);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    signal(SIGPIPE, SIG_IGN);
    require(service_start() == OK);
    return atexit(folder_remove);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *newline = memchr(data, '\n', size);
    if (!newline)
        return 0;
    size_t line = (size_t)(newline - data), body = size - line - 1;
    LOCAL_TEXT(request);
    text_append(&request, data, line);
    text_printf(&request,
                " HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: %zu\r\n"
                "Content-Type: %s\r\n\r\n",
                body,
                body && newline[1] == '-' ? "multipart/form-data; boundary=ab"
                                          : "application/x-www-form-urlencoded");
    text_append(&request, newline + 1, body);

    int ends[2];
    struct sockaddr address = {AF_UNIX};
    require(store_reset() == OK && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    require(disk_write(ends[0], request.bytes, request.length, &err) == OK &&
            shutdown(ends[0], SHUT_WR) == 0);
    require(MHD_add_connection(listener.daemon, ends[1], &address, sizeof address) == MHD_YES);
    char status[16] = "", rest[4096];
    recv(ends[0], status, sizeof status - 1, MSG_WAITALL);
    while (read(ends[0], rest, sizeof rest) > 0)
        continue;
    close(ends[0]);
    error_format(&err, ERR_IO, "the answer is %s", status);
    require(!strstr(status, " 500 "));
    while (listener.requests)
        usleep(10);
    return 0;
}
