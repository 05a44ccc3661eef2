#include "formats/folder.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>

Status folder_names(const char *path, Arena *arena, Names *names, Error *err) {
    DIR *folder = opendir(path);
    if (!folder)
        return FAIL(err, ERR_IO, "cannot open '%s': %s", path, strerror(errno));
    Status status = OK;
    for (const struct dirent *item; status == OK && (item = readdir(folder));) {
        if (item->d_name[0] == '.')
            continue;
        const char *name = arena_copy(arena, item->d_name, strlen(item->d_name));
        status = name ? vec_push(names, name, err) : FAIL_MEMORY(err);
    }
    closedir(folder);
    return status;
}
