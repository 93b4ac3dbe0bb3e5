/* The embedding ops give the reference's bytes on every backend. */
#include "tests/ops/rig.h"

enum { MAX_SHARDS = 3, MAX_SLOTS = 5, CASES = 36, FIRST_BLOCK = 3 };

/* Some tables and a batch of bags into them, on the host. */
typedef struct scene {
    idm_shard shards[MAX_SHARDS];
    idm_slot slots[MAX_SLOTS];
    idm_shards tables;
    idm_bags bags;
    int64_t width;
    flavour kind;
} scene;

static int64_t bag_length(rng *r, int64_t bag) {
    if (r->seed == 1) return 0;
    if (r->seed == 2) return bag == 1 ? 30000 : 1;
    if (r->seed % 3 == 0) return 1;
    return one_in(r, 30) ? random_in(r, 60, 300) : random_in(r, 0, 4);
}

static void make_tables(rng *r, scene *s) {
    const int64_t dims[] = {16, 8, 20, 1, 64, 3, 12, 132, 4, 37, 32, 200};
    s->tables = (idm_shards){.items = s->shards, .count = random_in(r, 1, MAX_SHARDS)};
    for (int64_t t = 0; t < s->tables.count; t++) {
        const int64_t pick = (int64_t)r->seed + (r->seed % 4 == 3 ? t : 0);
        const int64_t dim = dims[pick % IDM_COUNT_OF(dims)];
        const int64_t rows = t == 0 && r->seed % 2 == 0 ? 3 : random_in(r, 1, 700);
        idm_shard *shard = &s->shards[t];
        *shard = (idm_shard){
            rig_floats(r, rows * dim, s->kind), {0}, rows, dim, IDM_FP32, 0.0f, 0, 1, 0};
        for (int k = 0; k < IDM_MAX_STATES; k++) {
            shard->state[k] = rig_floats(r, rows * dim, s->kind);
            for (int64_t i = 0; i < rows * dim; i++) shard->state[k][i] = fabsf(shard->state[k][i]);
        }
        s->tables.max_dim = idm_max(s->tables.max_dim, dim);
        s->tables.unit = idm_gcd(s->tables.unit, dim);
    }
}

static void make_scene(rng *r, scene *s) {
    *s = (scene){.kind = r->seed % 5 == 4 ? (flavour)random_in(r, 1, 3) : ORDINARY};
    make_tables(r, s);
    const int64_t slots = random_in(r, 1, MAX_SLOTS);
    for (int64_t i = 0; i < slots; i++) {
        s->slots[i] = (idm_slot){i % s->tables.count, s->width, (idm_reduction)random_in(r, 0, 2),
                                 one_in(r, 2)};
        s->width += s->shards[s->slots[i].shard].dim;
    }
    s->width += s->tables.unit * random_in(r, 0, 1);
    /* The large batches give the three-row table rows hot enough to be split. */
    const int64_t samples = r->seed % 12 == 6 ? 9000
                            : r->seed == 5    ? 0
                                              : random_in(r, 2, s->width > 200 ? 140 : 400);
    int64_t *offsets = rig_host(samples * slots + 1, sizeof *offsets);
    for (int64_t bag = 0; bag < samples * slots; bag++)
        offsets[bag + 1] = offsets[bag] + bag_length(r, bag);
    const int64_t count = offsets[samples * slots];
    int64_t *ids = rig_host(count, sizeof *ids);
    for (int64_t bag = 0; bag < samples * slots; bag++)
        for (int64_t i = offsets[bag]; i < offsets[bag + 1]; i++)
            ids[i] =
                one_in(r, 2) ? 0 : random_in(r, 0, s->shards[s->slots[bag % slots].shard].rows - 1);
    s->bags = (idm_bags){
        s->slots, slots, samples, count, offsets, ids, rig_floats(r, count, s->kind), false};
}

static idm_bags uploaded_bags(idm_backend *b, idm_bags bags) {
    bags.slots = rig_upload(b, bags.slots, bags.slot_count, sizeof(idm_slot));
    bags.offsets = rig_upload(b, bags.offsets, bags.samples * bags.slot_count + 1, sizeof(int64_t));
    bags.ids = rig_upload(b, bags.ids, bags.id_count, sizeof(int64_t));
    bags.weights = rig_upload(b, bags.weights, bags.id_count, sizeof(float));
    return bags;
}

