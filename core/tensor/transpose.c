#include "tensor/transpose.h"

#include <stdint.h>

#include "base/checked.h"
#include "base/platform.h"

typedef uint32_t Word __attribute__((aligned(1), may_alias));
typedef uint32_t Quad __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint32_t Octet __attribute__((vector_size(32), aligned(1), may_alias));

#define LOW(a, b) __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13)
#define HIGH(a, b) __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15)
#define ROWS_JOINED(k)                                                                                       \
    __builtin_shufflevector(*(const Quad *)(from + (k)*from_pitch),                                          \
                            *(const Quad *)(from + ((k) + 4) * from_pitch), 0, 1, 2, 3, 4, 5, 6, 7)

/* Fills four rows of eight. */
__attribute__((always_inline)) static inline void block_transpose(Word *to, size_t to_pitch, const Word *from,
                                                                  size_t from_pitch) {
    Octet a = ROWS_JOINED(0), b = ROWS_JOINED(1), c = ROWS_JOINED(2), d = ROWS_JOINED(3);
    Octet ac_low = LOW(a, c), ac_high = HIGH(a, c), bd_low = LOW(b, d), bd_high = HIGH(b, d);
    *(Octet *)to = LOW(ac_low, bd_low);
    *(Octet *)(to + to_pitch) = HIGH(ac_low, bd_low);
    *(Octet *)(to + 2 * to_pitch) = LOW(ac_high, bd_high);
    *(Octet *)(to + 3 * to_pitch) = HIGH(ac_high, bd_high);
}

VECTORISED void words_transpose(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t rows,
                                size_t columns) {
    Word *target = to;
    const Word *source = from;
    if (rows < 4 || columns < 8) {
        for (size_t row = 0; row < rows; row++)
            for (size_t column = 0; column < columns; column++)
                target[row * to_pitch + column] = source[column * from_pitch + row];
        return;
    }
    /* The last blocks overlap those before them. */
    for (size_t next_row = 0; next_row < rows; next_row += 4)
        for (size_t next = 0, row = MIN(next_row, rows - 4); next < columns; next += 8) {
            size_t column = MIN(next, columns - 8);
            block_transpose(target + row * to_pitch + column, to_pitch, source + column * from_pitch + row,
                            from_pitch);
        }
}
