/* The viewer and one report in a single file, which needs no server and may load nothing. */
#include <nettle/base64.h>
#include <nettle/sha2.h>
#include <string.h>

#include "report/page.h"

static const char *asset_text(const char *name) {
    const Asset *asset = asset_find(name);
    return asset ? (const char *)asset->bytes : "";
}

static bool starts_with(const char *string, const char *start) {
    return strncmp(string, start, strlen(start)) == 0;
}

/* Joins a module and all that it imports into one. That is sound because the viewer's modules import
 * plain names from ./ before any other code, and no two define the same name. */
static void add_module(Text *script, const char *name, uint64_t *added) {
    const Asset *asset = asset_find(name);
    if (!asset || *added >> (asset - assets) & 1)
        return;
    *added |= (uint64_t)1 << (asset - assets);
    for (const char *line = (const char *)asset->bytes; *line;) {
        const char *from = starts_with(line, "import ") ? strstr(line, "\"./") : NULL;
        if (from) {
            char imported[32];
            snprintf(imported, sizeof imported, "%.*s", (int)strcspn(from + 3, "\""), from + 3);
            add_module(script, imported, added);
            line = from;
        } else if (starts_with(line, "export ")) {
            line += strlen("export ");
        }
        size_t length = strcspn(line, "\n");
        length += line[length] != 0;
        text_append(script, line, from ? 0 : length);
        line += length;
    }
}

static void add_hash_source(Text *text, const char *content) {
    struct sha256_ctx hash;
    uint8_t digest[SHA256_DIGEST_SIZE];
    char encoded[BASE64_ENCODE_RAW_LENGTH(SHA256_DIGEST_SIZE) + 1] = {0};
    sha256_init(&hash);
    sha256_update(&hash, strlen(content), (const uint8_t *)content);
    sha256_digest(&hash, sizeof digest, digest);
    base64_encode_raw(encoded, sizeof digest, digest);
    text_printf(text, "'sha256-%s'", encoded);
}

/* Only "<" can end a script element early, and JSON has it only in strings, where it may be escaped. */
static void add_data(Text *text, const json_t *value) {
    LOCAL_TEXT(json);
    text_add_json(&json, value);
    text_add_replacing(text, text_string(&json), '<', "\\u003c");
    text->failed |= json.failed;
}

/* Appends the part of the viewer's page from one tag up to another. */
static void add_page_part(Text *text, const char *from, const char *to) {
    const char *start = strstr(asset_text("index.html"), from), *end = start ? strstr(start, to) : NULL;
    if (end)
        text_append(text, start, (size_t)(end - start));
}

void render_html(Page *page) {
    Text *text = &page->text;
    const char *style = asset_text("style.css");
    LOCAL_TEXT(script);
    add_module(&script, "offline.js", &(uint64_t){0});
    text->failed |= script.failed;

    add_page_part(text, "<!doctype", "<link");
    text_add(text,
             "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; base-uri 'none'; "
             "form-action 'none'; img-src data:; style-src ");
    add_hash_source(text, style);
    text_add(text, "; script-src ");
    add_hash_source(text, text_string(&script));
    text_printf(text, "\">\n<link rel=\"icon\" href=\"data:,\">\n<style>%s</style>\n", style);
    text_printf(text, "<script type=\"module\">%s</script>\n", text_string(&script));
    add_page_part(text, "</head>", "</body>");
    if (field_given(page->head, "url")) {
        text_add(text, "<footer class=\"page\"><a href=\"");
        text_add_replacing(text, field_text(page->head, "url"), '"', "&quot;");
        text_add(text, "\">This run on its server</a></footer>\n");
    }

    text_add(text, "<script type=\"application/json\" id=\"report\">");
    add_data(text, page->head);
    text_add(text, "</script>\n<script type=\"application/json\" id=\"rows\">[");
    const json_t *row;
    for (const char *separator = "\n"; (row = page_next_row(page)); separator = ",\n") {
        text_add(text, separator);
        add_data(text, row);
    }
    text_add(text, "]</script>\n</body>\n</html>\n");
}
