/* Opens the formats that are mapped: joins the files, finds the digest, and makes sure that all
 * ranks see the same data. */
#include <unistd.h>

#include "data/joined.h"
#include "data/overlap.h"

/* A bounded digest covers this many evenly spread runs of a split. */
enum { RUNS = 64, RUN_SAMPLES = 256 };

typedef struct scan {
    const idm_joined *joined;
    idm_split split;
    int64_t longest; /* run */
    uint64_t sums[RUNS];
    bool failed[RUNS];
} scan;

static idm_status scan_run(scan *s, int64_t run, idm_error *error) {
    const int64_t samples = s->joined->base.samples[s->split];
    const int64_t first = idm_part_start(samples, RUNS, run);
    const int64_t count = idm_min(idm_part_start(samples, RUNS, run + 1) - first, s->longest);
    uint64_t sum = 0;
    idm_buffer scratch = {0};
    idm_status status = IDM_OK;
    for (int64_t sample = first; sample < first + count && status == IDM_OK; sample++) {
        uint64_t hash = 0;
        status = idm_joined_hash(s->joined, s->split, sample, &scratch, &hash, error);
        sum += idm_sample_term(hash, sample);
    }
    idm_buffer_release(&scratch);
    s->sums[run] = sum;
    return status;
}

static void scan_task(void *context, int64_t run, int worker) {
    (void)worker;
    scan *s = context;
    s->failed[run] = scan_run(s, run, NULL) != IDM_OK;
}

/* Checks up to `longest` samples of each run, and adds them to `digest`. */
static idm_status scan_split(const idm_joined *joined, idm_split split, int64_t longest,
                             idm_threads *threads, uint64_t *digest, idm_error *error) {
    scan s = {.joined = joined, .split = split, .longest = longest};
    idm_threads_run(threads, RUNS, scan_task, &s);
    for (int run = 0; run < RUNS; run++) {
        if (s.failed[run]) IDM_TRY(scan_run(&s, run, error));
        *digest += s.sums[run];
    }
    return IDM_OK;
}

/* The stretch that is all of `split`, or NULL. */
static const idm_stretch *whole_stretch(const idm_joined *joined, idm_split split) {
    if (idm_joined_draws(joined, split)) return NULL;
    for (int64_t i = 0; i < joined->stretch_count; i++) {
        const idm_stretch *stretch = &joined->stretches[i];
        if (stretch->split == split && stretch->count == joined->base.samples[split])
            return stretch;
    }
    return NULL;
}

static idm_status find_overlap(idm_joined *joined, idm_error *error) {
    idm_file_use *uses = idm_calloc(joined->stretch_count, sizeof *uses);
    if (!uses) return idm_out_of_memory(error, "the list of files");
    for (int64_t i = 0; i < joined->stretch_count; i++) {
        const idm_stretch *stretch = &joined->stretches[i];
        uses[i] = (idm_file_use){.split = stretch->split,
                                 .path = stretch->file->path,
                                 .place = stretch->place,
                                 .identity = stretch->file->identity,
                                 .from = stretch->first_row,
                                 .to = stretch->first_row + stretch->count};
    }
    idm_error overlap = {""};
    idm_warn_of_overlap(uses, joined->stretch_count, &overlap);
    free(uses);
    if (*overlap.message) idm_source_warn_of_overlap(&joined->base, overlap.message);
    return IDM_OK;
}

/* All that takes a bounded time, but for dividing the samples. */
static idm_status open_locally(idm_joined *joined, const idm_data_options *options,
                               idm_threads *threads, idm_error *error) {
    idm_source *base = &joined->base;
    IDM_TRY(joined->config->data.format == IDM_FORMAT_PREPARED
                ? idm_join_prepared(joined, options, error)
                : idm_join_torchrec(joined, options, error));
    IDM_TRY(find_overlap(joined, error));
    const int64_t listed = base->samples[IDM_TRAIN];
    if (joined->divided) {
        int64_t counts[IDM_SPLIT_COUNT];
        IDM_TRY(idm_division_count(&joined->division, listed, counts, error));
        for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++)
            if (idm_joined_draws(joined, split)) base->samples[split] = counts[split];
    }
    IDM_TRY(
        idm_check_no_split_is_empty(base, &joined->config->data, options->skipped, listed, error));
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++) {
        if (options->skipped[split]) base->samples[split] = 0;
        const idm_stretch *known = whole_stretch(joined, split);
        uint64_t *digest = &base->split_digests[split];
        if (known && known->digest) *digest = *known->digest;
        if (known && split == IDM_TRAIN) base->statistics = known->statistics;
        if (!joined->sampled) continue;
        *digest = (uint64_t)base->samples[split];
        IDM_TRY(scan_split(joined, split, RUN_SAMPLES, threads, digest, error));
    }
    return IDM_OK;
}

