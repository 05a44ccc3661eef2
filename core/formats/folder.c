#include "formats/folder.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>

static int is_shown(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

Status folder_names(const char *path, Arena *arena, Names *names, Error *err) {
    struct dirent **entries;
    int count = scandir(path, &entries, is_shown, NULL);
    if (count < 0)
        return FAIL(err, ERR_IO, "cannot open '%s': %s", path, strerror(errno));
    Status status = OK;
    for (int i = 0; i < count; free(entries[i++])) {
        const char *name = arena_copy(arena, entries[i]->d_name, strlen(entries[i]->d_name));
        if (status == OK)
            status = name ? vec_push(names, name, err) : FAIL_MEMORY(err);
    }
    free(entries);
    return status;
}
