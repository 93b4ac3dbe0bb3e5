#include "tables/input.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "base/sized.h"
#include "tables/gradient.h"

/* A bag's length travels in 32 bits. */
#define MAX_BAG ((int64_t)UINT32_MAX)

enum { TASK_IDS = 8192 };

/* A quick pass on all threads, which only tells whether there is a fault. */
typedef struct scan {
    const idm_embedding_spec *spec;
    const idm_tables_input *input;
    int64_t samples, tasks;
    int64_t *kept_ids; /* or NULL */
    float *factors;    /* receives idm_largest_factor by bag, or NULL */
    atomic_bool faulty;
} scan;

static idm_status check_offsets(const idm_tables_input *input, int64_t bags, idm_error *error) {
    const int64_t *offsets = input->offsets;
    if (!offsets) return idm_fail(error, IDM_ERR_INVALID, "offsets is NULL");
    if (offsets[0] != 0)
        return idm_fail(error, IDM_ERR_INVALID, "offsets[0] is %" PRId64 ", must be 0", offsets[0]);
    for (int64_t i = 1; i <= bags; i++) {
        const bool falls = offsets[i] < offsets[i - 1];
        if (falls || offsets[i] - offsets[i - 1] > MAX_BAG)
            return idm_fail(error, IDM_ERR_INVALID,
                            "offsets[%" PRId64 "] is %" PRId64 ", %s the %" PRId64 " before it", i,
                            offsets[i], falls ? "below" : "2^32 or more above", offsets[i - 1]);
    }
    if (offsets[bags] == input->id_count) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "offsets[%" PRId64 "], the last, is %" PRId64 ", must be id_count, %" PRId64,
                    bags, offsets[bags], input->id_count);
}

/* `bounds` are the bag's two offsets, and `sample` its place in the global batch. */
static idm_status check_bag(const idm_embedding_spec *spec, const idm_tables_input *input,
                            const int64_t *bounds, int64_t sample, int64_t f, idm_error *error) {
    const idm_feature_spec *feature = &spec->features[f];
    const idm_table_spec *table = &spec->tables[feature->table];
    for (int64_t i = bounds[0]; i < bounds[1]; i++) {
        if ((uint64_t)input->ids[i] >= (uint64_t)table->rows)
            return idm_fail(error, IDM_ERR_INVALID,
                            "ids[%" PRId64 "] is %" PRId64 ", but table '%s' has %" PRId64
                            " rows (sample %" PRId64 " of the batch, feature %" PRId64 ")",
                            i, input->ids[i], table->name, table->rows, sample, f);
        if (feature->weighted && !isfinite(input->weights[i]))
            return idm_fail(error, IDM_ERR_INVALID,
                            "weights[%" PRId64 "] is %g, must be finite (sample %" PRId64
                            " of the batch, feature %" PRId64 ")",
                            i, (double)input->weights[i], sample, f);
    }
    return IDM_OK;
}

/* The last samples first, so that pooling begins with ids that are still in the cache. */
static void scan_samples(void *context, int64_t task, int worker) {
    (void)worker;
    scan *s = context;
    const int64_t features = s->spec->feature_count, *ids = s->input->ids;
    const int64_t part = s->tasks - 1 - task, *offsets = s->input->offsets;
    const int64_t *first = offsets + idm_part_start(s->samples, s->tasks, part) * features;
    const int64_t *end = offsets + idm_part_start(s->samples, s->tasks, part + 1) * features;
    if (s->kept_ids)
        memcpy(s->kept_ids + *first, ids + *first, (size_t)(*end - *first) * sizeof *ids);
    uint64_t signs = 0;
    bool finite = true;
    for (const int64_t *bounds = first; bounds < end;) {
        for (int64_t f = 0; f < features; f++, bounds++) {
            const idm_feature_spec *feature = &s->spec->features[f];
            const uint64_t last = (uint64_t)s->spec->tables[feature->table].rows - 1;
            for (int64_t i = bounds[0]; i < bounds[1]; i++)
                signs |= (uint64_t)ids[i] | (last - (uint64_t)ids[i]);
            for (int64_t i = bounds[0]; feature->weighted && i < bounds[1]; i++)
                finite &= isfinite(s->input->weights[i]) != 0;
            if (!s->factors) continue;
            s->factors[bounds - offsets] =
                feature->weighted
                    ? idm_largest_factor(feature->pooling, s->input->weights + bounds[0],
                                         bounds[1] - bounds[0])
                    : 1.0f;
        }
    }
    if (signs >> 63 || !finite) s->faulty = true;
}