/* `items` receives the host's view of the uploaded shards. */
static idm_shards uploaded_tables(idm_backend *b, idm_shards tables, idm_shard *items) {
    for (int64_t t = 0; t < tables.count; t++) {
        items[t] = tables.items[t];
        const int64_t size = items[t].rows * items[t].dim;
        items[t].weights = rig_upload(b, items[t].weights, size, sizeof(float));
        for (int k = 0; k < IDM_MAX_STATES; k++)
            items[t].state[k] = rig_upload(b, items[t].state[k], size, sizeof(float));
    }
    tables.items = rig_upload(b, items, tables.count, sizeof *items);
    return tables;
}

static void *scratch_for(idm_backend *b, const scene *s) {
    return rig_garbage(b, idm_embedding_scratch(b, &s->bags, &s->tables), 1);
}

static idm_groups room_for_groups(idm_backend *b, int64_t terms) {
    return (idm_groups){
        terms, rig_garbage(b, terms, sizeof(idm_term)), rig_garbage(b, terms, sizeof(uint64_t)),
        rig_garbage(b, terms + 1, sizeof(int64_t)), rig_garbage(b, 1, sizeof(int64_t))};
}

static const float *weights_of(const scene *s, int64_t bag) {
    return s->slots[bag % s->bags.slot_count].weighted ? s->bags.weights + s->bags.offsets[bag]
                                                       : NULL;
}

static float *pooled_by_reference(const scene *s, const float *fetched) {
    float *out = rig_host(s->bags.samples * s->width, sizeof *out);
    memset(out, 0xff, s->bags.samples * s->width * sizeof *out);
    for (int64_t bag = 0; bag < s->bags.samples * s->bags.slot_count; bag++) {
        const idm_slot *slot = &s->slots[bag % s->bags.slot_count];
        const idm_shard *shard = &s->shards[slot->shard];
        const int64_t first = s->bags.offsets[bag];
        ref_pool_bag(fetched ? fetched : shard->weights, fetched ? s->tables.max_dim : shard->dim,
                     shard->dim, s->bags.ids + first, weights_of(s, bag),
                     s->bags.offsets[bag + 1] - first, slot->pooling,
                     out + bag / s->bags.slot_count * s->width + slot->column);
    }
    return out;
}

static void pool_folds_each_bag_in_input_order(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < CASES; seed++) {
        rng r = {seed, 0};
        scene s;
        make_scene(&r, &s);
        const int64_t fetched_floats = 700 * s.tables.max_dim, size = s.bags.samples * s.width;
        const float *fetched = seed % 7 == 3 ? rig_floats(&r, fetched_floats, s.kind) : NULL;
        const float *want = pooled_by_reference(&s, fetched);
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            idm_shard items[MAX_SHARDS];
            const idm_pool_args args = {uploaded_bags(b, s.bags),
                                        uploaded_tables(b, s.tables, items),
                                        rig_upload(b, fetched, fetched_floats, sizeof(float)),
                                        rig_garbage(b, size, sizeof(float)), s.width};
            b->ops->pool(b, &args, scratch_for(b, &s));
            rig_expect(b, &r, "pooled", args.out, want, size, sizeof(float));
            rig_release(b);
        }
        rig_end_case();
    }
}

typedef struct occurrence {
    uint64_t key;
    int64_t position, block;
    idm_term term;
} occurrence;

static int by_key_then_position(const void *left, const void *right) {
    const occurrence *a = left, *b = right;
    if (a->key != b->key) return a->key < b->key ? -1 : 1;
    return a->position < b->position ? -1 : 1;
}

/* What grouping must give, and each term's block. */
typedef struct grouping {
    idm_groups groups;
    int64_t count;
    int64_t *group_of_id, *blocks;
} grouping;

static grouping grouped(occurrence *all, int64_t terms) {
    qsort(all, terms, sizeof *all, by_key_then_position);
    grouping g = {{terms, rig_host(terms, sizeof(idm_term)), rig_host(terms, sizeof(uint64_t)),
                   rig_host(terms + 1, sizeof(int64_t)), NULL},
                  0,
                  rig_host(terms, sizeof(int64_t)),
                  rig_host(terms, sizeof(int64_t))};
    for (int64_t i = 0; i < terms; i++) {
        if (i == 0 || all[i].key != all[i - 1].key) g.groups.keys[g.count++] = all[i].key;
        g.groups.starts[g.count] = i + 1;
        g.groups.terms[i] = all[i].term;
        g.group_of_id[all[i].position] = g.count - 1;
        g.blocks[i] = all[i].block;
    }
    return g;
}

