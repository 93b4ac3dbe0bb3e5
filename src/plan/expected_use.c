#include "plan/expected_use.h"

#include <float.h>
#include <inttypes.h>

#include "base/alloc.h"
#include "base/sized.h"
#include "kernels/common/random.h"

enum { MOST_EXTRA_LOOKUPS = 1 << 15 };

static int64_t table_of_bag(const idm_workload *workload, int64_t bag, int64_t bags) {
    const idm_embedding_spec *spec = workload->spec;
    return spec->features[bag % bags * (spec->feature_count / bags)].table;
}

static idm_status follow_law(idm_workload *workload, const idm_expected_use *use, int64_t bags,
                             idm_error *error) {
    const double exponent = use->zipf_exponent ? *use->zipf_exponent : IDM_ASSUMED_EXPONENT;
    if (!(exponent >= 0.0 && exponent <= DBL_MAX))
        return idm_fail(error, IDM_ERR_INVALID,
                        "zipf_exponent is %g, must be finite and not negative", exponent);
    for (int64_t t = 0; t < workload->spec->table_count; t++) workload->uses[t].ids = 0.0;
    for (int64_t f = 0; f < bags; f++) {
        const double length = use->bag_lengths ? use->bag_lengths[f] : 1.0;
        if (!(length >= 0.0 && length <= (double)UINT32_MAX))
            return idm_fail(error, IDM_ERR_INVALID,
                            "bag_lengths[%" PRId64 "] is %g, must be from 0 to 2^32 - 1", f,
                            length);
        workload->uses[table_of_bag(workload, f, bags)].ids += length;
    }
    idm_workload_follow_law(workload, exponent);
    return IDM_OK;
}

/* A hash table of the block that last named each row. */
typedef struct sightings {
    uint64_t *keys; /* 0 where there is none */
    uint32_t *blocks;
    uint64_t mask;
} sightings;

/* In how many levels, from the lowest, this is the row's first sighting among the
 * level's samples. */
static int levels_new_in(const sightings *seen, int64_t table, int64_t row, uint32_t block) {
    const uint64_t key = idm_draw(idm_draw((uint64_t)table, 0), (uint64_t)row) | 1;
    uint64_t slot = key >> 1 & seen->mask;
    while (seen->keys[slot] && seen->keys[slot] != key) slot = (slot + 1) & seen->mask;
    const int levels =
        seen->keys[slot] ? idm_bits_for((seen->blocks[slot] ^ block) + 1) : IDM_USE_LEVELS;
    seen->keys[slot] = key;
    seen->blocks[slot] = block;
    return levels;
}

/* From the sample's totals to means. Above its top level, rows grow as they last did. */
static void finish_use(idm_table_use *use, int64_t table_rows, int64_t samples) {
    const int64_t blocks = idm_blocks_in(samples);
    const int top = idm_bits_for(blocks);
    use->ids /= (double)samples;
    for (int level = 0; level <= top; level++) use->rows[level] /= (double)(blocks >> level);
    const double growth =
        top > 0 && use->rows[top] > 0.0 ? use->rows[top] / use->rows[top - 1] : 2.0;
    for (int level = top + 1; level < IDM_USE_LEVELS; level++) {
        const double rows = use->rows[level - 1] * growth;
        use->rows[level] = rows < (double)table_rows ? rows : (double)table_rows;
    }
}

/* `samples` is under a block, or a power of two of blocks. */
static void count_rows(idm_workload *workload, const idm_expected_use *given, int64_t samples,
                       int64_t bags, const sightings *seen) {
    const idm_embedding_spec *spec = workload->spec;
    for (idm_table_use *use = workload->uses; use < workload->uses + spec->table_count; use++)
        *use = (idm_table_use){.bags = use->bags, .any_max = use->any_max};
    for (int64_t bag = 0; bag < samples * bags; bag++) {
        const int64_t table = table_of_bag(workload, bag, bags);
        const uint32_t block = (uint32_t)(bag / bags / IDM_BLOCK);
        idm_table_use *use = &workload->uses[table];
        for (int64_t i = given->offsets[bag]; i < given->offsets[bag + 1]; i++, use->ids++)
            for (int level = levels_new_in(seen, table, given->ids[i], block); level > 0; level--)
                use->rows[level - 1]++;
    }
    for (int64_t t = 0; t < spec->table_count; t++)
        finish_use(&workload->uses[t], idm_planned_rows(&spec->tables[t]), samples);
}