/* What has to be read whole: a split that no file has the digest of, and the samples that
 * `standardize` is about to measure. */
static idm_status scan_the_rest(idm_joined *joined, const idm_data_options *options,
                                idm_threads *threads, idm_error *error) {
    if (joined->sampled) {
        uint64_t unused = 0;
        if (joined->config->data.transform != IDM_TRANSFORM_STANDARDIZE || options->means)
            return IDM_OK;
        return scan_split(joined, IDM_TRAIN, INT64_MAX, threads, &unused, error);
    }
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++) {
        const idm_stretch *whole = whole_stretch(joined, split);
        if (!whole || !whole->digest)
            IDM_TRY(scan_split(joined, split, INT64_MAX, threads,
                               &joined->base.split_digests[split], error));
    }
    return IDM_OK;
}

static idm_status name_rank(const idm_comm *comm, idm_status status, idm_error *error) {
    if (status == IDM_OK || idm_comm_rank(comm) == 0 || !error) return status;
    char host[256] = "";
    (void)gethostname(host, sizeof host - 1);
    return idm_fail(error, status, "rank %d on host %s: %s; every rank reads binary data itself",
                    idm_comm_rank(comm), host, error->message);
}

static idm_status compare_with_first(const idm_joined *joined, idm_comm *comm, idm_error *error) {
    uint64_t ours[IDM_SPLIT_COUNT], first[IDM_SPLIT_COUNT];
    memcpy(ours, joined->base.split_digests, sizeof ours);
    for (int64_t i = 0; i < joined->stretch_count; i++) {
        const idm_stretch *stretch = &joined->stretches[i];
        const uint64_t rows = idm_draw((uint64_t)stretch->first_row, (uint64_t)stretch->count);
        ours[stretch->split] = idm_draw(ours[stretch->split] ^ stretch->file->fingerprint, rows);
    }
    memcpy(first, ours, sizeof first);
    IDM_TRY(idm_comm_broadcast(comm, first, sizeof first, 0, error));
    idm_status status = IDM_OK;
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT && status == IDM_OK; split++) {
        if (ours[split] == first[split]) continue;
        const idm_split_config *splits = joined->config->data.splits;
        const idm_split named = splits[split].file_count > 0 ? split : IDM_TRAIN;
        status = idm_fail(error, IDM_ERR_INVALID, "data.%s (%s) has other contents than on rank 0",
                          idm_split_name(named), splits[named].files->path);
    }
    return idm_comm_agree(comm, name_rank(comm, status, error), error);
}

static idm_status open_together(idm_joined *joined, const idm_data_options *options, idm_comm *comm,
                                idm_threads *threads, idm_error *error) {
    const idm_status opened = joined ? open_locally(joined, options, threads, error)
                                     : idm_out_of_memory(error, "the data");
    IDM_TRY(idm_agree(comm, name_rank(comm, opened, error), error));
    IDM_TRY(compare_with_first(joined, comm, error));
    IDM_TRY(idm_comm_agree(
        comm, idm_comm_rank(comm) == 0 ? scan_the_rest(joined, options, threads, error) : IDM_OK,
        error));
    return idm_source_share(&joined->base, comm, error);
}

idm_status idm_binary_open(const idm_config *config, const idm_data_options *options,
                           idm_comm *comm, idm_threads *threads, idm_source **out,
                           idm_error *error) {
    *out = NULL;
    idm_joined *joined = idm_joined_create(config);
    const idm_status status = open_together(joined, options, comm, threads, error);
    if (status == IDM_OK)
        *out = &joined->base;
    else if (joined)
        joined->base.ops->destroy(&joined->base);
    return status;
}