static grouping bags_grouped(const scene *s, const idm_key_layout *layout) {
    occurrence *all = rig_host(s->bags.id_count, sizeof *all);
    for (int64_t bag = 0; bag < s->bags.samples * s->bags.slot_count; bag++) {
        const idm_slot *slot = &s->slots[bag % s->bags.slot_count];
        const int64_t sample = bag / s->bags.slot_count, first = s->bags.offsets[bag],
                      end = s->bags.offsets[bag + 1];
        const float *weights = weights_of(s, bag),
                    divisor = ref_divisor(slot->pooling, weights, end - first);
        for (int64_t i = first; i < end; i++)
            all[i] = (occurrence){idm_key_of(layout, slot->shard, s->bags.ids[i], sample),
                                  i,
                                  FIRST_BLOCK + sample / 64,
                                  {(uint32_t)((sample * s->width + slot->column) / s->tables.unit),
                                   ref_divide(weights ? weights[i - first] : 1.0f, divisor)}};
    }
    return grouped(all, s->bags.id_count);
}

static void expect_groups(idm_backend *b, const rng *r, const idm_groups *got,
                          const grouping *want) {
    rig_expect(b, r, "group count", got->count, &want->count, 1, sizeof(int64_t));
    rig_expect(b, r, "keys", got->keys, want->groups.keys, want->count, sizeof(uint64_t));
    rig_expect(b, r, "starts", got->starts, want->groups.starts, want->count + 1, sizeof(int64_t));
    rig_expect(b, r, "terms", got->terms, want->groups.terms, got->term_count, sizeof(idm_term));
}

/* Each group's sum, max_dim apart. */
static float *sums_by_reference(const scene *s, const grouping *g, const idm_key_layout *layout,
                                const float *data, int64_t unit) {
    float *sums = rig_host(g->count * s->tables.max_dim, sizeof *sums);
    memset(sums, 0xff, g->count * s->tables.max_dim * sizeof *sums);
    ref_term *terms = rig_host(g->groups.term_count, sizeof *terms);
    for (int64_t group = 0; group < g->count; group++) {
        const int64_t first = g->groups.starts[group], count = g->groups.starts[group + 1] - first;
        for (int64_t c = 0; c < s->shards[idm_key_shard(layout, g->groups.keys[group])].dim; c++) {
            for (int64_t i = 0; i < count; i++) {
                const idm_term term = g->groups.terms[first + i];
                terms[i] =
                    (ref_term){g->blocks[first + i], term.factor, data[term.source * unit + c]};
            }
            sums[group * s->tables.max_dim + c] = ref_sum_over_samples(terms, count);
        }
    }
    return sums;
}

static float *copy_of(const float *values, int64_t count) {
    return memcpy(rig_host(count, sizeof *values), values, count * sizeof *values);
}

static void update_by_reference(const scene *s, const grouping *g, const idm_key_layout *layout,
                                const float *sums, const idm_update *update, idm_shard *after) {
    for (int64_t t = 0; t < s->tables.count; t++) {
        const idm_shard *shard = &s->shards[t];
        const int64_t size = shard->rows * shard->dim;
        after[t] = (idm_shard){copy_of(shard->weights, size),
                               {copy_of(shard->state[0], size), copy_of(shard->state[1], size)},
                               shard->rows,
                               shard->dim,
                               IDM_FP32,
                               0.0f,
                               0,
                               1,
                               0};
    }
    for (int64_t group = 0; group < g->count; group++) {
        const idm_shard *shard = &after[idm_key_shard(layout, g->groups.keys[group])];
        ref_update_row(update, sums + group * s->tables.max_dim,
                       idm_key_row(layout, g->groups.keys[group]), shard->dim, shard->weights,
                       shard->state);
    }
}

static void expect_tables(idm_backend *b, const rng *r, const idm_shard *got, const idm_shard *want,
                          int64_t count) {
    for (int64_t t = 0; t < count; t++) {
        const int64_t size = want[t].rows * want[t].dim;
        rig_expect(b, r, "weights", got[t].weights, want[t].weights, size, sizeof(float));
        for (int k = 0; k < IDM_MAX_STATES; k++)
            rig_expect(b, r, "state", got[t].state[k], want[t].state[k], size, sizeof(float));
    }
}

/* Wide keys in some cases, since a backend may sort narrow ones another way. */
static idm_key_layout local_layout(const rng *r) {
    return (idm_key_layout){1, 2, r->seed % 5 == 0 ? 40 : 10, 0, NULL};
}

static idm_sources sources_of(const scene *s, const float *data) {
    return (idm_sources){data,
                         s->tables.unit,
                         s->width / s->tables.unit,
                         FIRST_BLOCK,
                         FIRST_BLOCK + s->bags.samples / 64 + 1,
                         NULL};
}

