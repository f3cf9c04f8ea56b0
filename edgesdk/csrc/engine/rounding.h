/* The end of a layer of an INT8 graph: gain, bias, activation, addend, roundings and store in one pass. */

#define ROUNDED_AT_ONCE (LANES == 16 ? 8 : 4)

/* What is known when compiling. A step that is not `is_usual` reads all of it from its record. */
typedef struct {
    bool is_usual; /* SiLU and a rounding, for whole vectors; the other fields count only then */
    bool packs;
    bool adds; /* it rounds, and then adds a packed map */
} ending;

INLINE vec ending_row(const edge_record *is, int row, int64_t c, int64_t lanes) {
    return load_up_to(is->bias.data + row * is->bias.strides[COLUMNS] + c, lanes);
}

typedef struct {
    vec inverse, zero, scale;
} rounding;

INLINE rounding rounding_at(const edge_record *is, int row, int64_t c, int64_t lanes) {
    return (rounding){ending_row(is, row + INVERSE, c, lanes), ending_row(is, row + ZERO, c, lanes),
                      ending_row(is, row + SCALE, c, lanes)};
}

INLINE vec in_levels(vec value, rounding by) { return multiply_add(value, by.inverse, by.zero); }
INLINE vec value_of(vec level, rounding by) { return (level - by.zero) * by.scale; }
INLINE vec rounded(vec value, rounding by) { return value_of(nearest_level(in_levels(value, by)), by); }

/* One vector of channels, from `c` on, of every pixel. */
INLINE void round_channels(const edge_record *is, const pending part, int64_t c, int64_t lanes, const ending kind) {
    const bool adds = kind.is_usual ? kind.adds : is->addend.data != NULL;
    const bool adds_before = !kind.is_usual && is->adds_before_activation;
    const bool rounds_first = kind.is_usual ? kind.adds : is->rounds_before_addend;
    const bool rounds = kind.is_usual || is->rounds;
    const bool packs = kind.is_usual ? kind.packs : is->out.is_packed, unpacks = kind.is_usual || is->addend.is_packed;
    const int64_t activation = kind.is_usual ? EDGE_SILU : is->activation, columns = is->out.shape[COLUMNS];
    const int64_t out_stride = is->out.strides[COLUMNS], addend_stride = is->addend.strides[COLUMNS];
    const float parameter = (float)is->scalar, *addends = is->addend.data;
    float *results = is->out.data;
    const vec gain = ending_row(is, GAIN, c, lanes), bias = ending_row(is, BIAS, c, lanes);
    const rounding first = rounding_at(is, ROUNDING_BEFORE_ADDEND, c, lanes), last = rounding_at(is, ROUNDING, c, lanes);
    const rounding of_addend = rounding_at(is, ADDEND_ROUNDING, c, lanes);

    for (int64_t y = 0; y < part.rows; y++)
        for (int64_t x = 0; x < part.columns; x += ROUNDED_AT_ONCE) {
            /* The last group of a usual row overlaps the one before it. */
            if (kind.is_usual) x = edge_min(x, part.columns - ROUNDED_AT_ONCE);
            const int64_t pixel = part.first_pixel + y * columns + x;
            const int64_t count = kind.is_usual ? ROUNDED_AT_ONCE : part.columns - x;
            const float *sums = part.sums + (y * EDGE_TILE + x) * part.width + c - part.first_channel;
            vec values[ROUNDED_AT_ONCE], extra[ROUNDED_AT_ONCE];
            UNROLL for (int i = 0; i < ROUNDED_AT_ONCE; i++) {
                const int64_t own = edge_min(i, count - 1);
                values[i] = multiply_add(load(sums + own * part.width), gain, bias);
                extra[i] = adds ? load_channels(addends + (pixel + own) * addend_stride, c, lanes, unpacks) : bias;
                if (adds && unpacks) extra[i] = value_of(extra[i], of_addend);
                if (adds && adds_before) values[i] += extra[i];
            }
            if (activation == EDGE_SILU && rounds)
                UNROLL for (int i = 0; i < ROUNDED_AT_ONCE; i++) values[i] = rough_silu(values[i]);
            else
                activate_all(values, ROUNDED_AT_ONCE, activation, parameter);
            UNROLL for (int i = 0; i < ROUNDED_AT_ONCE; i++) {
                if (i >= count) break;
                vec value = rounds_first ? rounded(values[i], first) : values[i];
                if (adds && !adds_before) value += extra[i];
                float *out = results + (pixel + i) * out_stride;
                if (packs)
                    store_levels((uint8_t *)out + c, in_levels(value, last), lanes);
                else
                    store_up_to(out + c, rounds ? rounded(value, last) : value, lanes);
            }
        }
}

APART void finish_rounded(const edge_record *is, const pending *part) {
    const int64_t end = edge_min(part->first_channel + part->width, edge_channels(&is->out));
    const bool is_usual = is->activation == EDGE_SILU && is->rounds && part->columns >= ROUNDED_AT_ONCE;
    const bool adds_as_usual = is->addend.is_packed && is->rounds_before_addend && !is->adds_before_activation;
    int64_t c = part->first_channel;
    const bool is_alone = is_usual && !is->addend.data && !is->rounds_before_addend;
    if (is_alone && is->out.is_packed)
        for (; c + LANES <= end; c += LANES) round_channels(is, *part, c, LANES, (ending){true, true, false});
    else if (is_alone)
        for (; c + LANES <= end; c += LANES) round_channels(is, *part, c, LANES, (ending){true, false, false});
    else if (is_usual && is->out.is_packed && is->addend.data && adds_as_usual)
        for (; c + LANES <= end; c += LANES) round_channels(is, *part, c, LANES, (ending){true, true, true});
    for (; c + LANES <= end; c += LANES) round_channels(is, *part, c, LANES, (ending){.is_usual = false});
    if (c < end) round_channels(is, *part, c, end - c, (ending){.is_usual = false});
}
