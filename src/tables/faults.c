/* Finding and describing what is wrong with a caller's bags, once a quick check has failed. */
#include <inttypes.h>

#include "tables/lookup.h"

idm_error idm_name_bag(const idm_lookup *lookup, int64_t sample, int64_t feature) {
    idm_error batch = {"the batch"}, name;
    if (lookup->tables->description.spec.own_batches && !lookup->inference_only)
        idm_describe(&batch, "part %" PRId64, lookup->part);
    idm_describe(&name, "sample %" PRId64 " of %s, feature %" PRId64,
                 lookup->samples.first + sample, batch.message, feature);
    return name;
}

/* `bag` counts in the caller's order. */
static int64_t length_of(const idm_tables_input *input, int64_t bag) {
    if (input->offsets) return input->offsets[bag + 1] - input->offsets[bag];
    return input->lengths ? input->lengths[bag] : input->lengths64[bag];
}

static idm_status check_offsets(const idm_tables_input *input, int64_t bags, idm_error *error) {
    const int64_t *offsets = input->offsets;
    if (offsets[0] != 0)
        return idm_fail(error, IDM_ERR_INVALID, "offsets[0] is %" PRId64 ", must be 0", offsets[0]);
    for (int64_t i = 1; i <= bags; i++) {
        const bool falls = offsets[i] < offsets[i - 1];
        if (falls || offsets[i] - offsets[i - 1] > IDM_LONGEST_BAG)
            return idm_fail(error, IDM_ERR_INVALID,
                            "offsets[%" PRId64 "] is %" PRId64 ", %s the %" PRId64 " before it", i,
                            offsets[i], falls ? "below" : "2^32 or more above", offsets[i - 1]);
    }
    if (offsets[bags] == input->id_count) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "offsets[%" PRId64 "], the last, is %" PRId64 ", must be id_count, %" PRId64,
                    bags, offsets[bags], input->id_count);
}

idm_status idm_check_bounds(const idm_lookup *lookup, const idm_tables_input *input,
                            idm_error *error) {
    const idm_extent samples = lookup->samples;
    const int64_t bags = samples.count * lookup->tables->description.feature_count;
    if (input->offsets) return check_offsets(input, bags, error);
    int64_t total = 0;
    for (int64_t bag = 0; bag < bags; bag++) {
        const int64_t length = length_of(input, bag);
        if (length < 0 || length > IDM_LONGEST_BAG)
            return idm_fail(error, IDM_ERR_INVALID,
                            "lengths[%" PRId64 "] is %" PRId64 ", must be from 0 to 2^32 - 1 (%s)",
                            bag, length,
                            idm_name_bag(lookup, bag % samples.count, bag / samples.count).message);
        total = idm_size_add(total, length);
    }
    if (total == input->id_count) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "the lengths add up to %" PRId64 ", must be id_count, %" PRId64, total,
                    input->id_count);
}

/* `entries` are the bag's. */
static idm_status check_bag(const idm_lookup *lookup, const idm_tables_input *input,
                            idm_extent entries, int64_t sample, int64_t f, idm_error *error) {
    const idm_description *d = &lookup->tables->description;
    const idm_table_spec *table = idm_table_of_feature(d, f);
    for (int64_t i = entries.first; i < entries.first + entries.count; i++) {
        const int64_t id = input->ids ? input->ids[i] : input->ids32[i];
        if (!table->keyed && (id < 0 || id >= table->rows))
            return idm_fail(
                error, IDM_ERR_INVALID,
                "ids[%" PRId64 "] is %" PRId64 ", but table '%s' has %" PRId64 " rows (%s)", i, id,
                table->name, table->rows, idm_name_bag(lookup, sample, f).message);
        if (d->rules[f].weighted && !isfinite(input->weights[i]))
            return idm_fail(error, IDM_ERR_INVALID,
                            "weights[%" PRId64 "] is %g, must be finite (%s, table '%s')", i,
                            (double)input->weights[i], idm_name_bag(lookup, sample, f).message,
                            table->name);
    }
    return IDM_OK;
}

idm_status idm_check_ids(const idm_lookup *lookup, const idm_tables_input *input,
                         idm_error *error) {
    const idm_description *d = &lookup->tables->description;
    const int64_t samples = lookup->samples.count, features = d->feature_count;
    int64_t first_bad = samples;
    idm_extent entries = {0, 0};
    for (int64_t bag = 0; bag < samples * features; bag++) {
        const int64_t sample = input->offsets ? bag / features : bag % samples;
        const int64_t f = input->offsets ? bag % features : bag / samples;
        entries = (idm_extent){entries.first + entries.count, length_of(input, bag)};
        if (sample < first_bad && check_bag(lookup, input, entries, sample, f, error) != IDM_OK)
            first_bad = sample;
    }
    return first_bad < samples ? IDM_ERR_INVALID : IDM_OK;
}
