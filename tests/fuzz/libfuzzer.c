/* libFuzzer's entry points: fuzzer --target=NAME [libFuzzer's arguments]. */
#include "fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static const FuzzTarget *target;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    static const char flag[] = "--target=";
    bool given = *argc > 1 && strncmp((*argv)[1], flag, strlen(flag)) == 0;
    target = fuzz_target(given ? (*argv)[1] + strlen(flag) : "");
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    target->run((Bytes){data, size});
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    if (!target->mutate)
        return LLVMFuzzerMutate(data, size, room);
    LOCAL_TEXT(changed);
    target->mutate((Bytes){data, size}, seed, &changed);
    if (!changed.length || changed.length > room)
        return size;
    memcpy(data, changed.bytes, changed.length);
    return changed.length;
}
