#include "base/json_walk.h"

#include <string.h>

static bool is_space(uint8_t byte) {
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

static Bytes trimmed(Bytes text) {
    while (text.size && is_space(text.data[0]))
        text = (Bytes){text.data + 1, text.size - 1};
    while (text.size && is_space(text.data[text.size - 1]))
        text.size--;
    return text;
}

JsonWalk json_walk(Bytes container) {
    Bytes text = trimmed(container);
    bool is_object = text.size && text.data[0] == '{';
    if (text.size < 2 || (!is_object && text.data[0] != '[') ||
        text.data[text.size - 1] != (is_object ? '}' : ']'))
        return (JsonWalk){.broken = true, .ended = true};
    Bytes inner = trimmed((Bytes){text.data + 1, text.size - 2});
    return (JsonWalk){.is_object = is_object, .ended = !inner.size, .rest = inner};
}

/* Takes what comes before the first `separator` outside strings and brackets. Without one, it takes all
 * and is false. */
static bool piece_take(Bytes *rest, uint8_t separator, Bytes *piece) {
    size_t at = 0;
    bool quoted = false;
    for (int64_t depth = 0; at < rest->size; at++) {
        uint8_t byte = rest->data[at];
        if (byte == '"')
            quoted = !quoted;
        else if (quoted)
            at += byte == '\\';
        else if (byte == separator && !depth)
            break;
        else
            depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
    }
    bool found = at < rest->size;
    *piece = trimmed((Bytes){rest->data, found ? at : rest->size});
    *rest = found ? (Bytes){rest->data + at + 1, rest->size - at - 1} : (Bytes){rest->data, 0};
    return found;
}

bool json_walk_next(JsonWalk *walk) {
    if (walk->ended)
        return false;
    if (walk->is_object)
        walk->broken =
            !piece_take(&walk->rest, ':', &walk->key) || !walk->key.size || walk->key.data[0] != '"';
    walk->ended = walk->broken || !piece_take(&walk->rest, ',', &walk->value);
    return !walk->broken;
}

bool json_walk_is_at(const JsonWalk *walk, const char *name) {
    size_t length = strlen(name);
    return walk->key.size == length + 2 && memcmp(walk->key.data + 1, name, length) == 0;
}
