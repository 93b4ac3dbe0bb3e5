/* The ops that read or fill rows give the reference's bytes for fp16 and bf16 tables, max_norm and
 * pooling by max. */
#include "tests/ops/grouping.h"

enum { TABLE_ROW_BITS = 35 };

static void fill_rounds_starting_weights_to_nearest(void **state) {
    (void)state;
    const int64_t widths[] = {1, 3, 16, 37, 128};
    const float bounds[] = {0.37f, 0x1p-15f, 7e4f};
    for (int64_t seed = 0; seed < 30; seed++) {
        rng r = {seed, 0};
        idm_fill_args args = {.cols = widths[seed % 5],
                              .bound = bounds[seed % 3],
                              .dtype = seed % 2 ? IDM_FP16 : IDM_BF16,
                              .first_column = seed / 10 * 128};
        args.rows = seed == 7 ? 0 : random_in(&r, 1, 200);
        args.stride = args.cols + random_in(&r, 0, 1);
        args.first_row = random_in(&r, 0, (int64_t)1 << 34);
        args.row_step = random_in(&r, 1, 5);
        args.key = random_bits(&r);
        const int64_t size = args.rows * args.stride;
        uint16_t *want = rig_unwritten(size, sizeof *want);
        for (int64_t row = 0; row < args.rows; row++) {
            const uint64_t key = idm_draw(args.key, args.first_row + row * args.row_step);
            for (int64_t c = 0; c < args.cols; c++)
                want[row * args.stride + c] = ref_round_to_nearest(
                    args.dtype, idm_initial_weight(key, args.first_column + c, args.bound));
        }
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            args.out = rig_garbage(b, size, sizeof *want);
            b->ops->fill(b, &args);
            rig_expect(b, &r, "weights", args.out, want, size, sizeof *want);
            rig_release(b);
        }
        rig_end_case();
    }
}

static int64_t fetched_floats(const scene *s) {
    int64_t rows = 0;
    for (int64_t t = 0; t < s->tables.count; t++) rows = idm_max(rows, s->shards[t].rows);
    return rows * s->tables.max_dim;
}

static const float *fetched_in_some_cases(rng *r, const scene *s) {
    if (r->seed % 5 != 1 && r->seed % 13 != 2) return NULL;
    float *rows = rig_floats(r, fetched_floats(s), s->kind);
    for (int64_t i = 0; i < fetched_floats(s); i++) rows[i] *= s->scale;
    return rows;
}

static void pool_widens_limits_and_takes_maxima(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < VARIED_CASES; seed++) {
        rng r = {seed, 0};
        scene s;
        make_varied_scene(&r, &s);
        const float *fetched = fetched_in_some_cases(&r, &s),
                    *want = pooled_by_reference(&s, fetched);
        const int64_t size = s.bags.samples * s.width;
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            idm_shard items[MAX_SHARDS];
            const idm_pool_args args = {uploaded_bags(b, s.bags),
                                        uploaded_tables(b, s.tables, items),
                                        rig_upload(b, fetched, fetched_floats(&s), sizeof(float)),
                                        rig_garbage(b, size, sizeof(float)), s.width};
            b->ops->embedding.pool(
                b, &args,
                rig_garbage(b, b->ops->embedding.forward_scratch(b, &s.bags, &s.tables), 1));
            rig_expect(b, &r, "pooled", args.out, want, size, sizeof(float));
            rig_release(b);
        }
        rig_end_case();
    }
}

/* For values that are only passed on: a NaN may be any, and what is not wanted may be anything. */
static void expect_values(idm_backend *b, const rng *r, const char *what, const float *memory,
                          const float *want, int64_t count) {
    const float *got = rig_download(b, memory, count, sizeof *got);
    for (int64_t i = 0; i < count; i++) {
        const uint32_t mine = idm_float_bits(got[i]), theirs = idm_float_bits(want[i]);
        if (mine != theirs && theirs != UINT32_MAX &&
            !(isnan(got[i]) && isnan(want[i]) && mine != UINT32_MAX))
            fail_msg("%s on %s, seed %lu: element %ld is %x, not %x", what, b->description, r->seed,
                     i, mine, theirs);
    }
}

