#include "plan/workload.h"

#include "base/alloc.h"
#include "base/error.h"
#include "kernels/common/elementary.h"

/* Rows are taken from the most frequent on, in groups of equal chance: about 4 to an octave. */
static int64_t group_end(int64_t first, int64_t rows) {
    return idm_min(first + idm_max(first / 5, 1), rows);
}

static double row_weight(int64_t first, int64_t end, double exponent) {
    return idm_exp64(-exponent * idm_log64((double)(first + end + 1) * 0.5));
}

/* 1 - (1 - chance)^draws, also for chances that 1 - chance would lose. */
static double chance_in(double draws, double chance) {
    if (chance >= 1.0) return draws < 1.0 ? draws : 1.0;
    const double x = draws * idm_log1p64(chance / (1.0 - chance));
    return x < 0.25 ? x * idm_exp_slope(-x) : 1.0 - idm_exp64(-x);
}

static void follow_law(idm_table_use *use, int64_t rows, double exponent) {
    double total = 0.0;
    for (int64_t first = 0, end = 0; first < rows; first = end) {
        end = group_end(first, rows);
        total += (double)(end - first) * row_weight(first, end, exponent);
    }
    memset(use->rows, 0, sizeof use->rows);
    for (int64_t first = 0, end = 0; first < rows; first = end) {
        end = group_end(first, rows);
        double seen = chance_in(use->ids * IDM_BLOCK, row_weight(first, end, exponent) / total);
        for (int level = 0; level < IDM_USE_LEVELS; level++) {
            use->rows[level] += (double)(end - first) * seen;
            seen *= 2.0 - seen; /* in either half of twice the samples */
        }
    }
}

void idm_workload_follow_law(idm_workload *workload, double exponent) {
    for (int64_t t = 0; t < workload->spec->table_count; t++)
        follow_law(&workload->uses[t], idm_planned_rows(&workload->spec->tables[t]), exponent);
}

idm_status idm_workload_init(idm_workload *workload, const idm_embedding_spec *spec,
                             idm_partition partition, idm_error *error) {
    *workload = (idm_workload){.spec = spec,
                               .partition = partition,
                               .uses = idm_calloc(spec->table_count, sizeof(idm_table_use))};
    if (!workload->uses) return idm_out_of_memory(error, "the plan");
    for (int64_t f = 0; f < spec->feature_count; f++) {
        idm_table_use *use = &workload->uses[spec->features[f].table];
        use->ids = ++use->bags;
        use->any_max |= spec->features[f].pooling == IDM_MAX;
    }
    return IDM_OK;
}

void idm_workload_release(idm_workload *workload) {
    free(workload->uses);
    workload->uses = NULL;
}

double idm_distinct_rows(const idm_table_use *use, int64_t samples) {
    const int above = idm_bits_for(idm_blocks_in(samples));
    if (above < 1) {
        const double ids = use->ids * (double)samples;
        return ids < use->rows[0] ? ids : use->rows[0];
    }
    const double past_below = (double)samples / (double)((int64_t)IDM_BLOCK << (above - 1)) - 1.0;
    return use->rows[above - 1] + past_below * (use->rows[above] - use->rows[above - 1]);
}
