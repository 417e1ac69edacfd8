/* Non-local means (Buades, Coll and Morel, 2005): each pixel becomes an average of those around it,
 * weighted by how much their surroundings look like its own. */
#include "denoise.h"

#include <math.h>

#define SEARCH_RADIUS 10
#define PATCH_RADIUS 3
#define PATCH_AREA ((2 * PATCH_RADIUS + 1) * (2 * PATCH_RADIUS + 1))

struct picture {
    const unsigned char *pixels;
    long width, height;
};

static long within(long position, long size) {
    return position < 0 ? 0 : position < size ? position : size - 1;
}

static int pixel(const struct picture *picture, long x, long y) {
    return picture->pixels[within(y, picture->height) * picture->width + within(x, picture->width)];
}

static float patch_distance(const struct picture *picture, long x, long y, long across, long down) {
    int sum = 0;
    for (long row = y - PATCH_RADIUS; row <= y + PATCH_RADIUS; row++) {
        for (long column = x - PATCH_RADIUS; column <= x + PATCH_RADIUS; column++) {
            int step = pixel(picture, column, row) - pixel(picture, column + across, row + down);
            sum += step * step;
        }
    }
    return (float)sum / PATCH_AREA;
}

static unsigned char average(const struct picture *picture, long x, long y, float variance) {
    float sum = 0, weights = 0;
    for (long down = -SEARCH_RADIUS; down <= SEARCH_RADIUS; down++) {
        for (long across = -SEARCH_RADIUS; across <= SEARCH_RADIUS; across++) {
            /* Noise alone makes two equal patches differ by twice its variance. */
            float excess = fmaxf(patch_distance(picture, x, y, across, down) - 2 * variance, 0);
            float weight = expf(-excess / (0.16F * variance));
            sum += weight * (float)pixel(picture, x + across, y + down);
            weights += weight;
        }
    }
    return (unsigned char)lroundf(sum / weights);
}

void denoise(const unsigned char *noisy, unsigned char *clean, size_t width, size_t height,
             int strength) {
    if (!noisy || !clean || strength < 1)
        return;
    struct picture picture = {noisy, (long)width, (long)height};
    for (long y = 0; y < picture.height; y++)
        for (long x = 0; x < picture.width; x++)
            *clean++ = average(&picture, x, y, (float)strength * (float)strength);
}