static void gather_widens_rows_and_leaves_their_norms(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < VARIED_CASES; seed++) {
        rng r = {seed, 0};
        scene s;
        make_varied_scene(&r, &s);
        const idm_key_layout layout = local_layout(&r);
        const int64_t dim = s.tables.max_dim, count = random_in(&r, 0, 4 + 8000 / (dim + 20));
        const float *tables[MAX_SHARDS] = {0};
        for (int64_t t = 0; t < s.tables.count; t++) tables[t] = widened(&s.shards[t]);
        uint64_t *keys = rig_host(count, sizeof *keys), *table_keys = rig_host(count, sizeof *keys);
        float *want = rig_unwritten(count * dim, sizeof *want);
        for (int64_t i = 0; i < count; i++) {
            const int64_t t = random_in(&r, 0, s.tables.count - 1),
                          row = random_in(&r, 0, s.shards[t].rows - 1);
            keys[i] = idm_key_of(&layout, t, row, 0);
            table_keys[i] =
                (t << TABLE_ROW_BITS) + s.shards[t].first_row + row * s.shards[t].row_step;
            memcpy(want + i * dim, tables[t] + row * s.shards[t].dim,
                   s.shards[t].dim * sizeof *want);
        }
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            idm_shard items[MAX_SHARDS];
            const idm_gather_args args = {rig_upload(b, keys, count, sizeof *keys),
                                          count,
                                          layout,
                                          uploaded_tables(b, s.tables, items),
                                          rig_garbage(b, count * dim, sizeof(float)),
                                          seed % 5 < 2 ? NULL : rig_garbage(b, count, sizeof *keys),
                                          TABLE_ROW_BITS};
            b->ops->embedding.gather(b, &args);
            if (args.table_keys)
                rig_expect(b, &r, "table keys", args.table_keys, table_keys, count, sizeof *keys);
            expect_values(b, &r, "rows", args.out, want, count * dim);
            rig_release(b);
        }
        rig_end_case();
    }
}

/* Replaces row `row` of `shard` by random values that its type holds, which `wide` receives too. */
static void replace_row(rng *r, const scene *s, const idm_shard *shard, int64_t row, float *wide) {
    for (int64_t c = 0, at = row * shard->dim; c < shard->dim; c++, at++) {
        wide[c] =
            one_in(r, 8) ? idm_canonical(random_special(r, false)) : random_float(r) * s->scale;
        if (shard->dtype == IDM_FP32) {
            ((float *)shard->weights)[at] = wide[c];
            continue;
        }
        const uint16_t bits = ref_round_to_nearest(shard->dtype, wide[c]);
        ((uint16_t *)shard->weights)[at] = bits;
        wide[c] = ref_widen(shard->dtype, bits);
    }
}

static void store_replaces_the_named_rows_and_no_others(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < 24; seed++) {
        rng r = {seed, 0};
        scene s;
        make_varied_scene(&r, &s);
        const idm_key_layout layout = local_layout(&r);
        const int64_t dim = s.tables.max_dim;
        int64_t most = 0, count = 0;
        for (int64_t t = 0; t < s.tables.count; t++) most += s.shards[t].rows;
        uint64_t *keys = rig_host(most, sizeof *keys);
        float *rows = rig_unwritten(most * dim, sizeof *rows);
        idm_shard after[MAX_SHARDS], items[MAX_SHARDS];
        for (int64_t t = s.tables.count - 1; t >= 0; t--) {
            after[t] = copied_shard(&s.shards[t]);
            for (int64_t row = 0; row < after[t].rows && seed != 5; row += random_in(&r, 1, 3)) {
                replace_row(&r, &s, &after[t], row, rows + count * dim);
                keys[count++] = idm_key_of(&layout, t, row, 0);
            }
        }
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            b->ops->embedding.store(
                b, &(idm_store_args){rig_upload(b, keys, count, sizeof *keys), count, layout,
                                     uploaded_tables(b, s.tables, items),
                                     rig_upload(b, rows, count * dim, sizeof *rows)});
            expect_tables(b, &r, items, after, s.tables.count);
            rig_release(b);
        }
        rig_end_case();
    }
}

static void spread_shares_a_gradient_among_the_ties(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < VARIED_CASES; seed++) {
        rng r = {seed, 0};
        scene s;
        make_varied_scene(&r, &s);
        const int64_t size = s.bags.samples * s.width;
        const float *fetched = fetched_in_some_cases(&r, &s),
                    *gradients = rig_floats(&r, size, s.kind);
        const float *want = s.bags.any_max ? spread_by_reference(&s, fetched, gradients) : NULL;
        idm_backend *b = NULL;
        for (int i = 0; want && (b = rig_backend(i)); i++) {
            idm_shard items[MAX_SHARDS];
            const idm_spread_args args = {uploaded_bags(b, s.bags),
                                          uploaded_tables(b, s.tables, items),
                                          rig_upload(b, fetched, fetched_floats(&s), sizeof(float)),
                                          rig_upload(b, gradients, size, sizeof(float)),
                                          s.width,
                                          rig_garbage(b, source_floats(&s), sizeof(float))};
            assert_non_null(b->ops->embedding.spread);
            b->ops->embedding.spread(
                b, &args,
                rig_garbage(b, b->ops->embedding.backward_scratch(b, &s.bags, &s.tables), 1));
            expect_values(b, &r, "shares", args.out, want, source_floats(&s));
            rig_release(b);
        }
        rig_end_case();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fill_rounds_starting_weights_to_nearest),
        cmocka_unit_test(pool_widens_limits_and_takes_maxima),
        cmocka_unit_test(gather_widens_rows_and_leaves_their_norms),
        cmocka_unit_test(store_replaces_the_named_rows_and_no_others),
        cmocka_unit_test(spread_shares_a_gradient_among_the_ties)};
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
