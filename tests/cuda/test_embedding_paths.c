/* Both sides of each threshold in the CUDA embedding kernels, and each variant of them. */
#include "base/alloc.h"
#include "tests/cuda/trial.h"
#include "tests/support/testing.h"

enum { TABLES = 2 };

typedef struct workload {
    int64_t dims[TABLES], rows;
    int64_t samples;
    int64_t lengths[3];   /* of the bags, in turn */
    int64_t extra_length; /* of the first bag */
    int64_t first_block;
    int extra_key_bits;
    int64_t misalignment; /* in floats, of the pooled values and their gradients */
    idm_optimizer optimizer;
    idm_dtype second_dtype;
    float max_norm;    /* of the first table */
    int64_t leaf_step; /* if set, the blocks are about so far apart in the tree */
    bool per_id;
} workload;

static idm_shards make_shards(trial *t, const workload *w) {
    idm_shard items[TABLES];
    for (int i = 0; i < TABLES; i++) {
        items[i] = (idm_shard){.rows = w->rows, .dim = w->dims[i], .row_step = 1};
        items[i].weights = trial_floats(t, w->rows * w->dims[i], false);
        for (int s = 0; s < IDM_MAX_STATES; s++)
            items[i].state[s] = trial_floats(t, w->rows * w->dims[i], true);
    }
    items[0].max_norm = w->max_norm;
    items[1].dtype = w->second_dtype;
    if (w->second_dtype != IDM_FP32) {
        const idm_fill_args fill = {
            items[1].weights,        w->rows, w->dims[1], w->dims[1], .row_step = 1, .bound = 3.0f,
            .dtype = w->second_dtype};
        t->backend->ops->fill(t->backend, &fill);
    }
    idm_shard *copy = trial_scratch(t, sizeof items);
    t->backend->ops->upload(t->backend, copy, items, sizeof items);
    assert_int_equal(t->backend->ops->synchronize(t->backend, NULL), IDM_OK);
    return (idm_shards){copy,
                        TABLES,
                        idm_max(w->dims[0], w->dims[1]),
                        idm_gcd(w->dims[0], w->dims[1]),
                        w->second_dtype == IDM_FP16,
                        w->second_dtype == IDM_BF16,
                        w->max_norm != 0.0f};
}

static idm_bags make_bags(trial *t, const workload *w, const idm_shards *shards, void **scratch) {
    idm_slot slots[TABLES];
    memset(slots, 0, sizeof slots);
    slots[0].pooling = w->rows % 2 ? IDM_MEAN : IDM_SUM;
    slots[1].shard = 1;
    slots[1].column = w->dims[0];
    slots[1].pooling = w->rows % 2 ? IDM_SQRTN : IDM_MEAN;
    slots[1].weighted = true;
    for (int i = 0; i < TABLES && w->per_id; i++)
        slots[i].pooling = IDM_SUM, slots[i].weighted = false;
    idm_bags bags = {.slot_count = TABLES, .samples = w->samples, .per_id = w->per_id};
    bags.slots = trial_copy(t, slots, sizeof slots);

    const int64_t count = w->samples * TABLES;
    uint32_t *lengths = test_calloc((size_t)count, sizeof *lengths);
    for (int64_t i = 0; i < count; i++) {
        lengths[i] = (uint32_t)(w->lengths[i % 3] + (i == 0 ? w->extra_length : 0));
        bags.id_count += lengths[i];
    }
    int64_t *ids = test_calloc((size_t)bags.id_count + 1, sizeof *ids);
    for (int64_t i = 0; i < bags.id_count; i++) ids[i] = trial_below(t, w->rows);
    bags.ids = trial_copy(t, ids, bags.id_count * IDM_SIZE_OF(*ids));
    bags.weights = trial_floats(t, bags.id_count, false);

    idm_offsets_args offsets = {.count = count};
    offsets.lengths = trial_copy(t, lengths, count * IDM_SIZE_OF(*lengths));
    bags.offsets = offsets.offsets = (int64_t *)trial_floats(t, 2 * (count + 1), false);
    *scratch = trial_scratch(t, idm_embedding_scratch(t->backend, &bags, shards));
    t->backend->ops->embedding.offsets(t->backend, &offsets, *scratch);
    test_free(lengths);
    test_free(ids);
    return bags;
}

