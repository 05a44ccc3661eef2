#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

Bytes line_take(Bytes *rest) {
    const uint8_t *end = rest->size ? memchr(rest->data, '\n', rest->size) : NULL;
    Bytes line = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = end ? (Bytes){end + 1, rest->size - line.size - 1} : (Bytes){0};
    return line;
}

static Status descriptor_map(int fd, const char *path, Bytes *bytes, Error *err) {
    struct stat info;
    if (fstat(fd, &info) != 0)
        return FAIL(err, ERR_IO, "cannot read '%s': %s", path, strerror(errno));
    if (!S_ISREG(info.st_mode))
        return FAIL(err, ERR_INVALID, "'%s' is %s", path,
                    S_ISDIR(info.st_mode) ? "a folder, not a file" : "not a regular file");
    const void *data = info.st_size ? mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0) : "";
    if (data == MAP_FAILED)
        return FAIL(err, ERR_IO, "cannot map '%s': %s", path, strerror(errno));
    *bytes = (Bytes){data, (size_t)info.st_size};
    return OK;
}

Status file_map(const char *path, Bytes *bytes, Error *err) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return FAIL(err, ERR_IO, "cannot open '%s': %s", path, strerror(errno));
    Status status = descriptor_map(fd, path, bytes, err);
    close(fd);
    return status;
}

void file_unmap(Bytes *bytes) {
    if (bytes->size)
        munmap((void *)bytes->data, bytes->size);
    *bytes = (Bytes){0};
}

Status file_write(const char *path, const void *data, size_t size, Error *err) {
    FILE *file = fopen(path, "wbe");
    if (!file)
        return FAIL(err, ERR_IO, "cannot create '%s': %s", path, strerror(errno));
    bool written = !size || fwrite(data, 1, size, file) == size;
    if (fclose(file) != 0 || !written)
        return FAIL(err, ERR_IO, "cannot write '%s': %s", path, strerror(errno));
    return OK;
}

Status folder_make(const char *path, Error *err) {
    char part[PATH_MAX];
    size_t length = strlen(path);
    if (length == 0 || length >= sizeof part)
        return FAIL(err, ERR_INVALID, "the folder's name is empty or too long");
    for (size_t end = 1; end <= length; end++) {
        if (path[end] != '/' && path[end] != 0)
            continue;
        memcpy(part, path, end);
        part[end] = 0;
        if (mkdir(part, 0777) != 0 && errno != EEXIST)
            return FAIL(err, ERR_IO, "cannot create the folder '%s': %s", part, strerror(errno));
    }
    return OK;
}
