// Copies each window of a convolution to a row of `out`, so that the convolution is one matrix product. A row has
// `row_width` elements, a multiple of 8, with zeros after the window. A thread makes 8 of them, V at a time.

KERNEL(unfold, const T* x, T* out, int images, int height, int width, int channels, int size, int stride, int padding,
       int row_width) {
    const int out_height = (height + 2 * padding - size) / stride + 1;
    const int out_width = (width + 2 * padding - size) / stride + 1;
    const int parts = row_width / 8, pixel = thread_number() / parts, first = thread_number() % parts * 8;
    const int across = pixel % out_width, down = pixel / out_width % out_height, image = pixel / out_width / out_height;
    if (image >= images) return;

    // One line of a window is a run of consecutive elements within one line of the image.
    const int run = size * channels, line = width * channels, left = (across * stride - padding) * channels;
    int window_line = first / run, offset = first % run;
    Floats<8> values = {};
    EACH(part, 8 / V) {
        const int row = down * stride - padding + window_line, column = left + offset;
        if (window_line < size && row >= 0 && row < height && column >= 0 && column < line) {
            const Floats<V> found = load<V>(x + (long(image) * height + row) * line + column);
            EACH(i, V) values.at[part * V + i] = found.at[i];
        }
        offset += V;
        if (offset == run) offset = 0, window_line++;
    }
    store(out + long(pixel) * row_width + first, values);
}
