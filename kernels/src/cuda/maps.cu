// Images in, and pooling. Maps are images × height × width × channels, and a thread makes V elements of the output.

KERNEL(normalise, const unsigned char* bytes, T* out, int parts, float red_scale, float green_scale, float blue_scale,
       float red_shift, float green_shift, float blue_shift) {
    if (thread_number() >= parts) return;
    const long first = long(thread_number()) * V;
    const auto packed = *reinterpret_cast<const Packed<unsigned char, V>*>(bytes + first);
    const int first_channel = thread_number() % 3 * V;
    Floats<V> values;
    EACH(i, V) {
        const int channel = (first_channel + i) % 3;
        const float scale = channel == 0 ? red_scale : channel == 1 ? green_scale : blue_scale;
        const float shift = channel == 0 ? red_shift : channel == 1 ? green_shift : blue_shift;
        values.at[i] = packed.at[i] * scale + shift;
    }
    store(out + first, values);
}

// Windows of 3 × 3 with stride 2. Repeating the edge in place of padding cannot change a maximum.
KERNEL(max_pool, const T* x, T* out, int images, int height, int width, int channels) {
    const int out_height = (height + 1) / 2, out_width = (width + 1) / 2, parts = channels / V;
    const int pixel = thread_number() / parts, channel = thread_number() % parts * V;
    const int across = pixel % out_width, down = pixel / out_width % out_height, image = pixel / out_width / out_height;
    if (image >= images) return;
    Floats<V> best;
    EACH(i, V) best.at[i] = -INFINITY;
    EACH(tap, 9) {
        const int row = min(max(2 * down + tap / 3 - 1, 0), height - 1);
        const int column = min(max(2 * across + tap % 3 - 1, 0), width - 1);
        const Floats<V> values = load<V>(x + ((long(image) * height + row) * width + column) * channels + channel);
        EACH(i, V) best.at[i] = fmaxf(best.at[i], values.at[i]);
    }
    store(out + long(pixel) * channels + channel, best);
}

KERNEL(mean_pool, const T* x, T* out, int images, int pixels, int channels) {
    const int parts = channels / V, image = thread_number() / parts, channel = thread_number() % parts * V;
    if (image >= images) return;
    Floats<V> mean = {};
    for (int pixel = 0; pixel < pixels; pixel++) {
        const Floats<V> values = load<V>(x + (long(image) * pixels + pixel) * channels + channel);
        EACH(i, V) mean.at[i] += values.at[i];
    }
    EACH(i, V) mean.at[i] /= pixels;
    store(out + long(image) * channels + channel, mean);
}
