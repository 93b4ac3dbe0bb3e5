#include "kernels/cpu/forward/id_lists.h"

#include "kernels/cpu/forward/bags.h"

typedef int32_t quad __attribute__((vector_size(16)));

/* For four bits, the positions and the number of those that are set. */
static const quad set_bits[16] = {{0},    {0},       {1},       {0, 1},      {2},    {0, 2},
                                  {1, 2}, {0, 1, 2}, {3},       {0, 3},      {1, 3}, {0, 1, 3},
                                  {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
static const uint8_t set_count[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};

IDM_INLINE idm_ivec load_ids(idm_integers ids, int64_t at) {
    idm_ivec v;
    memcpy(&v, (const int32_t *)ids.data + at, sizeof v);
    return v;
}

/* Appends the lanes that pass, counting from `first`, which moves on by a vector. */
IDM_INLINE int32_t *append_lanes(int32_t *end, idm_ivec passes, quad *first) {
    const uint64_t lanes = idm_vec_nonzero_lanes((idm_vec)passes);
    IDM_UNROLL
    for (int lane = 0; lane < IDM_LANES; lane += 4, *first += 4) {
        const quad positions = set_bits[lanes >> lane & 15] + *first;
        memcpy(end, &positions, sizeof positions);
        end += set_count[lanes >> lane & 15];
    }
    return end;
}

int64_t IDM_ISA(idm_list_changes)(idm_integers ids, int64_t from, int64_t to, int32_t *list) {
    int32_t *end = list;
    int64_t i = from;
    for (quad first = {0}; ids.type == IDM_INT32 && i + IDM_LANES <= to; i += IDM_LANES) {
        __builtin_prefetch((const int32_t *)ids.data + i + IDM_WINDOW);
        end = append_lanes(end, load_ids(ids, i) != load_ids(ids, i - 1), &first);
    }
    for (; i < to; i++) {
        *end = (int32_t)(i - from);
        end += idm_integer_at(ids, i) != idm_integer_at(ids, i - 1);
    }
    return end - list;
}

int64_t IDM_ISA(idm_list_within)(idm_integers ids, int64_t from, int64_t to, int64_t low,
                                 int64_t high, int32_t *list) {
    int32_t *end = list;
    int64_t i = from;
    const bool is_narrow = ids.type == IDM_INT32 && high <= INT32_MAX;
    for (quad first = {0}; is_narrow && i + IDM_LANES <= to; i += IDM_LANES) {
        const idm_ivec v = load_ids(ids, i);
        end = append_lanes(end, (v > (int32_t)(low - 1)) & (v < (int32_t)high), &first);
    }
    for (; i < to; i++) {
        *end = (int32_t)(i - from);
        end += (uint64_t)idm_integer_at(ids, i) - (uint64_t)low < (uint64_t)(high - low);
    }
    return end - list;
}
