#include "data/shuffle.h"

#include "kernels/common/random.h"

enum {
    FEISTEL_ROUNDS = 6,
    LEAST_BITS = 8 /* on fewer, a Feistel network favours some orders */
};

/* A keyed bijection of 0 to count - 1: a Feistel network, applied until the value is in range. */
static int64_t permute(uint64_t key, int64_t count, int64_t index) {
    const int bits = (int)idm_max(idm_bits_for(count), LEAST_BITS), low_bits = bits / 2;
    const uint64_t low_mask = ((uint64_t)1 << low_bits) - 1;
    const uint64_t high_mask = ((uint64_t)1 << (bits - low_bits)) - 1;
    uint64_t low = (uint64_t)index & low_mask, high = (uint64_t)index >> low_bits;
    do {
        for (uint64_t round = 0; round < FEISTEL_ROUNDS; round += 2) {
            high ^= idm_draw(key, low * FEISTEL_ROUNDS + round) & high_mask;
            low ^= idm_draw(key, high * FEISTEL_ROUNDS + round + 1) & low_mask;
        }
        index = (int64_t)(high << low_bits | low);
    } while (index >= count);
    return index;
}

idm_shuffle idm_shuffle_of(uint64_t seed, int64_t epoch, int64_t samples) {
    const uint64_t key = idm_draw(idm_stream_key(seed, IDM_PURPOSE_SHUFFLE, ""), (uint64_t)epoch);
    return (idm_shuffle){.samples = samples,
                         .window_key = idm_draw(key, 0),
                         .chunk_key = idm_draw(key, 1),
                         .rotation = (int64_t)(idm_draw(key, 2) % (uint64_t)samples)};
}

int64_t idm_shuffled(const idm_shuffle *shuffle, int64_t position) {
    const int64_t window = position / IDM_SHUFFLE_WINDOW, start = window * IDM_SHUFFLE_WINDOW;
    int64_t sample =
        start + permute(idm_draw(shuffle->window_key, (uint64_t)window),
                        idm_min(IDM_SHUFFLE_WINDOW, shuffle->samples - start), position - start);
    if (shuffle->samples <= IDM_SHUFFLE_WINDOW) return sample;

    const int64_t chunk = sample / IDM_SHUFFLE_CHUNK, whole = shuffle->samples / IDM_SHUFFLE_CHUNK;
    if (chunk < whole)
        sample += (permute(shuffle->chunk_key, whole, chunk) - chunk) * IDM_SHUFFLE_CHUNK;
    /* Without the rotation, the short chunk's samples would end every epoch. */
    sample += shuffle->rotation;
    return sample < shuffle->samples ? sample : sample - shuffle->samples;
}
