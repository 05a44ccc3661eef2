/* Pack and Unpack: small codes to and from a stream of bits along one axis. */
#include <inttypes.h>

#include "ops/expect.h"
#include "tensor/axes.h"

/* A group of codes is one number in base `radix`, which takes `width` bits. */
typedef struct Coding {
    int64_t radix, group, width, word_bits;
    int axis;
} Coding;

static Status coding_read(const Op *op, DType words, Coding *c) {
    Ctx *cx = op->cx;
    bool plain = op_attr(op, "bits");
    int64_t bits = op_int(op, "bits"), values = 1;
    if (plain ? op_attr(op, "radix") || op_attr(op, "group_size") || bits < 1 || bits > 8
              : op_int(op, "radix") < 2 || op_int(op, "radix") > 256 || op_int(op, "group_size") < 1)
        return INVALID(cx, "give either bits from 1 to 8, or a radix from 2 to 256 and a group_size");
    *c = (Coding){plain ? 1 << bits : op_int(op, "radix"), plain ? 1 : op_int(op, "group_size"),
                  .word_bits = dtype_info(words)->bits};
    for (int64_t k = 0; k < c->group; k++)
        if (!int_mul(values, c->radix, &values))
            return INVALID(cx, "a group of codes must fit in 63 bits");
    c->width = 64 - __builtin_clzll((uint64_t)values - 1);
    return op_axis(op, "axis", op->in[0]->shape.rank, &c->axis);
}

static int64_t words_for(const Coding *c, int64_t codes) {
    int64_t bits = dim_known(codes) ? dim_mul((int64_t)divide_up((size_t)codes, (size_t)c->group), c->width)
                                    : DIM_UNKNOWN;
    return dim_known(bits) ? (int64_t)divide_up((size_t)bits, (size_t)c->word_bits) : DIM_UNKNOWN;
}

/* The byte that holds a bit of a row, whose words lie `inner` apart. */
static uint8_t *byte_of(const Coding *c, uint8_t *row, size_t inner, size_t bit) {
    size_t word_bits = (size_t)c->word_bits;
    return row + (bit / word_bits * inner * word_bits + bit % word_bits) / 8;
}

static void pack_group(const Coding *c, const uint8_t *codes, size_t count, uint8_t *row, size_t inner,
                       size_t bit) {
    uint64_t number = 0;
    while (count--)
        number = number * (uint64_t)c->radix + codes[count * inner];
    for (int64_t k = 0; k < c->width; k++, bit++)
        *byte_of(c, row, inner, bit) |= (number >> k & 1) << bit % 8;
}

static void unpack_group(const Coding *c, uint8_t *codes, size_t count, uint8_t *row, size_t inner,
                         size_t bit) {
    uint64_t number = 0;
    for (int64_t k = 0; k < c->width; k++, bit++)
        number |= (uint64_t)(*byte_of(c, row, inner, bit) >> bit % 8 & 1) << k;
    for (size_t k = 0; k < count; k++, number /= (uint64_t)c->radix)
        codes[k * inner] = (uint8_t)(number % (uint64_t)c->radix);
}

static void transcode(const Coding *c, const Tensor *codes, const Tensor *words, bool packing) {
    AxisView view = axis_view(&codes->shape, c->axis);
    size_t group = (size_t)c->group, length = (size_t)words->shape.dims[c->axis];
    for (size_t line = 0; codes->count && line < view.outer * view.inner; line++) {
        size_t outer = line / view.inner, inner = line % view.inner;
        uint8_t *row = (uint8_t *)tensor_at(words, outer * length * view.inner + inner);
        for (size_t at = 0; at < view.length; at += group) {
            uint8_t *first = (uint8_t *)codes->data + (outer * view.length + at) * view.inner + inner;
            size_t count = MIN(group, view.length - at), bit = at / group * (size_t)c->width;
            if (packing)
                pack_group(c, first, count, row, view.inner, bit);
            else
                unpack_group(c, first, count, row, view.inner, bit);
        }
    }
}

static Status run_pack(Op *op) {
    DType dtype = DT_U8;
    Coding c;
    Tensor *y;
    TRY(op_dtype(op, "output_type", op->def->types_u, &dtype));
    TRY(coding_read(op, dtype, &c));
    Shape shape = op->in[0]->shape;
    shape.dims[c.axis] = words_for(&c, shape.dims[c.axis]);
    TRY(op_output(op, dtype, &shape, &y));
    memset(y->data, 0, tensor_bytes(y));
    transcode(&c, op->in[0], y, true);
    return OK;
}

static Status run_unpack(Op *op) {
    Coding c;
    Tensor *y;
    int64_t count = 0;
    TRY(coding_read(op, op->in[0]->dtype, &c));
    TRY(op_scalar_int(op, 1, &count));
    Shape shape = op->in[0]->shape;
    if (count < 0 || !dim_compatible(shape.dims[c.axis], words_for(&c, count)))
        return INVALID(op->cx, "axis %d does not hold %" PRId64 " codes", c.axis, count);
    shape.dims[c.axis] = count;
    TRY(op_output(op, DT_U8, &shape, &y));
    transcode(&c, y, op->in[0], false);
    return OK;
}

#define CODING_ATTRS                                                                                         \
    A_INT("axis", -1), A_OPTIONAL("bits", ATTR_INT), A_OPTIONAL("radix", ATTR_INT),                          \
        A_OPTIONAL("group_size", ATTR_INT)
#define WORDS .types_u = TYPE(DT_U8) | TYPE(DT_U32)

static const OpDef rows[] = {
    {"Pack", 29, "T:U", TYPE(DT_U8), run_pack, ATTRS(CODING_ATTRS, A_INT("output_type", DT_U8)), WORDS},
    {"Unpack", 29, "Ul:T", TYPE(DT_U8), run_unpack, ATTRS(CODING_ATTRS), WORDS},
};

OP_FAMILY(quantised_pack_ops, rows);
