#include "http/listener.h"

#include <errno.h>
#include <math.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/parse.h"
#include "store/disk.h"
#include "watch/log.h"

/* A client that is still sending sees a reset rather than the refusal, so this much is read and dropped. */
enum { POLITE_BYTES = 256 << 20, CONNECTION_BYTES = 96 << 10 };

/* For the body of a request that is not entitled. */
enum { STRANGER_SECONDS = 10 };

static void connection_tell(void *context, struct MHD_Connection *connection, void **guest,
                            enum MHD_ConnectionNotificationCode news) {
    Listener *listener = context;
    if (news == MHD_CONNECTION_NOTIFY_CLOSED)
        guest_remove(&listener->guests, *guest);
    else
        *guest = guest_add(&listener->guests, request_socket(&(Request){connection}),
                           listener->config->idle_timeout);
}

static void request_allow(Listener *listener, const Request *request, double seconds) {
    Guest *guest =
        MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    guest_allow(&listener->guests, guest, seconds, request->entitled);
}

static enum MHD_Result request_send(Request *request) {
    if (request->refused && !request->response && reply_problem(request, NULL) != OK)
        return MHD_NO;
    request->answered = true;
    return MHD_queue_response(request->connection, request->status, request->response);
}

static enum MHD_Result request_begin(Listener *listener, Request *request) {
    request->refused = listener->handler.begin(listener->handler.context, request) != OK;
    request_allow(listener, request,
                  request->entitled ? INFINITY : fmin(listener->config->idle_timeout, STRANGER_SECONDS));
    bool waits_to_send = request_header(request, MHD_HTTP_HEADER_EXPECT) != NULL;
    if (request->refused && (waits_to_send || request_length(request) > POLITE_BYTES))
        return request_send(request);
    return MHD_YES;
}

/* libmicrohttpd cannot answer in the middle of a body, so a refusal waits for its end. */
static enum MHD_Result request_receive(Listener *listener, Request *request, const char *bytes, size_t size) {
    request->received += (int64_t)size;
    if (!request->refused)
        request->refused = listener->handler.receive(request, bytes, size) != OK;
    return request->received - POLITE_BYTES > listener->config->max_upload ? MHD_NO : MHD_YES;
}

static enum MHD_Result request_step(void *context, struct MHD_Connection *connection, const char *path,
                                    const char *method, const char *version, const char *bytes, size_t *size,
                                    void **state) {
    Listener *listener = context;
    Request *request = *state;
    (void)version;
    if (!request) {
        *state = request = malloc(sizeof *request);
        if (!request)
            return MHD_NO;
        *request =
            (Request){connection, method, path, clock_seconds(), .spool.folder = listener->spool_folder};
        listener->requests++;
        return request_begin(listener, request);
    }
    if (*size) {
        size_t taken = *size;
        *size = 0;
        return request_receive(listener, request, bytes, taken);
    }
    if (!request->refused)
        request->refused = listener->handler.answer(request) != OK;
    return request_send(request);
}

static void request_end(void *context, struct MHD_Connection *connection, void **state,
                        enum MHD_RequestTerminationCode how) {
    Listener *listener = context;
    (void)connection, (void)how;
    if (!*state)
        return;
    request_allow(listener, *state, listener->config->idle_timeout); /* for the next one's headers */
    listener->handler.end(*state);
    request_free(*state);
    *state = NULL;
    listener->requests--;
}

PRINTF_LIKE(2, 0) static void library_log(void *context, const char *format, va_list args) {
    char message[256];
    (void)context;
    vsnprintf(message, sizeof message, format, args);
    message[strcspn(message, "\n")] = 0;
    log_event("warning", "http", json_pack("{s:o}", "detail", json_text(message)));
}

static bool address_is_loopback(const struct sockaddr *address) {
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static Status address_resolve(const char *text, struct addrinfo **found, Error *err) {
    const char *colon = strrchr(text, ':');
    int64_t port;
    if (!colon || colon == text || integer_parse(colon + 1, 0, UINT16_MAX, &port, err) != OK)
        return FAIL(err, ERR_INVALID, "it must be HOST:PORT, as in 127.0.0.1:8080");
    int brackets = text[0] == '[' && colon[-1] == ']';
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", (int)(colon - text) - 2 * brackets, text + brackets);
    int fault = getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, found);
    return fault ? FAIL(err, ERR_INVALID, "%s", gai_strerror(fault)) : OK;
}