/* A host backend reads the ids again in backward, so for it they are kept on the way. */
static idm_status check_bags(idm_tables *tables, const idm_tables_input *input, idm_extent samples,
                             idm_error *error) {
    const idm_description *description = &tables->description;
    const int64_t features = description->spec.feature_count;
    if (samples.count == 0 && input->id_count != 0)
        return idm_fail(error, IDM_ERR_INVALID,
                        "id_count is %" PRId64 ", but this rank has no samples", input->id_count);
    if (samples.count > 0) IDM_TRY(check_offsets(input, samples.count * features, error));
    if (tables->device->backend->is_host)
        IDM_TRY(idm_host_buffer_reserve(&tables->ids, input->id_count, sizeof(int64_t),
                                        "a batch's ids", error));
    tables->has_factors = description->weighted && input->id_count > 0;
    if (input->id_count == 0) return IDM_OK;
    if (!input->ids) return idm_fail(error, IDM_ERR_INVALID, "ids is NULL");
    if (description->weighted && !input->weights)
        return idm_fail(error, IDM_ERR_INVALID, "weights is NULL, but a feature is weighted");
    if (tables->has_factors)
        IDM_TRY(idm_host_buffer_reserve(&tables->factors, samples.count * features, sizeof(float),
                                        "a batch's weights", error));
    scan quick = {&description->spec,
                  input,
                  samples.count,
                  idm_min(idm_ceil_div(input->id_count, TASK_IDS), samples.count),
                  tables->ids.data,
                  tables->factors.data,
                  false};
    idm_threads_run(tables->device->threads, quick.tasks, scan_samples, &quick);
    if (!quick.faulty) return IDM_OK;
    const int64_t *bounds = input->offsets;
    for (int64_t sample = samples.first; sample < samples.first + samples.count; sample++)
        for (int64_t f = 0; f < features; f++)
            IDM_TRY(check_bag(&description->spec, input, bounds++, sample, f, error));
    return IDM_OK;
}

static idm_status keep(idm_host_buffer *buffer, const void *array, int64_t count, int64_t size,
                       idm_error *error) {
    IDM_TRY(idm_host_buffer_reserve(buffer, count, size, "a batch's ids", error));
    if (count > 0) memcpy(buffer->data, array, (size_t)(count * size));
    return IDM_OK;
}

static idm_status keep_lookup(idm_tables *tables, int64_t bags, idm_batch_ids *lookup,
                              idm_error *error) {
    const int64_t ids = lookup->offsets[bags], weights = tables->description.weighted ? ids : 0;
    IDM_TRY(keep(&tables->offsets, lookup->offsets, bags + 1, sizeof(int64_t), error));
    IDM_TRY(keep(&tables->weights, lookup->weights, weights, sizeof(float), error));
    lookup->offsets = tables->offsets.data;
    lookup->place = IDM_IDS_ON_BACKEND;
    lookup->ids = tables->ids.data;
    lookup->weights = tables->weights.data;
    return IDM_OK;
}

idm_status idm_read_input(idm_tables *tables, const idm_tables_input *input, idm_batch_ids *lookup,
                          idm_extent *samples, idm_error *error) {
    static const int64_t no_bags[] = {0};
    idm_tables_input known;
    idm_extent mine = {0, 0};
    if (!input) return idm_fail(error, IDM_ERR_INVALID, "the input is NULL");
    IDM_TRY(idm_read_sized("idm_tables_input", input, &known, sizeof known, error));
    IDM_TRY(idm_tables_samples(tables, known.batch, &mine, error));
    IDM_TRY(check_bags(tables, &known, mine, error));
    *samples = mine;
    *lookup = (idm_batch_ids){known.batch, known.id_count, mine.count ? known.offsets : no_bags,
                              known.ids,   known.weights,  IDM_IDS_TO_COPY,
                              false};
    if (!tables->device->backend->is_host) return IDM_OK;
    return keep_lookup(tables, mine.count * tables->description.spec.feature_count, lookup, error);
}
