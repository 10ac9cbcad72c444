// Rows copied, added or averaged by number. A thread makes V elements of the output.

KERNEL(gather_rows, const T* table, const int* rows, T* out, int count, int width) {
    const int parts = width / V, row = thread_number() / parts, column = thread_number() % parts * V;
    if (row >= count) return;
    copy_or_clear<V>(out + long(row) * width + column, table + long(rows[row]) * width + column, true);
}

KERNEL(add_rows, const T* table, const int* rows, T* sums, int count, int width) {
    const int parts = width / V, row = thread_number() / parts, column = thread_number() % parts * V;
    if (row >= count) return;
    Floats<V> sum = load<V>(sums + long(row) * width + column);
    const Floats<V> entry = load<V>(table + long(rows[row]) * width + column);
    EACH(i, V) sum.at[i] += entry.at[i];
    store(sums + long(row) * width + column, sum);
}

// A run that only pads the launch ends at zero, and reads nothing.
KERNEL(mean_rows, const T* x, const int* ends, T* out, int count, int width) {
    const int parts = width / V, run = thread_number() / parts, column = thread_number() % parts * V;
    if (run >= count) return;
    const int start = run ? ends[run - 1] : 0, end = ends[run];
    Floats<V> mean = {};
    for (int row = start; row < end; row++) {
        const Floats<V> values = load<V>(x + long(row) * width + column);
        EACH(i, V) mean.at[i] += values.at[i];
    }
    EACH(i, V) mean.at[i] /= max(end - start, 1);
    store(out + long(run) * width + column, mean);
}

// Each image's `pixels` patches are added to the last of its `tokens` positions.
KERNEL(patch_tokens, const T* patches, const T* positions, T* out, int images, int pixels, int tokens, int width) {
    const int parts = width / V, row = thread_number() / parts, column = thread_number() % parts * V;
    const int image = row / tokens, token = row % tokens, pixel = token - (tokens - pixels);
    if (image >= images) return;
    Floats<V> sum = load<V>(positions + long(token) * width + column);
    if (pixel >= 0) {
        const Floats<V> patch = load<V>(patches + (long(image) * pixels + pixel) * width + column);
        EACH(i, V) sum.at[i] += patch.at[i];
    }
    store(out + long(row) * width + column, sum);
}