static void backward_updates_each_row_once_with_its_tree(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < CASES; seed++) {
        rng r = {seed, 0};
        scene s;
        make_scene(&r, &s);
        const idm_key_layout layout = local_layout(&r);
        const idm_update update =
            ref_update_at((idm_optimizer)((seed + seed / 12) % 4), 0.05, 1e-8, 7);
        const float *gradients = rig_floats(&r, s.bags.samples * s.width, s.kind);
        const grouping want = bags_grouped(&s, &layout);
        idm_shard after[MAX_SHARDS], items[MAX_SHARDS];
        update_by_reference(&s, &want, &layout,
                            sums_by_reference(&s, &want, &layout, gradients, s.tables.unit),
                            &update, after);
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            void *scratch = scratch_for(b, &s);
            const idm_sources sources =
                sources_of(&s, rig_upload(b, gradients, s.bags.samples * s.width, sizeof(float)));
            const idm_group_bags_args group = {uploaded_bags(b, s.bags),
                                               layout,
                                               sources.unit,
                                               sources.per_sample,
                                               room_for_groups(b, s.bags.id_count),
                                               NULL,
                                               NULL,
                                               0};
            b->ops->group_bags(b, &group, scratch);
            expect_groups(b, &r, &group.groups, &want);
            const idm_reduce_args reduce = {
                group.groups, layout, sources, uploaded_tables(b, s.tables, items), NULL, update};
            b->ops->reduce(b, &reduce, scratch);
            expect_tables(b, &r, items, after, s.tables.count);
            rig_release(b);
        }
        rig_end_case();
    }
}

static void expect_requests(idm_backend *b, const rng *r, const idm_requests_args *got,
                            const grouping *want) {
    uint64_t *keys = rig_host(want->count, sizeof *keys);
    uint32_t *blocks = rig_host(want->count, sizeof *blocks);
    int64_t *starts = rig_host(got->layout.owners + 1, sizeof *starts);
    for (int64_t g = 0; g < want->count; g++) {
        const uint64_t key = want->groups.keys[g];
        keys[g] = idm_key_at_owner(&got->layout, key);
        blocks[g] = (uint32_t)want->blocks[want->groups.starts[g]];
        for (int64_t later = (int64_t)(key >> idm_key_owner_shift(&got->layout)) + 1;
             later <= got->layout.owners; later++)
            starts[later]++;
    }
    rig_expect(b, r, "request keys", got->keys, keys, want->count, sizeof *keys);
    rig_expect(b, r, "request blocks", got->blocks, blocks, want->count, sizeof *blocks);
    rig_expect(b, r, "owner starts", got->owner_starts, starts, got->layout.owners + 1,
               sizeof *starts);
}

static void rows_of_other_ranks_are_requested_and_reduced_by_subtree(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < CASES; seed++) {
        rng r = {seed, 0};
        scene s;
        make_scene(&r, &s);
        const int64_t blocks = s.bags.samples / 64 + 1, ids = s.bags.id_count;
        uint8_t *subtrees = rig_host(blocks, 1);
        for (int64_t block = 0; block < blocks; block++)
            subtrees[block] = (uint8_t)idm_highest_bit(FIRST_BLOCK + block);
        idm_key_layout layout = local_layout(&r);
        layout.owners = random_in(&r, 1, 9);
        layout.subtree_bits = seed % 4 == 2 ? 0 : 3;
        layout.subtree_of_block = subtrees;
        const float *gradients = rig_floats(&r, s.bags.samples * s.width, s.kind);
        const grouping want = bags_grouped(&s, &layout);
        const float *sums = sums_by_reference(&s, &want, &layout, gradients, s.tables.unit);
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            void *scratch = scratch_for(b, &s);
            layout.subtree_of_block = rig_upload(b, subtrees, blocks, 1);
            const idm_sources sources =
                sources_of(&s, rig_upload(b, gradients, s.bags.samples * s.width, sizeof(float)));
            const idm_group_bags_args group = {uploaded_bags(b, s.bags),
                                               layout,
                                               sources.unit,
                                               sources.per_sample,
                                               room_for_groups(b, ids),
                                               rig_garbage(b, ids, sizeof(int64_t)),
                                               NULL,
                                               0};
            b->ops->group_bags(b, &group, scratch);
            expect_groups(b, &r, &group.groups, &want);
            rig_expect(b, &r, "group of id", group.group_of_id, want.group_of_id, ids,
                       sizeof(int64_t));
            const idm_requests_args requests = {group.groups,
                                                layout,
                                                sources,
                                                rig_garbage(b, ids, sizeof(uint64_t)),
                                                rig_garbage(b, ids, sizeof(uint32_t)),
                                                rig_garbage(b, layout.owners + 1, sizeof(int64_t))};
            b->ops->requests(b, &requests);
            expect_requests(b, &r, &requests, &want);
            idm_shard items[MAX_SHARDS];
            const idm_reduce_args reduce = {
                group.groups,
                layout,
                sources,
                uploaded_tables(b, s.tables, items),
                rig_garbage(b, want.count * s.tables.max_dim, sizeof(float)),
                {0}};
            b->ops->reduce(b, &reduce, scratch);
            rig_expect(b, &r, "sums", reduce.out, sums, want.count * s.tables.max_dim,
                       sizeof(float));
            rig_release(b);
        }
        rig_end_case();
    }
}

