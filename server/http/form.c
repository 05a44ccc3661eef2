#include "http/form.h"

#include <string.h>

enum { READER_BYTES = 32 << 10 };

static Part *part_last(const Form *form) {
    return form->parts.count ? &form->parts.items[form->parts.count - 1] : NULL;
}

static Status text_count(Form *form, size_t size) {
    form->text_size += size;
    if (form->text_size > FORM_MOST_TEXT)
        return REFUSE(form->request, 413,
                      "the form has more than %d MiB of text; send files as uploads, as "
                      "curl -F baseline=@model.onnx does",
                      FORM_MOST_TEXT >> 20);
    return OK;
}

static Status part_finish(Form *form) {
    Part *part = part_last(form);
    return part && part->is_upload ? upload_finish(&part->upload, form->store, &form->request->err) : OK;
}

static Status part_begin(void *context, const char *name, const char *file_name) {
    Form *form = context;
    Error *err = &form->request->err;
    TRY(part_finish(form));
    if (form->parts.count == FORM_MOST_PARTS)
        return REFUSE(form->request, 413, "the form has more than %d parts; send the files as one zip or tar",
                      FORM_MOST_PARTS);
    TRY(text_count(form, strlen(name) + (file_name ? strlen(file_name) : 0)));
    Part part = {arena_copy(&form->arena, name, strlen(name)),
                 file_name ? arena_copy(&form->arena, file_name, strlen(file_name)) : NULL,
                 file_name && form->takes_files(name)};
    if (!part.name || (file_name && !part.file_name))
        return FAIL_MEMORY(err);
    TRY(vec_push(&form->parts, part, err));
    return part.is_upload ? upload_open(&part_last(form)->upload, form->store, err) : OK;
}

static Status part_receive(void *context, const char *bytes, size_t size) {
    Form *form = context;
    Part *part = part_last(form);
    if (part->is_upload)
        return upload_write(&part->upload, bytes, size, &form->request->err);
    TRY(text_count(form, size));
    text_append(&part->text, bytes, size);
    return text_status(&part->text, &form->request->err);
}

static enum MHD_Result reader_tell(void *context, enum MHD_ValueKind kind, const char *name,
                                   const char *file_name, const char *media_type, const char *encoding,
                                   const char *bytes, uint64_t offset, size_t size) {
    Form *form = context;
    (void)kind, (void)file_name, (void)media_type, (void)encoding;
    /* The library may announce a field without data first. */
    const Part *last = part_last(form);
    if (form->status == OK && (!last || (!offset && (last->text.length || strcmp(last->name, name) != 0))))
        form->status = part_begin(form, name, NULL);
    if (form->status == OK)
        form->status = part_receive(form, bytes, size);
    return form->status == OK ? MHD_YES : MHD_NO;
}

Status form_begin(Form *form, Request *request, const Storage *store, bool (*takes_files)(const char *)) {
    static const char multipart[] = MHD_HTTP_POST_ENCODING_MULTIPART_FORMDATA;
    const char *type = request_header(request, MHD_HTTP_HEADER_CONTENT_TYPE) ?: "";
    *form = (Form){request, store, takes_files};
    if (strncasecmp(type, multipart, strlen(multipart)) == 0)
        return multipart_open(&form->multipart, type, (PartSink){part_begin, part_receive, form},
                              &request->err);
    form->reader = MHD_create_post_processor(request->connection, READER_BYTES, reader_tell, form);
    if (!form->reader)
        return REFUSE(request, 415, "the body must be multipart/form-data, as curl -F sends it");
    return OK;
}

static Status reader_check(const Form *form, enum MHD_Result result) {
    TRY(form->status);
    return result == MHD_YES ? OK : REFUSE(form->request, 400, "the form is cut short or malformed");
}

Status form_receive(Form *form, const char *bytes, size_t size) {
    return form->reader ? reader_check(form, MHD_post_process(form->reader, bytes, size))
                        : multipart_receive(&form->multipart, bytes, size, &form->request->err);
}

Status form_finish(Form *form) {
    struct MHD_PostProcessor *reader = form->reader;
    form->reader = NULL;
    TRY(reader ? reader_check(form, MHD_destroy_post_processor(reader))
               : multipart_finish(&form->multipart, &form->request->err));
    return part_finish(form);
}

void form_free(Form *form) {
    form->status = ERR_INVALID; /* the reader may yet deliver a last value */
    if (form->reader)
        MHD_destroy_post_processor(form->reader);
    VEC_EACH (part, &form->parts) {
        upload_discard(&part->upload, form->store);
        text_free(&part->text);
    }
    multipart_free(&form->multipart);
    vec_free(&form->parts);
    arena_free(&form->arena);
    *form = (Form){0};
}