static idm_groups make_groups(trial *t, int64_t terms) {
    idm_groups groups = {.term_count = terms};
    groups.terms = (idm_term *)trial_floats(t, 2 * terms, false);
    groups.keys = trial_scratch(t, terms * IDM_SIZE_OF(uint64_t));
    groups.starts = trial_scratch(t, (terms + 1) * IDM_SIZE_OF(int64_t));
    groups.count = (int64_t *)trial_floats(t, 2, false);
    return groups;
}

static const uint32_t *draw_leaves(trial *t, const workload *w) {
    const int64_t blocks = w->first_block + idm_ceil_div(w->samples, IDM_BLOCK);
    uint32_t *leaves = test_calloc((size_t)blocks, sizeof *leaves);
    for (int64_t i = 0; i < blocks; i++)
        leaves[i] = (uint32_t)(i * w->leaf_step + trial_below(t, w->leaf_step));
    const uint32_t *copy = trial_copy(t, leaves, blocks * IDM_SIZE_OF(*leaves));
    test_free(leaves);
    return copy;
}

static void only_pool(trial *t, const void *spec) {
    const workload *w = spec;
    void *scratch = NULL;
    const idm_shards shards = make_shards(t, w);
    const idm_bags bags = make_bags(t, w, &shards, &scratch);
    const int64_t width = w->per_id ? shards.max_dim : w->dims[0] + w->dims[1];
    float *out = trial_floats(t, (w->per_id ? bags.id_count : w->samples) * width, false);
    t->backend->ops->embedding.pool(t->backend, &(idm_pool_args){bags, shards, NULL, out, width},
                                    scratch);
}

/* Pools, groups, writes the rows' gradients, and applies them. */
static void forward_and_backward(trial *t, const void *spec) {
    const workload *w = spec;
    const idm_backend_ops *ops = t->backend->ops;
    void *scratch = NULL;
    const idm_shards shards = make_shards(t, w);
    const idm_bags bags = make_bags(t, w, &shards, &scratch);
    const int64_t width = w->dims[0] + w->dims[1], floats = w->samples * width + w->misalignment;

    float *pooled = trial_floats(t, floats, false) + w->misalignment;
    ops->embedding.pool(t->backend, &(idm_pool_args){bags, shards, NULL, pooled, width}, scratch);

    idm_group_bags_args group = {.bags = bags, .unit = shards.unit};
    group.layout = (idm_key_layout){1, 1, idm_bits_for(w->rows) + w->extra_key_bits, 0, NULL};
    group.per_sample = width / shards.unit;
    group.groups = make_groups(t, bags.id_count);
    group.group_of_id = (int64_t *)trial_floats(t, 2 * bags.id_count, false);
    ops->embedding.group_bags(t->backend, &group, scratch);

    idm_reduce_args reduce = {.groups = group.groups, .layout = group.layout, .shards = shards};
    reduce.sources = (idm_sources){.data = trial_floats(t, floats, false) + w->misalignment,
                                   .unit = shards.unit,
                                   .per_sample = group.per_sample,
                                   .first_block = w->first_block};
    if (w->leaf_step > 0) reduce.sources.leaves = draw_leaves(t, w);
    reduce.out = trial_floats(t, TABLES * w->rows * shards.max_dim, false);
    ops->embedding.reduce(t->backend, &reduce, scratch);
    reduce.out = NULL;
    reduce.update = (idm_update){w->optimizer, 0.1f, 1e-8f,          1.5f,          1,
                                 0.0f,         0.0f, {0.9f, 0.999f}, {0.1f, 0.001f}};
    reduce.digest = trial_digests(t, 1);
    ops->embedding.reduce(t->backend, &reduce, scratch);
}

static void check(workload w) { expect_same_as_cpu(forward_and_backward, &w); }

