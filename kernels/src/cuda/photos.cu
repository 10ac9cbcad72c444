// Resizes, crops, turns upright and normalises decoded photos, with Pillow's antialiasing filters.

// One decoded photo, as photos.rs writes it. Its window is in its own pixels, as it is stored.
struct Photo {
    unsigned offset;  // in units of 256 bytes
    int width, height, filter, transposed, mirror_x, mirror_y;
    float left, top, window_width, window_height;
};

// Filters are numbered by their radius: 1 is bilinear, 2 is bicubic and 3 is Lanczos.
INLINE float filter_weight(int filter, float distance) {
    const float x = fabsf(distance);
    if (x >= filter) return 0.0f;
    if (filter == 1) return 1.0f - x;
    if (filter == 2) return x < 1.0f ? (1.5f * x - 2.5f) * x * x + 1.0f : ((-0.5f * x + 2.5f) * x - 4.0f) * x + 2.0f;
    const float angle = 3.14159265f * x;
    return x < 1e-3f ? 1.0f : 3.0f * __sinf(angle) * __sinf(angle / 3.0f) / (angle * angle);
}

// The source pixels along one axis that make pixel `at` of `count`.
struct Taps {
    int filter, first, end;
    float centre, rate;

    INLINE Taps(int filter, float start, float length, int size, int at, int count) : filter(filter) {
        const float shrink = length / count, reach = filter * fmaxf(shrink, 1.0f);
        centre = start + (at + 0.5f) * shrink;
        rate = filter / reach;
        first = max(int(centre - reach + 0.5f), 0);
        end = min(int(centre + reach + 0.5f), size);
    }

    INLINE float weight(int pixel) const { return filter_weight(filter, (pixel + 0.5f - centre) * rate); }
};

// A thread makes one pixel of `out`, which is photos × height × width × 3.
KERNEL(resize, const unsigned char* decoded, const int* photos, T* out, int count, int height, int width,
       float red_scale, float green_scale, float blue_scale, float red_shift, float green_shift, float blue_shift) {
    const int across = thread_number() % width, down = thread_number() / width % height;
    const int number = thread_number() / width / height;
    if (number >= count) return;
    const Photo photo = reinterpret_cast<const Photo*>(photos)[number];
    const int x = photo.transposed ? down : across, x_count = photo.transposed ? height : width;
    const int y = photo.transposed ? across : down, y_count = photo.transposed ? width : height;
    const Taps columns(photo.filter, photo.left, photo.window_width, photo.width, photo.mirror_x ? x_count - 1 - x : x,
                       x_count);
    const Taps rows(photo.filter, photo.top, photo.window_height, photo.height, photo.mirror_y ? y_count - 1 - y : y,
                    y_count);

    Floats<3> sum = {};
    float total = 0.0f;
    for (int column = columns.first; column < columns.end; column++) {
        const float column_weight = columns.weight(column);
        const unsigned char* pixel = decoded + 256L * photo.offset + 3 * (long(rows.first) * photo.width + column);
        for (int row = rows.first; row < rows.end; row++, pixel += 3 * photo.width) {
            const float weight = column_weight * rows.weight(row);
            EACH(i, 3) sum.at[i] += weight * pixel[i];
            total += weight;
        }
    }
    const Floats<3> scale = {{red_scale, green_scale, blue_scale}}, shift = {{red_shift, green_shift, blue_shift}};
    EACH(i, 3) {
        const float byte = fminf(fmaxf(sum.at[i] / total, 0.0f), 255.0f);
        narrow(byte * scale.at[i] + shift.at[i], out[3L * thread_number() + i]);
    }
}
