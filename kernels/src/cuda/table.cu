// Rows copied by number. A thread makes V elements of the output.

KERNEL(gather_rows, const T* table, const int* rows, T* out, int count, int width) {
    const int parts = width / V, row = thread_number() / parts, column = thread_number() % parts * V;
    if (row >= count) return;
    copy_or_clear<V>(out + long(row) * width + column, table + long(rows[row]) * width + column, true);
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
