/* Tensors that come as many files: an .npz, test_data_set_N folders, or any folder or archive of them. */
#include "formats/readers.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
#include "formats/folder.h"

/* Each file is mapped, and Linux gives a process 65,530 mappings by default. */
enum { MOST_MAPPED_FILES = 60000 };

/* The N of "<prefix>N<suffix>", or -1. */
static int number_between(const char *text, const char *prefix, const char *suffix) {
    size_t length = strlen(prefix);
    if (strncmp(text, prefix, length) != 0 || !isdigit((unsigned char)text[length]))
        return -1;
    char *end;
    long number = strtol(text + length, &end, 10);
    return strcmp(end, suffix) == 0 && number < ARCHIVE_MAX_MEMBERS ? (int)number : -1;
}

/* macOS adds a "._NAME" beside each file that it packs. */
static bool is_litter(const char *name) {
    return strncmp(path_file(name), "._", 2) == 0;
}

static int data_set_position(const char *name, DataRole role) {
    return number_between(path_file(name), role == DATA_INPUTS ? "input_" : "output_", ".pb");
}

static bool in_data_set(const Member *file) {
    return data_set_position(file->name, DATA_INPUTS) >= 0 ||
           data_set_position(file->name, DATA_OUTPUTS) >= 0;
}

static bool holds_one_value(const Member *file) {
    return npy_recognise(file->bytes) || path_ends_with(file->name, ".npy") ||
           path_ends_with(file->name, ".pb");
}

static bool holds_samples(const Member *file) {
    static const char *const endings[] = {".npz", ".safetensors", ".json", ".jsonl", ".json.gz", ".jsonl.gz"};
    for (size_t k = 0; k < COUNT_OF(endings); k++)
        if (path_ends_with(file->name, endings[k]))
            return true;
    return false;
}

/* Beside tensors, a table is more likely a list of the files or of their labels. */
static bool holds_table(const Member *file) {
    return path_ends_with(file->name, ".csv") || path_ends_with(file->name, ".csv.gz");
}

static bool is_workbook(const Member *file) {
    return strcmp(file->name, "xl/workbook.xml") == 0;
}

static bool is_pickle(const Member *file) {
    return strcmp(path_file(file->name), "data.pkl") == 0;
}

static Status members_select(Ctx *cx, const Archive *files, bool (*wanted)(const Member *),
                             MemberVec *chosen) {
    for (size_t i = 0; i < files->count; i++)
        if (!is_litter(files->members[i].name) && wanted(&files->members[i]))
            TRY(vec_push(chosen, files->members[i], &cx->err));
    return OK;
}

static int member_order(const void *a, const void *b) {
    return strverscmp(((const Member *)a)->name, ((const Member *)b)->name);
}

static size_t folder_length(const char *name) {
    return (size_t)(path_file(name) - name);
}

static Status data_set_read(Reading *reading, const char *label, const Member *files, size_t count) {
    Ctx *cx = reading->cx;
    size_t taken = 0, folder = folder_length(files->name);
    for (size_t i = 0; i < count; i++)
        taken += data_set_position(files[i].name, reading->role) >= 0;
    if (folder)
        NEED(cx, label = ctx_printf(cx, "%s/%.*s", label, (int)folder - 1, files->name));
    /* A model may have no inputs at all. */
    if (taken == 0 && reading->role == DATA_INPUTS)
        return vec_push(&reading->dataset->groups, ((Group){.label = label}), &cx->err);
    if (taken == 0)
        return INVALID(cx, "'%.*soutput_0.pb' is missing", (int)folder, files->name);
    Group *group = group_add(reading, label, taken);
    NEED(cx, group);
    Entry *entry = group->entries;
    for (size_t i = 0; i < count; i++) {
        int position = data_set_position(files[i].name, reading->role);
        if (position < 0)
            continue;
        entry->position = position;
        NEED(cx, entry->hint = path_stem(cx, files[i].name));
        /* What cannot be told from its content may yet decode, once its type is known. */
        Status status = entry_read(cx, files[i].bytes, entry);
        if (status != OK && (status != ERR_INVALID || !entry->proto.data))
            return status;
        entry++;
    }
    return OK;
}

static Status data_sets_read(Reading *reading, const char *label, MemberVec *files) {
    qsort(files->items, files->count, sizeof(Member), member_order);
    for (size_t first = 0, end = 0; first < files->count; first = end) {
        const char *name = files->items[first].name;
        size_t folder = folder_length(name);
        while (end < files->count && folder_length(files->items[end].name) == folder &&
               strncmp(files->items[end].name, name, folder) == 0)
            end++;
        TRY(data_set_read(reading, label, files->items + first, end - first));
    }
    return OK;
}

static Status named_entry_read(Ctx *cx, const Member *file, Entry *entry) {
    TRY(entry_read(cx, file->bytes, entry));
    NEED(cx, entry->hint = path_stem(cx, file->name));
    entry->position = number_between(file->name, "arr_", ".npy");
    if (entry->position >= 0 || entry->name[0])
        return OK;
    size_t extension = path_ends_with(file->name, ".npy") ? 4 : path_ends_with(file->name, ".pb") ? 3 : 0;
    NEED(cx, entry->name = ctx_string(cx, file->name, strlen(file->name) - extension));
    return OK;
}