static void bags_and_groups_match_around_each_split(void **state) {
    (void)state;
    /* With one row and one sample, a bag's length is also its group's. */
    const int64_t lengths[] = {0,   1,   4,   5,   63,   64,   65,   96,   128,  129,
                               193, 256, 257, 513, 2048, 2049, 2305, 4097, 16385};
    for (int i = 0; i < IDM_COUNT_OF(lengths); i++)
        for (int64_t dim = 3; dim <= 4; dim++)
            check((workload){.dims = {dim, 2 * dim},
                             .rows = 1,
                             .samples = 1,
                             .lengths = {lengths[i], lengths[i]},
                             .first_block = i});
}

static void a_huge_bag_matches_among_small_ones(void **state) {
    (void)state;
    check((workload){.dims = {4, 4}, .rows = 2, .samples = 3, .lengths = {2, 140001, 0}});
}

static void hot_rows_match_however_their_terms_spread_over_blocks(void **state) {
    (void)state;
    /* Pieces of many blocks, of one block, and of parts of one; aligned, and across a high bit. */
    const int64_t rows[] = {70, 9, 3, 1}, first_blocks[] = {0, 5, 4090};
    for (int i = 0; i < IDM_COUNT_OF(rows); i++)
        for (int j = 0; j < IDM_COUNT_OF(first_blocks); j++)
            check((workload){.dims = {8, 4},
                             .rows = rows[i],
                             .samples = rows[i] > 3 ? 2500 : 700,
                             .lengths = {1, 0, rows[i] > 1 ? 5 : 17},
                             .first_block = first_blocks[j],
                             .optimizer = IDM_ADAGRAD});
}

static void hot_rows_match_when_their_blocks_lie_far_apart_in_the_tree(void **state) {
    (void)state;
    const int64_t steps[] = {3, 1000, UINT32_MAX / 20};
    for (int i = 0; i < IDM_COUNT_OF(steps); i++)
        for (int64_t rows = 1; rows <= 51; rows += 25)
            check((workload){.dims = {8, 4},
                             .rows = rows,
                             .samples = INT64_C(20) * IDM_BLOCK,
                             .lengths = {1, 0, 4},
                             .leaf_step = steps[i]});
}

static void short_bags_match_when_a_warp_takes_several_rounds(void **state) {
    (void)state;
    /* Rows of 1, 3, 8, 33 and 257 vectors, so that tiles begin and end inside them, and of scalars.
     */
    const int64_t shapes[][3] = {{4, 4, 1700},    {12, 8, 1900},  {32, 16, 800},
                                 {128, 132, 800}, {1028, 64, 60}, {5, 3, 900}};
    /* Lone ids, lone ids beside others, and too few lone ids for a pass of their own. */
    const int64_t lengths[][3] = {{1, 1, 1}, {1, 0, 1}, {1, 1, 6}, {2, 1, 3}};
    for (int i = 0; i < IDM_COUNT_OF(shapes); i++)
        for (int j = 0; j < IDM_COUNT_OF(lengths); j++)
            expect_same_as_cpu(only_pool,
                               &(workload){.dims = {shapes[i][0], shapes[i][1]},
                                           .rows = 50 + j,
                                           .samples = shapes[i][2],
                                           .lengths = {lengths[j][0], lengths[j][1], lengths[j][2]},
                                           .extra_length = j == 1 ? 200 : 0,
                                           .second_dtype = (idm_dtype)((i + j) % 3),
                                           .max_norm = i < 2 && j % 2 ? 20.0f : 0.0f});
}

static void ids_find_their_bags_however_far_the_first_guess_is(void **state) {
    (void)state;
    /* A long first bag moves the guess up to 10, 200, 3000 and 8000 bags away. */
    const int64_t cases[][2] = {{500, 10}, {500, 250}, {3000, 6000}, {4500, 40000}};
    for (int i = 0; i < IDM_COUNT_OF(cases); i++)
        expect_same_as_cpu(only_pool, &(workload){.dims = {16, 16},
                                                  .rows = 50,
                                                  .samples = cases[i][0],
                                                  .lengths = {1, 0, 2},
                                                  .extra_length = cases[i][1],
                                                  .second_dtype = (idm_dtype)(i % 3),
                                                  .max_norm = i == 1 ? 20.0f : 0.0f,
                                                  .per_id = true});
    /* Here the guess is too low. */
    expect_same_as_cpu(only_pool, &(workload){.dims = {4, 4},
                                              .rows = 50,
                                              .samples = 300,
                                              .lengths = {9, 0, 0},
                                              .extra_length = -9,
                                              .per_id = true});
}

