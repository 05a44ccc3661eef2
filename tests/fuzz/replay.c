/* Runs files through a fuzz target without libFuzzer: replay TARGET FILE... */
#include "fuzz.h"

int main(int argc, char **argv) {
    const FuzzTarget *target = fuzz_target(argc > 1 ? argv[1] : "");
    for (int k = 2; k < argc; k++) {
        Bytes file;
        Error err;
        fprintf(stderr, "%s\n", argv[k]);
        EXPECT(file_map(argv[k], &file, &err) == OK, "%s", err.message);
        uint8_t *copy =
            malloc(file.size + !file.size); /* a sanitizer does not see reads past a mapping's end */
        EXPECT(copy, "out of memory");
        target->run((Bytes){memcpy(copy, file.data, file.size), file.size});
        free(copy);
        file_unmap(&file);
    }
    return 0;
}
