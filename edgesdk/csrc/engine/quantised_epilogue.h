/* The epilogue of a layer of an INT8 graph: gain, bias, activation, addend, quantisation and store in one pass. */

#define QUANTISED_AT_ONCE (LANES == 16 ? 8 : 4)

/* What an epilogue does. The usual combinations are compiled apart, for whole vectors and whole groups of pixels. */
enum {
    SILU = 1, OTHER_ACTIVATION = 2, ADDS_BEFORE = 4, ADDS_AFTER = 8, UNPACKS = 16, QUANTISES_FIRST = 32, QUANTISES = 64,
    PACKS = 128
};

INLINE int epilogue_flags(const edge_record *is) {
    const int adds = (is->adds_before_activation ? ADDS_BEFORE : ADDS_AFTER) | (is->addend.is_packed ? UNPACKS : 0);
    return (is->activation == EDGE_SILU ? SILU : is->activation == EDGE_LINEAR ? 0 : OTHER_ACTIVATION) |
           (is->addend.data ? adds : 0) | (is->quantises_before_addend ? QUANTISES_FIRST : 0) |
           (is->quantises ? QUANTISES : 0) | (is->out.is_packed ? PACKS : 0);
}

INLINE vec epilogue_row(const edge_record *is, int row, int64_t c, int64_t lanes) {
    return load_up_to(is->bias.data + row * is->bias.strides[COLUMNS] + c, lanes);
}

typedef struct {
    vec inverse, zero_point, scale;
} quant_params;

INLINE quant_params quant_params_at(const edge_record *is, int row, int64_t c, int64_t lanes) {
    return (quant_params){epilogue_row(is, row + INVERSE, c, lanes), epilogue_row(is, row + ZERO_POINT, c, lanes),
                          epilogue_row(is, row + SCALE, c, lanes)};
}

INLINE vec scaled(vec value, quant_params by) { return multiply_add(value, by.inverse, by.zero_point); }
INLINE vec dequantised(vec byte, quant_params by) { return (byte - by.zero_point) * by.scale; }
INLINE vec fake_quantised(vec value, quant_params by) { return dequantised(nearest_byte(scaled(value, by)), by); }

INLINE bool is_whole_tile(const pending *part) { return part->rows == EDGE_TILE && part->columns == EDGE_TILE; }

/* One vector of channels, from `c` on, of every pixel. A whole tile goes as one row, with a gap after each four. */
INLINE void quantise_channels(const edge_record *is, const pending part, int64_t c, int64_t lanes, const int does,
                              const bool is_usual) {
    const int64_t activation = does & SILU ? EDGE_SILU : does & OTHER_ACTIVATION ? is->activation : EDGE_LINEAR;
    const int64_t out_stride = is->out.strides[COLUMNS], addend_stride = is->addend.strides[COLUMNS];
    const int64_t columns = is->out.shape[COLUMNS];
    const bool adds = does & (ADDS_BEFORE | ADDS_AFTER), is_tile = is_usual && is_whole_tile(&part);
    const int64_t length = is_tile ? EDGE_TILE * EDGE_TILE : part.columns, gap = is_tile ? columns - EDGE_TILE : 0;
    const float parameter = (float)is->scalar, *addends = is->addend.data;
    float *results = is->out.data;
    const vec gain = epilogue_row(is, GAIN, c, lanes), bias = epilogue_row(is, BIAS, c, lanes);
    const quant_params first = quant_params_at(is, QUANT_BEFORE_ADDEND, c, lanes);
    const quant_params last = quant_params_at(is, QUANT_OF_OUTPUT, c, lanes);
    const quant_params of_addend = quant_params_at(is, QUANT_OF_ADDEND, c, lanes);

    for (int64_t y = 0; y < (is_usual ? 1 : part.rows); y++)
        for (int64_t x = 0; x < length; x += QUANTISED_AT_ONCE) {
            /* The last group of a usual row overlaps the one before it. */
            if (is_usual) x = edge_min(x, length - QUANTISED_AT_ONCE);
            const int64_t pixel = part.first_pixel + y * columns + x + x / EDGE_TILE * gap;
            const int64_t count = is_usual ? QUANTISED_AT_ONCE : length - x;
            const float *sums = part.sums + (y * EDGE_TILE + x) * part.width + c - part.first_channel;
            vec values[QUANTISED_AT_ONCE], extra[QUANTISED_AT_ONCE];
            UNROLL for (int i = 0; i < QUANTISED_AT_ONCE; i++) {
                const int64_t own = edge_min(i, count - 1), place = pixel + own + i / EDGE_TILE * gap;
                values[i] = multiply_add(load(sums + own * part.width), gain, bias);
                extra[i] = adds ? load_channels(addends + place * addend_stride, c, lanes, does & UNPACKS) : bias;
                if (does & UNPACKS) extra[i] = dequantised(extra[i], of_addend);
                if (does & ADDS_BEFORE) values[i] += extra[i];
            }
            if ((does & SILU) && (does & QUANTISES))
                rough_silu(values, QUANTISED_AT_ONCE);
            else
                activate_all(values, QUANTISED_AT_ONCE, activation, parameter);
            UNROLL for (int i = 0; i < QUANTISED_AT_ONCE; i++) {
                if (i >= count) break;
                vec value = does & QUANTISES_FIRST ? fake_quantised(values[i], first) : values[i];
                if (does & ADDS_AFTER) value += extra[i];
                float *out = results + (pixel + i + i / EDGE_TILE * gap) * out_stride;
                if (does & PACKS)
                    store_quantised((uint8_t *)out + c, scaled(value, last), lanes);
                else
                    store_up_to(out + c, does & QUANTISES ? fake_quantised(value, last) : value, lanes);
            }
        }
}

#define USUAL(FLAGS) \
    case FLAGS: \
        for (; c + LANES <= end; c += LANES) quantise_channels(is, *part, c, LANES, FLAGS, true); \
        break

APART void quantised_epilogue(const edge_record *is, const pending *part) {
    const int64_t end = edge_min(part->first_channel + part->width, edge_channels(&is->out));
    const int does = epilogue_flags(is);
    int64_t c = part->first_channel;
    if (is_whole_tile(part) || (part->rows == 1 && part->columns >= QUANTISED_AT_ONCE)) switch (does) {
            USUAL(SILU | QUANTISES | PACKS);
            USUAL(SILU | QUANTISES | PACKS | QUANTISES_FIRST | ADDS_AFTER | UNPACKS);
            USUAL(SILU | QUANTISES | PACKS | ADDS_BEFORE);
            USUAL(SILU | QUANTISES);
            USUAL(SILU);
            USUAL(QUANTISES | PACKS);
            USUAL(QUANTISES);
            USUAL(0);
        }
    for (; c + LANES <= end; c += LANES) quantise_channels(is, *part, c, LANES, does, false);
    if (c < end) quantise_channels(is, *part, c, end - c, does, false);
}