static void a_row_matches_when_one_block_holds_most_of_its_terms(void **state) {
    (void)state;
    /* The pieces are cut for an even spread, so here one of them spans many runs. */
    for (int64_t dim = 7; dim <= 8; dim++)
        check((workload){.dims = {dim, dim},
                         .rows = 1,
                         .samples = 2000,
                         .lengths = {1, 0, 0},
                         .extra_length = 1500});
}

static void every_team_size_matches_under_every_optimizer(void **state) {
    (void)state;
    const int64_t dims[][TABLES] = {{1, 1},   {2, 1},    {4, 4},      {7, 3},      {16, 8},
                                    {13, 16}, {32, 20},  {31, 33},    {64, 4},     {128, 132},
                                    {97, 1},  {644, 12}, {4096, 128}, {4095, 2049}};
    for (int i = 0; i < IDM_COUNT_OF(dims); i++)
        for (idm_optimizer optimizer = IDM_SGD; optimizer <= IDM_ADAM; optimizer++)
            for (int64_t rows = 1; rows <= 2; rows++) /* a long group, then short ones */
                check((workload){.dims = {dims[i][0], dims[i][1]},
                                 .rows = rows,
                                 .samples = 1,
                                 .lengths = {rows == 1 ? 66 : 9, rows == 1 ? 260 : 5},
                                 .optimizer = optimizer});
}

static void unaligned_buffers_fall_back_to_scalars(void **state) {
    (void)state;
    check((workload){
        .dims = {16, 8}, .rows = 5, .samples = 70, .lengths = {1, 300, 2}, .misalignment = 1});
}

static void keys_match_on_both_sides_of_32_bits(void **state) {
    (void)state;
    for (int bits = 32; bits <= 33; bits++)
        check((workload){.dims = {4, 4},
                         .rows = 256,
                         .samples = 300,
                         .lengths = {2, 2, 2},
                         .extra_key_bits = bits - 9});
}

static void threads_stride_over_more_work_than_the_grid_holds(void **state) {
    (void)state;
    check((workload){.dims = {8, 8}, .rows = 9001, .samples = 9000, .lengths = {1, 2, 1}});
    check((workload){.dims = {128, 4}, .rows = 101, .samples = 60, .lengths = {260, 300, 1}});
}

typedef struct sliced_table {
    int64_t rows, dim, slices;
} sliced_table;