static idm_status check_sample(const idm_workload *workload, const idm_expected_use *use,
                               int64_t samples, int64_t bags, idm_error *error) {
    const int64_t *offsets = use->offsets;
    if (!offsets || offsets[0] != 0)
        return idm_fail(error, IDM_ERR_INVALID, "the sample needs offsets, from 0");
    for (int64_t bag = 0; bag < samples * bags; bag++)
        if (offsets[bag + 1] < offsets[bag])
            return idm_fail(error, IDM_ERR_INVALID,
                            "the sample's offsets[%" PRId64 "] is below the one before it",
                            bag + 1);
    if (!use->ids) return idm_fail(error, IDM_ERR_INVALID, "the sample's ids is NULL");
    for (int64_t bag = 0; bag < samples * bags; bag++) {
        const idm_table_spec *table = &workload->spec->tables[table_of_bag(workload, bag, bags)];
        for (int64_t i = offsets[bag]; i < offsets[bag + 1]; i++)
            if (!table->keyed && (use->ids[i] < 0 || use->ids[i] >= table->rows))
                return idm_fail(error, IDM_ERR_INVALID,
                                "the sample's ids[%" PRId64 "] is %" PRId64
                                ", but table '%s' has %" PRId64 " rows",
                                i, use->ids[i], table->name, table->rows);
    }
    return IDM_OK;
}

static idm_status measure(idm_workload *workload, const idm_expected_use *use, int64_t bags,
                          idm_error *error) {
    const int64_t given = idm_min(use->sample_count, (int64_t)IDM_BLOCK << (IDM_USE_LEVELS - 1));
    const int64_t samples =
        given < IDM_BLOCK ? given : (int64_t)1 << idm_highest_bit((uint64_t)given);
    IDM_TRY(check_sample(workload, use, samples, bags, error));
    const int64_t ids = use->offsets[samples * bags];
    const int64_t slots = (int64_t)1 << idm_bits_for(ids + ids / 2 + 1);
    const sightings seen = {idm_calloc(slots, sizeof(uint64_t)),
                            idm_calloc(slots, sizeof(uint32_t)), (uint64_t)slots - 1};
    const idm_status status =
        seen.keys && seen.blocks ? IDM_OK : idm_out_of_memory(error, "the plan");
    if (status == IDM_OK) count_rows(workload, use, samples, bags, &seen);
    free(seen.keys);
    free(seen.blocks);
    return status;
}

static idm_status check_range(const char *name, int64_t value, int64_t most, idm_error *error) {
    if (value >= 0 && value <= most) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "%s is %" PRId64 ", must be from 0 to %" PRId64, name,
                    value, most);
}

idm_status idm_workload_expect(idm_workload *workload, const idm_expected_use *use, int64_t bags,
                               idm_error *error) {
    idm_expected_use known;
    IDM_TRY(idm_read_sized("idm_expected_use", use, &known, sizeof known, error));
    IDM_TRY(check_range("sample_count", known.sample_count, INT64_MAX, error));
    IDM_TRY(check_range("dense_weights", known.dense_weights, INT64_MAX, error));
    IDM_TRY(check_range("dense_sample_floats", known.dense_sample_floats, INT64_MAX, error));
    IDM_TRY(check_range("dense_optimizer", known.dense_optimizer, IDM_ADAM, error));
    IDM_TRY(check_range("extra_lookups", known.extra_lookups, MOST_EXTRA_LOOKUPS, error));
    workload->dense = (idm_dense_use){.weights = known.dense_weights,
                                      .sample_floats = known.dense_sample_floats,
                                      .optimizer = known.dense_optimizer};
    workload->lookups_ahead = (int)known.extra_lookups;
    return known.sample_count > 0 ? measure(workload, &known, bags, error)
                                  : follow_law(workload, &known, bags, error);
}
