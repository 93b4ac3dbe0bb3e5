/* The ops that add nothing up. */
#include "tests/ops/rig.h"

static void fill_depends_on_the_global_row_and_column_alone(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < 8; seed++) {
        rng r = {seed, 0};
        idm_fill_args args = {.rows = seed < 6 ? seed * seed * 90 : 300,
                              .cols = 1 + seed * 7,
                              .stride = 1 + seed * 8,
                              .first_row = seed << 33,
                              .row_step = seed + 1,
                              .key = random_bits(&r),
                              .bound = 0.37f,
                              .first_column = seed % 3 * 64,
                              .normal = seed >= 6};
        const int64_t size = args.rows * args.stride;
        float *want = memset(rig_host(size, sizeof *want), 0xff, size * sizeof *want);
        for (int64_t row = 0; row < args.rows; row++)
            for (int64_t col = 0; col < args.cols; col++)
                want[row * args.stride + col] =
                    args.normal ? ref_normal(args.key, args.first_row + row * args.row_step,
                                             args.first_column + col) *
                                      args.bound
                                : idm_initial_weight(
                                      idm_draw(args.key, args.first_row + row * args.row_step),
                                      args.first_column + col, args.bound);
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            args.out = rig_garbage(b, size, sizeof(float));
            b->ops->fill(b, &args);
            rig_expect(b, &r, "weights", args.out, want, size, sizeof(float));
            rig_release(b);
        }
        rig_end_case();
    }
}

static void offsets_pass_32_bits(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < 4; seed++) {
        rng r = {seed, 0};
        const int64_t count = seed * seed * 1001;
        uint32_t *lengths = rig_host(count, sizeof *lengths);
        int64_t *want = rig_host(count + 1, sizeof *want);
        for (int64_t i = 0; i < count; i++)
            want[i + 1] = want[i] + (lengths[i] = (uint32_t)random_bits(&r));
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            const idm_offsets_args args = {rig_upload(b, lengths, count, sizeof *lengths), count,
                                           rig_garbage(b, count + 1, sizeof *want)};
            const idm_bags sizes = {.slot_count = 1, .samples = count};
            const idm_shards shards = {.max_dim = 1};
            b->ops->embedding.offsets(
                b, &args, rig_garbage(b, b->ops->embedding.forward_scratch(b, &sizes, &shards), 1));
            rig_expect(b, &r, "offsets", args.offsets, want, count + 1, sizeof *want);
            rig_release(b);
        }
        rig_end_case();
    }
}

/* Draws an append of words from `given` to `want`, and carries it out there. Its pointers are left
 * for the caller to set. Returns the words that it wrote. */
static int64_t draw_append(rng *r, const uint32_t *given, uint32_t *want, idm_append *a) {
    *a = (idm_append){(idm_append_kind)random_in(r, 0, 2), .count = random_in(r, 0, 40),
                      .width = random_in(r, 1, 3) * (random_in(r, 0, 1) ? 4 : 1),
                      .shift = random_in(r, -9, 9)};
    if (random_in(r, 0, 15) == 0) a->count = 9000;
    a->stride = a->width + random_in(r, 0, 2) * (random_in(r, 0, 1) ? 4 : 1);
    a->last = random_in(r, 0, a->count);
    int64_t words = 0;
    for (int64_t i = 0; i < a->count; i++) {
        if (a->kind == IDM_APPEND_ROWS) {
            for (int64_t j = 0; j < a->width; j++) want[words++] = given[i * a->stride + j];
        } else if (a->kind == IDM_APPEND_LEAVES) {
            want[words++] = (uint32_t)a->shift + (a->last % 2 ? given[i] : 0);
        } else {
            uint64_t offset = 0;
            memcpy(&offset, given + 2 * idm_min(i, a->last), sizeof offset);
            offset += (uint64_t)a->shift;
            memcpy(want + words, &offset, sizeof offset);
            words += 2;
        }
    }
    return words;
}

