/* The epilogue of every convolution: bias, addend, activation and store in one pass. */

INLINE void epilogue_few(const edge_record *is, const float *sums, int64_t width, vec bias, const float *addends,
                         float *out, int64_t lanes, int64_t count, const int64_t activation, const bool adds) {
    const int64_t out_stride = is->out.strides[COLUMNS], addend_stride = is->addend.strides[COLUMNS];
    const bool adds_before = is->adds_before_activation;
    const float slope = (float)is->scalar;
    vec values[SIDE_BY_SIDE], extra[SIDE_BY_SIDE];
    UNROLL for (int i = 0; i < SIDE_BY_SIDE; i++) {
        int64_t pixel = edge_min(i, count - 1);
        values[i] = load(sums + pixel * width) + bias;
        extra[i] = adds ? load_up_to(addends + pixel * addend_stride, lanes) : bias;
        if (adds && adds_before) values[i] += extra[i];
    }
    activate_all(values, SIDE_BY_SIDE, activation, slope);
    UNROLL for (int i = 0; i < SIDE_BY_SIDE; i++) {
        if (adds && !adds_before) values[i] += extra[i];
        if (i < count) store_up_to(out + i * out_stride, values[i], lanes);
    }
}

INLINE void epilogue_as(const edge_record *is, const pending *given, const int64_t activation, const bool adds) {
    const pending part = *given;
    const int64_t channels = edge_min(part.width, is->out.shape[CHANNELS] - part.first_channel);
    const int64_t out_stride = is->out.strides[COLUMNS], addend_stride = is->addend.strides[COLUMNS];
    const float *bias = is->bias.data + part.first_channel;
    for (int64_t y = 0; y < part.rows; y++)
        for (int64_t x = 0; x < part.columns; x += SIDE_BY_SIDE) {
            int64_t pixel = part.first_pixel + y * is->out.shape[COLUMNS] + x, count = part.columns - x;
            const float *sums = part.sums + (y * EDGE_TILE + x) * part.width;
            const float *addends = adds ? is->addend.data + pixel * addend_stride + part.first_channel : NULL;
            float *out = is->out.data + pixel * out_stride + part.first_channel;
            int64_t c = 0;
            for (; count >= SIDE_BY_SIDE && c + LANES <= channels; c += LANES)
                epilogue_few(is, sums + c, part.width, load(bias + c), adds ? addends + c : NULL, out + c, LANES,
                             SIDE_BY_SIDE, activation, adds);
            for (; c < channels; c += LANES)
                epilogue_few(is, sums + c, part.width, load_up_to(bias + c, channels - c), adds ? addends + c : NULL,
                             out + c, channels - c, count, activation, adds);
        }
}

APART void epilogue(const edge_record *is, const pending *part) {
    if (is->bias.shape[COLUMNS] == EPILOGUE_ROWS)
        quantised_epilogue(is, part);
    else if (is->addend.data)
        epilogue_as(is, part, is->activation, true);
    else if (is->activation == EDGE_SILU)
        epilogue_as(is, part, EDGE_SILU, false);
    else
        epilogue_as(is, part, is->activation, false);
}

/* Asks for the cache lines that `epilogue` will write. Another core often holds them, which takes long. */
INLINE void prefetch_output(const edge_record *is, int64_t pixel, int64_t count, int64_t channel, int64_t width) {
    const int64_t stride = is->out.strides[COLUMNS];
    if (is->out.is_packed) return; /* so few lines that asking costs more than it saves */
    for (int64_t i = pixel; i < pixel + count; i++)
        for (int64_t c = channel; c < channel + width; c += 16)
            __builtin_prefetch(beyond(is->out.data, i * stride + c), 1);
}
