#include "store/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/checked.h"

Path path_of(const char *format, ...) {
    Path path;
    va_list args;
    va_start(args, format);
    int length = vsnprintf(path.text, sizeof path.text, format, args);
    va_end(args);
    if (length < 0 || (size_t)length >= sizeof path.text)
        path.text[0] = 0;
    return path;
}

Status disk_failure(const char *action, Error *err) {
    if (errno == ENOSPC || errno == EDQUOT)
        return FAIL(err, ERR_LIMIT, "cannot %s: the server's disk is full; free some space and try again",
                    action);
    return FAIL(err, ERR_IO, "cannot %s: %s", action, strerror(errno));
}

Status disk_write(int fd, const void *bytes, size_t size, Error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR)
            return disk_failure("write a file", err);
        done += written > 0 ? (size_t)written : 0;
    }
    return OK;
}

Status disk_sync_folder(const char *path, Error *err) {
    CLEANUP(descriptor_close) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 && fsync(fd) == 0 ? OK : disk_failure("sync a folder", err);
}

int disk_open_nameless(const char *folder) {
    Path path = path_of("%s/XXXXXX", folder);
    int fd = mkostemp(path.text, O_CLOEXEC);
    if (fd >= 0)
        unlink(path.text);
    return fd;
}

Status disk_copy(const char *from, const char *to, Error *err) {
    CLEANUP(descriptor_close) int source = open(from, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return disk_failure("read a stored file", err);
    CLEANUP(descriptor_close) int target = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    ssize_t copied = target < 0 ? -1 : 1;
    while (copied > 0)
        copied = sendfile(target, source, NULL, 1 << 30);
    return copied == 0 && fsync(target) == 0 ? OK : disk_failure("copy a stored file", err);
}

static FTS *tree_open(const char *path) {
    return fts_open((char *[]){(char *)path, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
}

void disk_remove(const char *path) {
    FTS *tree = tree_open(path);
    if (!tree)
        return;
    for (const FTSENT *entry; (entry = fts_read(tree));)
        if (entry->fts_info != FTS_D) /* a folder comes again after its content */
            (void)remove(entry->fts_path);
    fts_close(tree);
}

int64_t disk_usage(const char *path) {
    enum { LEAST_BYTES = 4096 };
    int64_t total = 0;
    FTS *tree = tree_open(path);
    if (!tree)
        return 0;
    for (const FTSENT *entry; (entry = fts_read(tree));) {
        int64_t size = entry->fts_info == FTS_F ? entry->fts_statp->st_size : 0;
        if (entry->fts_level > 0 && entry->fts_info != FTS_DP)
            total += MIN(MAX(size, (int64_t)LEAST_BYTES), INT64_MAX - total);
    }
    fts_close(tree);
    return total;
}

static int is_within(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

size_t folder_visit(const char *path, void (*visit)(void *context, const char *name), void *context) {
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, is_within, NULL);
    for (int i = 0; i < count; free(entries[i++]))
        if (visit)
            visit(context, entries[i]->d_name);
    free(entries);
    return (size_t)MAX(count, 0);
}

void descriptor_close(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

void stream_close(FILE **stream) {
    if (*stream)
        fclose(*stream);
}

int64_t clock_wall(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
