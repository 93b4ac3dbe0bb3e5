#include "run/summary.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/host.h"
#include "base/output.h"
#include "idembed/version.h"
#include "survey/survey.h"
#include "train/saved_run.h"

typedef struct rank_report {
    int64_t peak_bytes;
    int64_t sent_bytes[IDM_PHASE_COUNT];
} rank_report;

static json_t *describe_ranks(const idm_context *context, const rank_report *reports) {
    json_t *ranks = json_array();
    for (int rank = 0; rank < idm_comm_size(idm_context_comm(context)); rank++) {
        const idm_rank_info *peer = idm_context_rank_info(context, rank);
        json_array_append_new(ranks, json_pack("{si so? ss ss si sI}", "rank", rank, "host",
                                               json_string(peer->host_name), "device",
                                               peer->gpu < 0 ? "cpu" : "cuda",
                                               peer->gpu < 0 ? "isa" : "gpu", peer->description,
                                               "threads", peer->threads, "peak_memory_bytes",
                                               (json_int_t)reports[rank].peak_bytes));
    }
    return ranks;
}

static json_t *describe_timings(const idm_timings *steady, const idm_run_seconds *seconds) {
    json_t *phases = json_object();
    for (int phase = 0; phase < IDM_PHASE_COUNT; phase++)
        json_object_set_new(phases, idm_phase_names[phase],
                            json_real(steady->phases[phase] / (double)idm_max(steady->steps, 1)));
    return json_pack("{sf sf sf sf sI so}", "setup", seconds->setup, "training", seconds->training,
                     "evaluation", seconds->evaluation, "saving", seconds->saving, "steady_steps",
                     (json_int_t)steady->steps, "per_step", phases);
}

static json_t *describe_sent_bytes(const idm_trainer *trainer, const rank_report *reports) {
    const int64_t steps = idm_max(trainer->timings.steps, 1);
    int64_t bytes[IDM_PHASE_COUNT] = {0};
    for (int phase = 0; phase < IDM_PHASE_COUNT; phase++) {
        for (int rank = 0; rank < idm_comm_size(trainer->comm); rank++)
            bytes[phase] += reports[rank].sent_bytes[phase];
        bytes[phase] = (bytes[phase] + steps / 2) / steps;
    }
    return idm_bytes_by_phase(bytes);
}

static json_t *describe_samples(const idm_data *data) {
    json_t *samples = json_object();
    for (int split = 0; split < IDM_SPLIT_COUNT; split++)
        json_object_set_new(samples, idm_split_name((idm_split)split),
                            json_integer(idm_data_samples(data, (idm_split)split)));
    return samples;
}

/* Says what the weights have learnt from. It gives false without memory. */
static bool add_origins(json_t *summary, const idm_trainer *trainer) {
    const idm_lineage *lineage = &trainer->lineage;
    json_t *origins = json_pack("{ss* so* so* sO*}", IDM_PARENT_KEY,
                                *lineage->parent ? lineage->parent : NULL, IDM_PARENT_STEP_KEY,
                                lineage->continued ? json_integer(lineage->first_step) : NULL,
                                IDM_PARENT_OVERLAP_KEY, lineage->overlaps ? json_true() : NULL,
                                IDM_TRAINING_FILES_KEY, trainer->training_files);
    const bool added = json_object_update(summary, origins) == 0;
    json_decref(origins);
    return added;
}

static idm_status write_json(const json_t *json, const char *path, idm_error *error) {
    idm_output output = {0};
    idm_status status = idm_output_open_own(&output, path, error);
    if (status == IDM_OK) {
        const bool dumped = json_dumpf(json, output.file, JSON_INDENT(2)) == 0;
        fputc('\n', output.file);
        status = dumped || ferror(output.file) ? idm_output_finish(&output, error)
                                               : idm_out_of_memory(error, "run.json");
    }
    idm_output_close(&output);
    return status;
}

static idm_status write_summary(const idm_trainer *trainer, const idm_run_seconds *seconds,
                                const char *nondeterministic_mode, const idm_standing *standing,
                                const rank_report *reports, const char *path, idm_error *error) {
    const idm_context *context = trainer->context;
    int64_t peak = 0;
    for (int rank = 0; rank < idm_comm_size(idm_context_comm(context)); rank++)
        peak = idm_max(peak, reports[rank].peak_bytes);
    json_t *summary = json_pack(
        "{ss si ss* sI sI so* so* sO* sI sf sI so so so so ss so so so}", "version", IDM_VERSION,
        "numerics_version", IDM_NUMERICS_VERSION, "nondeterministic", nondeterministic_mode,
        "steps", (json_int_t)trainer->steps_done, "steps_planned",
        (json_int_t)trainer->steps_planned, "target_reached",
        trainer->config->train.target_auc > 0.0 ? json_boolean(standing->verdict.at_target >= 0)
                                                : NULL,
        "patience_reached",
        trainer->config->train.patience ? json_boolean(standing->verdict.patience_over >= 0) : NULL,
        "best", standing->best_figures, "first_step", (json_int_t)seconds->first_step,
        "samples_per_second", idm_samples_per_second(&trainer->timings), "peak_memory_bytes",
        (json_int_t)peak, "timings", describe_timings(&trainer->timings, seconds),
        "sent_bytes_per_step", describe_sent_bytes(trainer, reports), "data_digest",
        json_sprintf("%016" PRIx64, idm_data_digest(trainer->data)), "samples",
        describe_samples(trainer->data), "comm", idm_context_transport(context), "hosts",
        describe_ranks(context, reports), "plan",
        idm_config_plan_to_json(trainer->config, trainer->placements), "config",
        idm_config_to_json(trainer->config, true));
    const bool has_caches = !json_object_set_new(
        summary, "caches", idm_caches_to_json(trainer->config, trainer->placements));
    const idm_status status = has_caches && add_origins(summary, trainer)
                                  ? write_json(summary, path, error)
                                  : idm_out_of_memory(error, "run.json");
    json_decref(summary);
    return status;
}

idm_status idm_summary_write(const idm_trainer *trainer, const idm_run_seconds *seconds,
                             const char *nondeterministic_mode, const idm_standing *standing,
                             const char *path, idm_error *error) {
    idm_comm *comm = trainer->comm;
    rank_report mine = {.peak_bytes = idm_host_peak_bytes()};
    memcpy(mine.sent_bytes, trainer->timings.sent_bytes, sizeof mine.sent_bytes);
    rank_report *reports = idm_calloc(idm_comm_size(comm), sizeof *reports);
    idm_status status =
        idm_agree(comm, reports ? IDM_OK : idm_out_of_memory(error, "run.json"), error);
    if (status == IDM_OK) status = idm_comm_all_gather(comm, &mine, reports, sizeof mine, error);
    if (status == IDM_OK)
        status = idm_agree(comm,
                           idm_comm_rank(comm) == 0
                               ? write_summary(trainer, seconds, nondeterministic_mode, standing,
                                               reports, path, error)
                               : IDM_OK,
                           error);
    free(reports);
    return status;
}