static Status socket_bind(Listener *listener, const struct addrinfo *choices, Error *err) {
    /* Of a name such as localhost, clients are surest to reach the IPv4 address. */
    const struct addrinfo *chosen = choices;
    while (chosen->ai_family != AF_INET && (choices = choices->ai_next))
        if (choices->ai_family == AF_INET)
            chosen = choices;
    listener->loopback = address_is_loopback(chosen->ai_addr);
    listener->socket = socket(chosen->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    if (listener->socket < 0 ||
        setsockopt(listener->socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(listener->socket, chosen->ai_addr, chosen->ai_addrlen) ||
        getsockname(listener->socket, (struct sockaddr *)&bound, &size))
        return FAIL(err, ERR_IO, "%s", strerror(errno));
    char host[INET6_ADDRSTRLEN + 16] = "", port[8] = "";
    getnameinfo((struct sockaddr *)&bound, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    bool six = chosen->ai_family == AF_INET6;
    snprintf(listener->url, sizeof listener->url, "%s://%s%s%s:%s",
             listener->config->tls_cert ? "https" : "http", six ? "[" : "", host, six ? "]" : "", port);
    return OK;
}

static Status pem_read(const char *path, Text *text, Error *err) {
    Bytes bytes;
    TRY(file_map(path, &bytes, err));
    text_append(text, bytes.data, bytes.size);
    file_unmap(&bytes);
    return text_status(text, err);
}

Status listener_bind(Listener *listener, const Config *config, Error *err) {
    *listener = (Listener){.config = config, .socket = -1};
    if (!config->tls_cert != !config->tls_key)
        return FAIL(err, ERR_INVALID, "give both --tls-cert and --tls-key, or neither");
    if (config->tls_cert) {
        TRY(pem_read(config->tls_cert, &listener->certificate, err));
        TRY(pem_read(config->tls_key, &listener->key, err));
    }
    struct addrinfo *found = NULL;
    Status status = address_resolve(config->listen, &found, err);
    if (status == OK) {
        status = socket_bind(listener, found, err);
        freeaddrinfo(found);
    }
    if (status != OK)
        error_prefix(err, "cannot listen on '%s'", config->listen);
    return status;
}

Status listener_start(Listener *listener, Handler handler, const char *spool_folder, Error *err) {
    const Config *config = listener->config;
    listener->handler = handler;
    listener->spool_folder = spool_folder;
    TRY(guests_open(&listener->guests, config->max_connections, err));
    if (listen(listener->socket, SOMAXCONN) != 0)
        return FAIL(err, ERR_IO, "cannot listen on '%s': %s", config->listen, strerror(errno));
    struct MHD_OptionItem tls[] = {{config->tls_cert ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0,
                                    (void *)text_string(&listener->certificate)},
                                   {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)text_string(&listener->key)},
                                   {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
                                   {MHD_OPTION_END}};
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                     MHD_USE_ERROR_LOG | (config->tls_cert ? MHD_USE_TLS : 0);
    /* clang-format off */
    listener->daemon = MHD_start_daemon(flags, 0, NULL, NULL, request_step, listener,
        MHD_OPTION_EXTERNAL_LOGGER, library_log, NULL,
        MHD_OPTION_LISTEN_SOCKET, listener->socket,
        MHD_OPTION_NOTIFY_CONNECTION, connection_tell, listener,
        MHD_OPTION_NOTIFY_COMPLETED, request_end, listener,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)config->max_connections,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)(config->idle_timeout + 0.999),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
        MHD_OPTION_ARRAY, tls,
        MHD_OPTION_END);
    /* clang-format on */
    listener->socket = -1;
    if (!listener->daemon)
        return FAIL(err, ERR_IO, "cannot start serving%s",
                    config->tls_cert ? "; check that --tls-cert and --tls-key are a matching pair in PEM"
                                     : "");
    return OK;
}

bool listener_drain(Listener *listener) {
    /* The socket comes back to us, but must stay open until the library's threads have ended. */
    if (listener->socket < 0)
        listener->socket = MHD_quiesce_daemon(listener->daemon);
    return listener->requests == 0;
}

void listener_close(Listener *listener) {
    if (listener->daemon)
        MHD_stop_daemon(listener->daemon);
    guests_close(&listener->guests);
    descriptor_close(&listener->socket);
    text_free(&listener->certificate);
    text_free(&listener->key);
}
