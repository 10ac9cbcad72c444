// The activations that cuBLASLt cannot apply itself. A thread makes V elements of the output.

// A row of `x` is `width` gates, then the `width` values that they scale.
KERNEL(swiglu, const T* x, T* out, int rows, int width) {
    const int parts = width / V, row = thread_number() / parts, column = thread_number() % parts * V;
    if (row >= rows) return;
    const T* gates = x + long(row) * 2 * width + column;
    Floats<V> gate = load<V>(gates);
    const Floats<V> up = load<V>(gates + width);
    EACH(i, V) gate.at[i] = __fdividef(gate.at[i], 1.0f + __expf(-gate.at[i])) * up.at[i];
    store(out + long(row) * width + column, gate);
}

KERNEL(gelu, T* x, int parts) {
    if (thread_number() >= parts) return;
    T* part = x + long(thread_number()) * V;
    Floats<V> values = load<V>(part);
    EACH(i, V) values.at[i] *= 0.5f + 0.5f * erff(values.at[i] * 0.70710678f);
    store(part, values);
}

KERNEL(quick_gelu, T* x, int parts) {
    if (thread_number() >= parts) return;
    T* part = x + long(thread_number()) * V;
    Floats<V> values = load<V>(part);
    EACH(i, V) values.at[i] = __fdividef(values.at[i], 1.0f + __expf(-1.702f * values.at[i]));
    store(part, values);
}