/* All rows of one slice, under max_norm and row-wise Adagrad. The other slices' sums are drawn. */
static void update_a_slice(trial *t, const void *spec) {
    const sliced_table *table = spec;
    const int64_t rows = table->rows, dim = table->dim, slices = table->slices;
    idm_shard shard = {.rows = rows, .dim = dim, .row_step = 1, .table_dim = slices * dim};
    shard.max_norm = sqrtf(16.0f * (float)slices); /* about half of the rows are longer */
    shard.weights = trial_floats(t, rows * dim, false);
    shard.state[0] = trial_floats(t, rows, true);
    shard.squares = trial_floats(t, rows, true);
    idm_shard *items = trial_scratch(t, sizeof shard);
    t->backend->ops->upload(t->backend, items, &shard, sizeof shard);
    assert_int_equal(t->backend->ops->synchronize(t->backend, NULL), IDM_OK);

    uint64_t *keys = test_calloc((size_t)rows, sizeof *keys);
    idm_slice_link *links = test_calloc((size_t)slices, sizeof *links);
    for (int64_t row = 0; row < rows; row++) keys[row] = (uint64_t)row;
    for (int64_t s = 0; s < slices; s++)
        links[s] = (idm_slice_link){s * rows, (2 * slices - 1 - s) * rows};
    idm_slice_args args = {.group_count = rows,
                           .layout = {.owners = 1, .row_bits = idm_bits_for(rows)},
                           .shards = {items, 1, dim, dim, .any_max_norm = true},
                           .update = {IDM_ROWWISE_ADAGRAD, 0.1f, 1e-8f, .step = 1}};
    args.groups.keys = trial_copy(t, keys, rows * IDM_SIZE_OF(*keys));
    args.shard_starts = trial_copy(t, (int64_t[]){0, rows}, 2 * IDM_SIZE_OF(int64_t));
    args.link_starts = trial_copy(t, (int64_t[]){0, slices}, 2 * IDM_SIZE_OF(int64_t));
    args.links = trial_copy(t, links, slices * IDM_SIZE_OF(*links));
    args.gradients = trial_floats(t, rows * dim, false);
    args.digest = trial_digests(t, 1);
    for (idm_row_sum sum = IDM_WEIGHT_SQUARES; sum <= IDM_GRADIENT_SQUARES; sum++) {
        args.sum = sum;
        args.values = trial_floats(t, 2 * slices * rows, true);
        t->backend->ops->embedding.slice_sums(t->backend, &args);
        t->backend->ops->embedding.slice_finish(t->backend, &args);
    }
    test_free(keys);
    test_free(links);
}

static void slices_match_when_they_outnumber_a_teams_lanes_or_the_grid(void **state) {
    (void)state;
    const sliced_table tables[] = {{9, 4, 1024}, {9, 3, 5},   {9, 16, 7},  {9, 128, 31},
                                   {9, 33, 65},  {9, 512, 3}, {9001, 4, 3}};
    for (int i = 0; i < IDM_COUNT_OF(tables); i++) expect_same_as_cpu(update_a_slice, &tables[i]);
}

static void sum_long_lengths(trial *t, const void *spec) {
    (void)spec;
    const uint32_t lengths[] = {UINT32_MAX, 0, UINT32_MAX, 7};
    idm_offsets_args args = {.lengths = trial_copy(t, lengths, sizeof lengths), .count = 4};
    args.offsets = (int64_t *)trial_floats(t, 10, false);
    const int64_t bytes = t->backend->ops->embedding.forward_scratch(
        t->backend, &(idm_bags){.slot_count = 1, .samples = 4}, &(idm_shards){.max_dim = 1});
    t->backend->ops->embedding.offsets(t->backend, &args, trial_scratch(t, bytes));
}

static void offsets_pass_32_bits(void **state) {
    (void)state;
    expect_same_as_cpu(sum_long_lengths, NULL);
}

typedef struct reduction {
    int64_t lengths[4]; /* of the segments that have entries */
    int64_t gap;        /* empty segments before each of them, and after the last */
    int64_t dim;
    idm_reduction reduction;
    idm_segmentation kind;
    bool sparse, atomics;
} reduction;

static void reduce_segments(trial *t, const void *spec) {
    const reduction *r = spec;
    int64_t entries = 0;
    for (int s = 0; s < IDM_COUNT_OF(r->lengths); s++) entries += r->lengths[s];
    int32_t *ids = test_calloc((size_t)entries, sizeof *ids);
    int32_t *indices = test_calloc((size_t)entries, sizeof *indices);
    for (int64_t s = 0, e = 0; s < IDM_COUNT_OF(r->lengths); s++)
        for (int64_t i = 0; i < r->lengths[s]; i++, e++) {
            /* Unsorted ids are shuffled as they come. */
            const int64_t place = r->kind == IDM_UNSORTED_IDS ? trial_below(t, e + 1) : e;
            ids[e] = ids[place];
            ids[place] = (int32_t)(s * (r->gap + 1) + r->gap);
            indices[e] = (int32_t)trial_below(t, entries);
        }
    const int64_t bytes = entries * IDM_SIZE_OF(*ids);
    const float *data = trial_floats(t, entries * r->dim, false);
    idm_segment_reduce_args args = {
        .segments = {.kind = r->kind,
                     .given = {trial_copy(t, ids, bytes), IDM_INT32},
                     .indices = {r->sparse ? trial_copy(t, indices, bytes) : NULL, IDM_INT32},
                     .entries = entries,
                     .count = IDM_COUNT_OF(r->lengths) * (r->gap + 1) + r->gap,
                     .rows = entries},
        .rows = {.data = data, .dim = r->dim, .address_bits = (uintptr_t)data},
        .reduction = r->reduction,
        .default_row = -1,
        .atomics = r->atomics,
        .fault = trial_scratch(t, sizeof(idm_fault))};
    args.out = trial_floats(t, args.segments.count * r->dim, false);
    const idm_backend_ops *ops = t->backend->ops;
    ops->segment.reduce(t->backend, &args,
                        trial_scratch(t, ops->segment.reduce(t->backend, &args, NULL)));
    test_free(ids);
    test_free(indices);
}