/* Requests from ascending blocks, none naming a row twice. */
static int64_t make_requests(rng *r, const scene *s, const idm_key_layout *layout,
                             int64_t block_count, occurrence *all) {
    int64_t count = 0;
    for (int64_t block = random_in(r, 0, 2); block < block_count; block += random_in(r, 1, 3))
        for (int64_t t = 0; t < s->tables.count; t++)
            for (int64_t row = random_in(r, 0, 1); row < idm_min(s->shards[t].rows, 20);
                 row += random_in(r, 1, 9), count++)
                all[count] = (occurrence){
                    idm_key_of(layout, t, row, 0), count, block, {(uint32_t)count, 1.0f}};
    return count;
}

static void an_owner_serves_rows_and_finishes_their_trees(void **state) {
    (void)state;
    for (int64_t seed = 0; seed < CASES; seed += 1 + (seed > 12)) {
        rng r = {seed, 0};
        scene s = {.kind = (flavour)(seed % 4)};
        make_tables(&r, &s);
        const idm_key_layout layout = local_layout(&r);
        const int64_t block_count = seed == 0 ? 3000 : seed * 3 - 3, dim = s.tables.max_dim;
        occurrence *all = rig_host(block_count * MAX_SHARDS * 20, sizeof *all);
        const int64_t count = s.bags.id_count = make_requests(&r, &s, &layout, block_count, all);
        uint64_t *keys = rig_host(count, sizeof *keys);
        uint32_t *blocks = rig_host(count, sizeof *blocks);
        float *rows = memset(rig_host(count * dim, sizeof *rows), 0xff, count * dim * sizeof *rows);
        for (int64_t i = 0; i < count; i++) {
            const idm_shard *shard = &s.shards[idm_key_shard(&layout, keys[i] = all[i].key)];
            blocks[i] = (uint32_t)all[i].block;
            memcpy(rows + i * dim,
                   (float *)shard->weights + idm_key_row(&layout, keys[i]) * shard->dim,
                   shard->dim * sizeof *rows);
        }
        const idm_update update = ref_update_at((idm_optimizer)(seed / 2 % 4), 0.05, 1e-8, 7);
        const float *partials = rig_floats(&r, count * dim, s.kind);
        const grouping want = grouped(all, count);
        idm_shard after[MAX_SHARDS], items[MAX_SHARDS];
        update_by_reference(&s, &want, &layout,
                            sums_by_reference(&s, &want, &layout, partials, dim), &update, after);
        idm_backend *b = NULL;
        for (int i = 0; (b = rig_backend(i)); i++) {
            void *scratch = scratch_for(b, &s);
            const idm_gather_args gather = {rig_upload(b, keys, count, sizeof *keys), count, layout,
                                            uploaded_tables(b, s.tables, items),
                                            rig_garbage(b, count * dim, sizeof(float))};
            b->ops->gather(b, &gather);
            rig_expect(b, &r, "rows", gather.out, rows, count * dim, sizeof(float));
            const idm_group_keys_args group = {gather.keys, idm_key_bits(&layout),
                                               room_for_groups(b, count)};
            b->ops->group_keys(b, &group, scratch);
            expect_groups(b, &r, &group.groups, &want);
            const idm_sources sources = {
                rig_upload(b, partials, count * dim, sizeof(float)), dim, 1, 0, block_count,
                rig_upload(b, blocks, count, sizeof *blocks)};
            b->ops->reduce(
                b, &(idm_reduce_args){group.groups, layout, sources, gather.shards, NULL, update},
                scratch);
            expect_tables(b, &r, items, after, s.tables.count);
            rig_release(b);
        }
        rig_end_case();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pool_folds_each_bag_in_input_order),
        cmocka_unit_test(backward_updates_each_row_once_with_its_tree),
        cmocka_unit_test(rows_of_other_ranks_are_requested_and_reduced_by_subtree),
        cmocka_unit_test(an_owner_serves_rows_and_finishes_their_trees)};
    return cmocka_run_group_tests(tests, rig_open, rig_close);
}