static Status values_read(Reading *reading, const char *label, const MemberVec *files, bool unordered) {
    Group *group = group_add(reading, label, files->count);
    NEED(reading->cx, group);
    group->unordered = unordered;
    group->files = true;
    for (size_t i = 0; i < files->count; i++)
        TRY_IN(&reading->cx->err, named_entry_read(reading->cx, &files->items[i], &group->entries[i]), "'%s'",
               files->items[i].name);
    return OK;
}

static Status samples_read(Reading *reading, const char *label, MemberVec *files) {
    Ctx *cx = reading->cx;
    if (reading->nested)
        return INVALID(cx, "archives are nested too deeply");
    qsort(files->items, files->count, sizeof(Member), member_order);
    reading->nested = true;
    VEC_EACH (file, files) {
        const char *inner = ctx_printf(cx, "%s/%s", label, file->name);
        NEED(cx, inner);
        TRY_IN(&cx->err, content_read(reading, inner, file->bytes), "'%s'", file->name);
    }
    reading->nested = false;
    return OK;
}

Status bundle_read(Reading *reading, const char *label, const Archive *files) {
    Ctx *cx = reading->cx;
    CLEANUP(vec_free) MemberVec chosen = {0};
    TRY(members_select(cx, files, is_pickle, &chosen));
    if (chosen.count)
        return INVALID(cx, "it was written by torch.save: " PICKLE_ADVICE);
    TRY(members_select(cx, files, is_workbook, &chosen));
    if (chosen.count)
        return INVALID(cx, "it is an Excel workbook; save the sheet as \"CSV UTF-8\"");
    TRY(members_select(cx, files, in_data_set, &chosen));
    if (chosen.count)
        return data_sets_read(reading, label, &chosen);
    TRY(members_select(cx, files, holds_one_value, &chosen));
    if (chosen.count)
        return values_read(reading, label, &chosen, files->unordered);
    TRY(members_select(cx, files, holds_samples, &chosen));
    if (!chosen.count)
        TRY(members_select(cx, files, holds_table, &chosen));
    if (chosen.count)
        return samples_read(reading, label, &chosen);
    return INVALID(cx, "it holds no .npy, .pb, .npz, .safetensors, .json, .jsonl or .csv file");
}

typedef struct Listing {
    Ctx *cx;
    const char *root;
    MemberVec files, data_sets, folders;
} Listing;

static void listing_free(Listing *listing) {
    vec_free(&listing->files);
    vec_free(&listing->data_sets);
    vec_free(&listing->folders);
}

/* Maps the files under `prefix` that may hold tensors. At the top it also lists the folders. */
static Status folder_scan(Listing *listing, const char *prefix) {
    Ctx *cx = listing->cx;
    const char *path = ctx_printf(cx, "%s/%s", listing->root, prefix);
    NEED(cx, path);
    CLEANUP(vec_free) Names names = {0};
    TRY(folder_names(path, &cx->arena, &names, &cx->err));
    VEC_EACH (name, &names) {
        const char *full = ctx_printf(cx, "%s%s", path, *name);
        NEED(cx, full);
        Member file = {full + strlen(listing->root) + 1};
        struct stat info;
        if (holds_one_value(&file) || holds_samples(&file) || holds_table(&file)) {
            if (cx->mappings.count >= MOST_MAPPED_FILES)
                return FAIL(&cx->err, ERR_LIMIT,
                            "a run reads %d files from folders at most; pack them in a zip or tar",
                            MOST_MAPPED_FILES);
            TRY(ctx_map(cx, full, &file.bytes));
            TRY(vec_push(&listing->files, file, &cx->err));
        } else if (!*prefix && stat(full, &info) == 0 && S_ISDIR(info.st_mode)) {
            MemberVec *list =
                number_between(*name, "test_data_set_", "") >= 0 ? &listing->data_sets : &listing->folders;
            NEED(cx, file.name = ctx_printf(cx, "%s/", *name));
            TRY(vec_push(list, file, &cx->err));
        }
    }
    return OK;
}

Status folder_list(Ctx *cx, const char *path, Archive *files) {
    CLEANUP(listing_free) Listing listing = {cx, path};
    TRY(folder_scan(&listing, ""));
    VEC_EACH (folder, &listing.data_sets)
        TRY(folder_scan(&listing, folder->name));
    /* A folder for each input, or for each class. */
    if (!listing.files.count)
        VEC_EACH (folder, &listing.folders)
            TRY(folder_scan(&listing, folder->name));
    Member *kept = CTX_COPY(cx, &listing.files);
    NEED(cx, kept);
    qsort(kept, listing.files.count, sizeof *kept, member_order);
    *files = (Archive){kept, listing.files.count, .unordered = true};
    return OK;
}