static void single_floats_match_around_the_edges_of_tiles(void **state) {
    (void)state;
    /* A tile has 1984 entries in a window of 2048, and probes reach 1, 32 and 1024 beyond that. */
    const int64_t firsts[] = {1, 959, 960, 961, 1951, 1952, 1983, 1984, 1985, 2047, 2048};
    const int64_t ends[] = {2048, 2049, 2079, 2080, 3071, 3072, 3968, 9001};
    for (int i = 0; i < IDM_COUNT_OF(firsts); i++)
        for (int j = 0; j < IDM_COUNT_OF(ends); j++)
            expect_same_as_cpu(
                reduce_segments,
                &(reduction){.lengths = {firsts[i], ends[j] - firsts[i], i % 2 ? 65 : 0, j % 2},
                             .gap = (int64_t)(i + j) % 3 * (i % 2 ? 4 : 35),
                             .dim = 1,
                             .reduction = (i + j) % 4 ? IDM_MEAN : IDM_MIN,
                             .sparse = j % 3 == 1});
}

static void frequent_ids_match_on_every_team_size(void **state) {
    (void)state;
    const int64_t dims[] = {1, 2, 5, 16, 33};
    for (int i = 0; i < IDM_COUNT_OF(dims); i++) {
        reduction r = {.lengths = {130, 2100, 3, 700}, .gap = 9, .dim = dims[i]};
        /* A maximum by atomics has the same bits in any order. */
        r.reduction = IDM_MAX;
        r.atomics = true;
        expect_same_as_cpu(reduce_segments, &r);
        r.atomics = false;
        r.kind = IDM_UNSORTED_IDS;
        expect_same_as_cpu(reduce_segments, &r);
        r.reduction = IDM_SUM;
        expect_same_as_cpu(reduce_segments, &r);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bags_and_groups_match_around_each_split),
        cmocka_unit_test(a_huge_bag_matches_among_small_ones),
        cmocka_unit_test(hot_rows_match_however_their_terms_spread_over_blocks),
        cmocka_unit_test(hot_rows_match_when_their_blocks_lie_far_apart_in_the_tree),
        cmocka_unit_test(short_bags_match_when_a_warp_takes_several_rounds),
        cmocka_unit_test(ids_find_their_bags_however_far_the_first_guess_is),
        cmocka_unit_test(a_row_matches_when_one_block_holds_most_of_its_terms),
        cmocka_unit_test(every_team_size_matches_under_every_optimizer),
        cmocka_unit_test(unaligned_buffers_fall_back_to_scalars),
        cmocka_unit_test(keys_match_on_both_sides_of_32_bits),
        cmocka_unit_test(threads_stride_over_more_work_than_the_grid_holds),
        cmocka_unit_test(slices_match_when_they_outnumber_a_teams_lanes_or_the_grid),
        cmocka_unit_test(single_floats_match_around_the_edges_of_tiles),
        cmocka_unit_test(frequent_ids_match_on_every_team_size),
        cmocka_unit_test(offsets_pass_32_bits)};
    return has_cuda_device() ? cmocka_run_group_tests(tests, NULL, NULL) : EXIT_SKIPPED;
}
