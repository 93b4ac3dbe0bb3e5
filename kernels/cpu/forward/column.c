/* Bags of single values. Each lane takes a run of its own, so that several chains are in flight,
 * and a lane whose run has ended takes in values that change nothing. */
#include "kernels/cpu/forward/fold.h"

enum { STRIDE = 8, MOST_RUNS = IDM_WINDOW + IDM_SLACK };

typedef int32_t lane_ints __attribute__((vector_size(IDM_LANES * sizeof(int32_t))));

/* The bags are runs. For IDM_LEAST, the results are those of sign * value. */
IDM_SPECIALISED void chain_runs(idm_step step, idm_real sign, const idm_column_bags *shared) {
    const idm_column_bags runs = *shared;
    const idm_vec start = idm_vec_splat(idm_start_of(step));
    const idm_vec idle = step == IDM_LEAST ? start * sign : start;
    for (int lane = 1; lane < IDM_LANES; lane++)
        runs.offsets[runs.count + lane] = runs.offsets[runs.count];
    for (int64_t run = 0; run < runs.count; run += IDM_LANES) {
        const int32_t *starts = runs.offsets + run;
        lane_ints from, to;
        memcpy(&from, starts, sizeof from);
        memcpy(&to, starts + 1, sizeof to);
        idm_ivec left = __builtin_convertvector(to - from, idm_ivec);
        const idm_real *later = runs.values + starts[0] + IDM_WINDOW;
        __builtin_prefetch(runs.results + run + IDM_WINDOW / 4, 1);
        idm_vec sum = start;
        int64_t at = 0;
        do {
            IDM_UNROLL
            for (int part = 0; part < STRIDE; part += 4) {
                idm_vec x[4], w[4];
                idm_vec_load_across(runs.values + at + part, starts, x);
                if (step == IDM_ADD_SCALED)
                    idm_vec_load_across(runs.weights + at + part, starts, w);
                IDM_UNROLL
                for (int i = 0; i < 4; i++) {
                    const idm_ivec live = left > part + i;
                    sum = idm_vec_step(step, sum,
                                       step == IDM_ADD_SCALED ? idm_vec_where(live, w[i])
                                                              : idm_vec_splat(sign),
                                       idm_vec_select(live, x[i], idle));
                }
            }
            IDM_UNROLL
            for (size_t line = 0; line < STRIDE * sizeof sum; line += IDM_LINE)
                __builtin_prefetch((const char *)(later + at * IDM_LANES) + line);
            at += STRIDE;
            left -= STRIDE;
        } while (idm_vec_any(left > 0));
        idm_vec_store(runs.results + run, sum);
    }
}

static void chain(idm_reduction reduction, const idm_column_bags *runs) {
    switch (idm_step_of(reduction, runs->weights)) {
    case IDM_ADD:
        chain_runs(IDM_ADD, 1, runs);
        break;
    case IDM_ADD_SCALED:
        chain_runs(IDM_ADD_SCALED, 1, runs);
        break;
    case IDM_MULTIPLY:
        chain_runs(IDM_MULTIPLY, 1, runs);
        break;
    case IDM_LEAST:
        chain_runs(IDM_LEAST, idm_sign_of(reduction), runs);
        break;
    }
}

idm_real IDM_ISA(idm_join_runs)(idm_step step, idm_real *results, int64_t count) {
    if (step == IDM_ADD && count <= IDM_LANES) {
        idm_vec sum = idm_vec_load_masked(results, idm_mask_first(count));
        for (int lanes = IDM_LANES; lanes > 1; lanes /= 2) sum = idm_vec_pair_sums(sum, sum);
        return sum[0];
    }
    for (int64_t gap = 1; gap < count; gap *= 2)
        for (int64_t i = 0; i + gap < count; i += 2 * gap)
            results[i] = idm_real_join(step, results[i], results[i + gap]);
    return results[0];
}

IDM_INLINE int64_t runs_in(int32_t entries) {
    return idm_max(((uint32_t)entries + IDM_RUN - 1) / IDM_RUN, 1);
}

static void fold_long_bags(idm_reduction reduction, const idm_column_bags *bags) {
    int32_t starts[MOST_RUNS];
    idm_real sums[MOST_RUNS];
    const int32_t *offsets = bags->offsets;
    idm_column_bags runs = {0, starts, bags->values, bags->weights, sums};
    for (int64_t bag = 0; bag < bags->count; bag++) {
        /* A few starts too many, which the next bag overwrites, spare a branch. */
        const int64_t end = runs.count + runs_in(offsets[bag + 1] - offsets[bag]);
        for (int32_t at = offsets[bag]; runs.count < end; at += STRIDE * IDM_RUN)
            for (int i = 0; i < STRIDE; i++) starts[runs.count++] = at + i * IDM_RUN;
        runs.count = end;
    }
    starts[runs.count] = offsets[bags->count];
    chain(reduction, &runs);
    const idm_step step = idm_step_of(reduction, false);
    for (int64_t bag = 0, run = 0; bag < bags->count; bag++) {
        const int64_t count = runs_in(offsets[bag + 1] - offsets[bag]);
        /* Keeps the memory busy meanwhile, with the window after the next. */
        idm_prefetch_bytes(bags->values + offsets[bags->count] + IDM_WINDOW + bag * IDM_RUN,
                           IDM_RUN * IDM_SIZE_OF(idm_real));
        bags->results[bag] = IDM_ISA(idm_join_runs)(step, sums + run, count);
        run += count;
    }
}

void IDM_ISA(idm_fold_column)(idm_reduction reduction, const idm_column_bags *bags) {
    int32_t longest = 0;
    for (int64_t bag = 0; bag < bags->count; bag++) {
        const int32_t length = bags->offsets[bag + 1] - bags->offsets[bag];
        longest = length > longest ? length : longest;
    }
    if (longest <= IDM_RUN)
        chain(reduction, bags);
    else
        fold_long_bags(reduction, bags);
}
