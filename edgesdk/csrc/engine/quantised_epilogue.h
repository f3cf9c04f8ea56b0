/* The epilogue of a layer of an INT8 graph: gain, bias, activation, addend, quantisation and store in one pass. */

#define QUANTISED_AT_ONCE (LANES == 16 ? 8 : 4)

/* What is known when compiling. A step that is not `is_usual` reads all of it from its record. */
typedef struct {
    bool is_usual; /* SiLU and quantisation, for whole vectors; the other fields count only then */
    bool packs;
    bool adds; /* it quantises, and then adds a packed map */
} epilogue_case;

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

/* One vector of channels, from `c` on, of every pixel. */
INLINE void quantise_channels(const edge_record *is, const pending part, int64_t c, int64_t lanes,
                              const epilogue_case kind) {
    const bool adds = kind.is_usual ? kind.adds : is->addend.data != NULL;
    const bool adds_before = !kind.is_usual && is->adds_before_activation;
    const bool quantises_first = kind.is_usual ? kind.adds : is->quantises_before_addend;
    const bool quantises = kind.is_usual || is->quantises;
    const bool packs = kind.is_usual ? kind.packs : is->out.is_packed, unpacks = kind.is_usual || is->addend.is_packed;
    const int64_t activation = kind.is_usual ? EDGE_SILU : is->activation, columns = is->out.shape[COLUMNS];
    const int64_t out_stride = is->out.strides[COLUMNS], addend_stride = is->addend.strides[COLUMNS];
    const float parameter = (float)is->scalar, *addends = is->addend.data;
    float *results = is->out.data;
    const vec gain = epilogue_row(is, GAIN, c, lanes), bias = epilogue_row(is, BIAS, c, lanes);
    const quant_params first = quant_params_at(is, QUANT_BEFORE_ADDEND, c, lanes);
    const quant_params last = quant_params_at(is, QUANT_OF_OUTPUT, c, lanes);
    const quant_params of_addend = quant_params_at(is, QUANT_OF_ADDEND, c, lanes);

    for (int64_t y = 0; y < part.rows; y++)
        for (int64_t x = 0; x < part.columns; x += QUANTISED_AT_ONCE) {
            /* The last group of a usual row overlaps the one before it. */
            if (kind.is_usual) x = edge_min(x, part.columns - QUANTISED_AT_ONCE);
            const int64_t pixel = part.first_pixel + y * columns + x;
            const int64_t count = kind.is_usual ? QUANTISED_AT_ONCE : part.columns - x;
            const float *sums = part.sums + (y * EDGE_TILE + x) * part.width + c - part.first_channel;
            vec values[QUANTISED_AT_ONCE], extra[QUANTISED_AT_ONCE];
            UNROLL for (int i = 0; i < QUANTISED_AT_ONCE; i++) {
                const int64_t own = edge_min(i, count - 1);
                values[i] = multiply_add(load(sums + own * part.width), gain, bias);
                extra[i] = adds ? load_channels(addends + (pixel + own) * addend_stride, c, lanes, unpacks) : bias;
                if (adds && unpacks) extra[i] = dequantised(extra[i], of_addend);
                if (adds && adds_before) values[i] += extra[i];
            }
            if (activation == EDGE_SILU && quantises)
                rough_silu(values, QUANTISED_AT_ONCE);
            else
                activate_all(values, QUANTISED_AT_ONCE, activation, parameter);
            UNROLL for (int i = 0; i < QUANTISED_AT_ONCE; i++) {
                if (i >= count) break;
                vec value = quantises_first ? fake_quantised(values[i], first) : values[i];
                if (adds && !adds_before) value += extra[i];
                float *out = results + (pixel + i) * out_stride;
                if (packs)
                    store_quantised((uint8_t *)out + c, scaled(value, last), lanes);
                else
                    store_up_to(out + c, quantises ? fake_quantised(value, last) : value, lanes);
            }
        }
}

APART void quantised_epilogue(const edge_record *is, const pending *part) {
    const int64_t end = edge_min(part->first_channel + part->width, edge_channels(&is->out));
    const bool is_usual = is->activation == EDGE_SILU && is->quantises && part->columns >= QUANTISED_AT_ONCE;
    const bool adds_as_usual = is->addend.is_packed && is->quantises_before_addend && !is->adds_before_activation;
    int64_t c = part->first_channel;
    const bool is_alone = is_usual && !is->addend.data && !is->quantises_before_addend;
    if (is_alone && is->out.is_packed)
        for (; c + LANES <= end; c += LANES) quantise_channels(is, *part, c, LANES, (epilogue_case){true, true, false});
    else if (is_alone)
        for (; c + LANES <= end; c += LANES) quantise_channels(is, *part, c, LANES, (epilogue_case){true, false, false});
    else if (is_usual && is->out.is_packed && is->addend.data && adds_as_usual)
        for (; c + LANES <= end; c += LANES) quantise_channels(is, *part, c, LANES, (epilogue_case){true, true, true});
    for (; c + LANES <= end; c += LANES) quantise_channels(is, *part, c, LANES, (epilogue_case){.is_usual = false});
    if (c < end) quantise_channels(is, *part, c, end - c, (epilogue_case){.is_usual = false});
}
