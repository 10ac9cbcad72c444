// RMS and layer normalisation. A warp takes a row, which stays in the L1 cache between its passes.

KERNEL(norm, const T* x, const T* weight, const T* bias, T* out, int rows, int width, int centred, float epsilon) {
    if (warp_number() >= rows) return;
    x += long(warp_number()) * width;
    out += long(warp_number()) * width;

    float mean = 0.0f, squares = 0.0f;
    if (centred) {
        for (int column = lane_number() * V; column < width; column += WARP * V) {
            const Floats<V> values = load<V>(x + column);
            EACH(i, V) mean += values.at[i];
        }
        mean = over_lanes(mean, Add()) / width;
    }
    for (int column = lane_number() * V; column < width; column += WARP * V) {
        const Floats<V> values = load<V>(x + column);
        EACH(i, V) squares += (values.at[i] - mean) * (values.at[i] - mean);
    }
    const float scale = rsqrtf(over_lanes(squares, Add()) / width + epsilon);
    for (int column = lane_number() * V; column < width; column += WARP * V) {
        Floats<V> values = load<V>(x + column);
        const Floats<V> weights = load<V>(weight + column), biases = bias ? load<V>(bias + column) : Floats<V>{};
        EACH(i, V) values.at[i] = (values.at[i] - mean) * scale * weights.at[i] + biases.at[i];
        store(out + column, values);
    }
}