static void appends_of_every_kind_and_alignment_share_a_call(void **state) {
    (void)state;
    enum { GIVEN = 9000 * 20 + 8 };
    for (int64_t seed = 0; seed < 6; seed++) {
        rng r = {seed, 0};
        uint32_t *given = rig_host(GIVEN, sizeof *given);
        uint32_t *want = rig_unwritten((int64_t)IDM_MAX_APPENDS * GIVEN, sizeof *want);
        for (int64_t i = 0; i < GIVEN; i++) given[i] = (uint32_t)random_bits(&r) >> 2;
        idm_append_args args = {.count = seed < 3 ? (int)seed : IDM_MAX_APPENDS};
        int64_t starts[IDM_MAX_APPENDS], size = 0;
        for (int k = 0; k < args.count; k++) {
            starts[k] = idm_round_up(size, 2);
            size = starts[k] +
                   draw_append(&r, given + k % 3 * INT64_C(2), want + starts[k], &args.items[k]);
        }
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            const uint32_t *from = rig_upload(b, given, GIVEN, sizeof *given);
            uint32_t *to = rig_garbage(b, size + 1, sizeof *to);
            for (int k = 0; k < args.count; k++) {
                idm_append *a = &args.items[k];
                a->from =
                    a->kind != IDM_APPEND_LEAVES || a->last % 2 ? from + k % 3 * INT64_C(2) : NULL;
                a->to = to + starts[k];
            }
            b->ops->embedding.append(b, &args);
            rig_expect(b, &r, "words", to, want, size + 1, sizeof *want);
            rig_release(b);
        }
        rig_end_case();
    }
}

static void repack_moves_each_slot_there_and_back(void **state) {
    (void)state;
    for (int64_t unit = 1; unit <= 8; unit++) {
        rng r = {unit, 0};
        /* Owner 0 has the second and third slot, owner 1 the first. */
        const idm_move moves[] = {{0, 5 * unit, 0, unit, 2 * unit},
                                  {0, 5 * unit, 2 * unit, 3 * unit, 3 * unit},
                                  {5 * unit, unit, 0, 0, unit}};
        const int64_t samples = (unit - 1) * 200, stride = 6 * unit, size = samples * stride;
        const float *matrix = rig_floats(&r, size, NON_FINITE_TOO);
        float *packed = rig_host(size, sizeof *packed);
        for (int64_t s = 0; s < samples; s++) {
            memcpy(packed + s * 5 * unit, matrix + s * stride + unit, 5 * unit * sizeof *packed);
            memcpy(packed + (samples * 5 + s) * unit, matrix + s * stride, unit * sizeof *packed);
        }
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            idm_repack_args args = {rig_upload(b, moves, 3, sizeof *moves),
                                    3,
                                    samples,
                                    3 * unit,
                                    unit,
                                    rig_garbage(b, size, sizeof(float)),
                                    rig_upload(b, matrix, size, sizeof(float)),
                                    stride,
                                    true};
            b->ops->repack(b, &args);
            rig_expect(b, &r, "packed", args.packed, packed, size, sizeof(float));
            args.matrix = rig_garbage(b, size, sizeof(float));
            args.to_packed = false;
            b->ops->repack(b, &args);
            rig_expect(b, &r, "matrix", args.matrix, matrix, size, sizeof(float));
            rig_release(b);
        }
        rig_end_case();
    }
}

static void the_largest_magnitude_is_found_at_any_place(void **state) {
    (void)state;
    static const int64_t counts[] = {0, 1, 7, 33, 4097, 70001};
    for (int64_t seed = 0; seed < 24; seed++) {
        rng r = {seed, 0};
        const int64_t count = counts[seed % 6];
        float *values = rig_host(count, sizeof *values);
        for (int64_t i = 0; i < count; i++) values[i] = random_float(&r);
        static const float odd[] = {-1e6f, INFINITY, -NAN, 1e6f};
        if (count > 0)
            values[one_in(&r, 3) ? count - 1 : random_in(&r, 0, count - 1)] = odd[seed / 6];
        const uint32_t want = count > 0 ? idm_float_bits(fabsf(odd[seed / 6])) : 0;
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            uint32_t *bits = rig_garbage(b, 1, sizeof *bits);
            b->ops->largest_magnitude(b, rig_upload(b, values, count, sizeof *values), count, bits);
            rig_expect(b, &r, "magnitude", bits, &want, 1, sizeof want);
            rig_release(b);
        }
        rig_end_case();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fill_depends_on_the_global_row_and_column_alone),
        cmocka_unit_test(the_largest_magnitude_is_found_at_any_place),
        cmocka_unit_test(offsets_pass_32_bits),
        cmocka_unit_test(appends_of_every_kind_and_alignment_share_a_call),
        cmocka_unit_test(repack_moves_each_slot_there_and_back)};
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
