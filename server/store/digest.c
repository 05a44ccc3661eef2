#include "store/digest.h"

#include <ctype.h>
#include <nettle/base16.h>
#include <string.h>
#include <unistd.h>

Digest digest_finish(struct sha256_ctx *hash) {
    uint8_t bytes[SHA256_DIGEST_SIZE];
    Digest digest = {0};
    sha256_digest(hash, sizeof bytes, bytes);
    base16_encode_update(digest.hex, sizeof bytes, bytes);
    return digest;
}

Digest digest_text(const char *text) {
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, strlen(text), (const uint8_t *)text);
    return digest_finish(&hash);
}

bool digest_parse(const char *text, Digest *digest) {
    *digest = (Digest){0};
    for (size_t i = 0; i < DIGEST_LENGTH; i++) {
        if (!isxdigit((unsigned char)text[i]))
            return false;
        digest->hex[i] = (char)tolower((unsigned char)text[i]);
    }
    return true;
}

Status random_hex(char *hex, size_t length, Error *err) {
    uint8_t bytes[DIGEST_LENGTH / 2];
    if (getentropy(bytes, sizeof bytes) != 0)
        return FAIL(err, ERR_IO, "the system gives no random numbers");
    base16_encode_update(hex, length / 2, bytes);
    hex[length] = 0;
    return OK;
}
