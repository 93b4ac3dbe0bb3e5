#include "train/basis.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "data/prepared_splits.h"
#include "train/held_out.h"
#include "train/inherited_reading.h"
#include "train/state.h"

/* What rank 0 tells the others of the stored model. */
typedef struct findings {
    idm_lineage lineage;
    bool has_statistics;
} findings;

static idm_status find_lineage(const idm_basis *basis, const idm_train_config *train,
                               idm_lineage *lineage, idm_error *error) {
    const idm_checkpoint_file *checkpoint = basis->run.checkpoint;
    if (basis->use == IDM_USE_CONTINUING) {
        lineage->continued = true;
        lineage->first_step = idm_checkpoint_number(checkpoint, "step");
        if (lineage->first_step >= 0) return IDM_OK;
        return idm_fail(error, IDM_ERR_DATA, "%s: its metadata gives no step to continue from",
                        basis->path);
    }
    if (basis->use != IDM_USE_RESUMING) return IDM_OK;
    const char *parent = idm_checkpoint_text(checkpoint, IDM_PARENT_KEY);
    if (idm_checkpoint_format(checkpoint) == 1 && train->init_from) parent = IDM_UNKNOWN_PARENT;
    snprintf(lineage->parent, sizeof lineage->parent, "%s", parent ? parent : "");
    const int64_t parent_step = idm_checkpoint_number(checkpoint, IDM_PARENT_STEP_KEY);
    lineage->overlaps = json_is_true(json_object_get(basis->run.summary, IDM_PARENT_OVERLAP_KEY));
    lineage->continued = parent_step >= 0;
    lineage->first_step = idm_max(parent_step, 0);
    if (lineage->first_step <= idm_max(idm_checkpoint_number(checkpoint, "step"), 0)) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: its step lies before its parent's", basis->path);
}

/* A trainer's checkpoint must have the statistics, but another program's file need not. */
static bool lends_statistics(const idm_saved_run *run, const idm_config *config) {
    return config->data.transform == IDM_TRANSFORM_STANDARDIZE && config->data.numeric_count > 0 &&
           (run->settings || idm_checkpoint_has(run->checkpoint, IDM_MEAN_TENSOR));
}

static idm_status look(idm_basis *basis, idm_trainer *trainer, findings *found, idm_error *error) {
    idm_saved_run *run = &basis->run;
    IDM_TRY(idm_saved_run_open(run, basis->path, error));
    found->has_statistics = lends_statistics(run, trainer->config);
    if (!run->settings) return IDM_OK;
    return find_lineage(basis, &trainer->config->train, &found->lineage, error);
}

static idm_status inherit(idm_basis *basis, idm_trainer *trainer, findings *found,
                          idm_error *error) {
    idm_comm *comm = trainer->comm;
    IDM_TRY(idm_agree(comm, idm_comm_rank(comm) == 0 ? look(basis, trainer, found, error) : IDM_OK,
                      error));
    IDM_TRY(idm_comm_broadcast(comm, found, sizeof *found, 0, error));
    trainer->lineage = found->lineage;
    return idm_inherit_reading(&basis->run, comm, &trainer->own_config, trainer->readings, error);
}

static idm_status copy_config(idm_basis *basis, idm_trainer *trainer, const char *path,
                              idm_error *error) {
    const idm_config *given = trainer->config;
    idm_config *own = &trainer->own_config;
    *own = *given;
    own->features = idm_calloc(given->feature_count, sizeof *own->features);
    trainer->readings = idm_calloc(given->feature_count, sizeof *trainer->readings);
    basis->path = path ? idm_checkpoint_in(path) : NULL;
    if (!own->features || !trainer->readings || (path && !basis->path))
        return idm_out_of_memory(error, "the config");
    memcpy(own->features, given->features, (size_t)given->feature_count * sizeof *own->features);
    trainer->config = own;
    return IDM_OK;
}

static const char *start_key(bool continued) {
    return continued ? "train.continue_from" : "train.init_from";
}

/* The config must name a parent just if the run had one, and under the same key. */
static idm_status check_start(const idm_basis *basis, const idm_trainer *trainer,
                              idm_error *error) {
    const idm_train_config *train = &trainer->config->train;
    const idm_lineage *lineage = &trainer->lineage;
    const bool named = train->init_from || train->continue_from, continues = train->continue_from;
    if (!*lineage->parent && named)
        return idm_fail(error, IDM_ERR_INVALID,
                        "cannot resume %s: %s is set, but the run began from drawn weights; a new "
                        "start needs another directory",
                        basis->path, start_key(continues));
    if (!*lineage->parent || (!continues && !strcmp(lineage->parent, IDM_UNKNOWN_PARENT)) ||
        (named && continues == lineage->continued))
        return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "cannot resume %s: %s is not set, but the run began from the parent %s; set it "
                    "as before (the file need not exist any more)",
                    basis->path, start_key(lineage->continued), lineage->parent);
}

static idm_status check_fit(const idm_basis *basis, const idm_trainer *trainer, idm_error *error) {
    IDM_TRY(idm_check_config_fits(&basis->run, basis->use, trainer->config, trainer->nondeterminism,
                                  error));
    return basis->use == IDM_USE_RESUMING ? check_start(basis, trainer, error) : IDM_OK;
}

idm_status idm_basis_open(idm_basis *basis, idm_trainer *trainer, const char *path, idm_use use,
                          const bool *skipped, idm_error *error) {
    idm_comm *comm = trainer->comm;
    findings found = {0};
    basis->use = use;
    IDM_TRY(idm_agree(comm, copy_config(basis, trainer, path, error), error));
    if (path) IDM_TRY(inherit(basis, trainer, &found, error));
    IDM_TRY(idm_agree(
        comm, idm_prepared_lend_reading(&trainer->own_config, skipped, &trainer->arena, error),
        error));
    if (!path) return IDM_OK;
    IDM_TRY(idm_agree(comm, idm_comm_rank(comm) == 0 ? check_fit(basis, trainer, error) : IDM_OK,
                      error));
    if (!found.has_statistics) return IDM_OK;
    basis->statistics = idm_calloc(2 * trainer->config->data.numeric_count, sizeof(double));
    IDM_TRY(idm_agree(comm, basis->statistics ? IDM_OK : idm_out_of_memory(error, "the statistics"),
                      error));
    return idm_trainer_load_statistics(trainer, basis->path, basis->statistics, error);
}

void idm_basis_close(idm_basis *basis) {
    idm_saved_run_close(&basis->run);
    free(basis->statistics);
    free(basis->path);
    *basis = (idm_basis){0};
}

/* As with one file in two splits, this is the user's choice to make. */
static void warn_of_overlap(const idm_basis *basis, idm_trainer *trainer) {
    for (idm_split split = IDM_VALIDATION; split < IDM_SPLIT_COUNT; split++) {
        if (!basis->run.settings || idm_data_samples(trainer->data, split) == 0) continue;
        const idm_provenance found =
            idm_provenance_of(&basis->run, trainer->config, trainer->data, split);
        if (!found.in_training) continue;
        trainer->lineage.overlaps = true;
        idm_describe(&trainer->warning,
                     "the %s split comes from files that %s was trained on, so the evaluation may "
                     "look too good%s",
                     idm_split_name(split), basis->path,
                     idm_is_drawn(trainer->config, split)
                         ? "; one data.split_by in both runs keeps each sample on its side"
                         : "");
    }
}

idm_status idm_basis_open_data(const idm_basis *basis, idm_trainer *trainer,
                               idm_data_options options, idm_error *error) {
    idm_comm *comm = trainer->comm;
    if (basis->statistics) {
        options.means = basis->statistics;
        options.deviations = basis->statistics + trainer->config->data.numeric_count;
    }
    const idm_activity before = idm_comm_set_activity(comm, IDM_READING_DATA);
    const idm_status status =
        idm_data_open_in(trainer->context, trainer->config, &options, &trainer->data, error);
    idm_comm_set_activity(comm, before);
    IDM_TRY(status);
    if (basis->use == IDM_USE_WEIGHTS || basis->use == IDM_USE_CONTINUING)
        warn_of_overlap(basis, trainer);
    if (basis->use != IDM_USE_RESUMING) return IDM_OK;
    return idm_agree(
        comm, idm_comm_rank(comm) == 0 ? idm_check_data_fits(&basis->run, trainer, error) : IDM_OK,
        error);
}

static idm_status compare_parents(const idm_basis *basis, const idm_trainer *trainer,
                                  const idm_saved_run *named, idm_error *error) {
    const idm_lineage *lineage = &trainer->lineage;
    const idm_state_parts parts = {.statistics = lends_statistics(named, trainer->config),
                                   .optimizers = lineage->continued};
    uint64_t digest = 0;
    IDM_TRY(idm_trainer_digest_file(trainer, named->checkpoint, parts, &digest, error));
    const idm_digest_digits now = idm_digest_as_text(digest);
    if (!strcmp(now.text, lineage->parent) &&
        (!lineage->continued ||
         idm_checkpoint_number(named->checkpoint, "step") == lineage->first_step))
        return IDM_OK;
    return idm_fail(
        error, IDM_ERR_INVALID,
        "cannot resume %s: %s (%s) has the digest %s, but the run began from the parent "
        "%s; name that one, or a file that does not exist",
        basis->path, start_key(lineage->continued), idm_checkpoint_path(named->checkpoint),
        now.text, lineage->parent);
}

/* A resumed run needs nothing from its parent, so one that is gone is no fault. */
static idm_status check_parent(const idm_basis *basis, const idm_trainer *trainer,
                               idm_error *error) {
    const idm_train_config *train = &trainer->config->train;
    const char *given = train->continue_from ? train->continue_from : train->init_from;
    if (!given || !strcmp(trainer->lineage.parent, IDM_UNKNOWN_PARENT)) return IDM_OK;
    char *path = idm_checkpoint_in(given);
    if (!path) return idm_out_of_memory(error, "paths");
    idm_saved_run named = {0};
    idm_status status = IDM_OK;
    if (access(path, F_OK) == 0 || errno != ENOENT) {
        status = idm_saved_run_open(&named, path, error);
        if (status == IDM_OK) status = compare_parents(basis, trainer, &named, error);
    }
    idm_saved_run_close(&named);
    free(path);
    return status;
}

/* The header and the statistics were read before the data, and the rest of the file after it. */
static idm_status check_same_file(const idm_basis *basis, const idm_trainer *trainer,
                                  idm_error *error) {
    const int64_t columns = trainer->config->data.numeric_count;
    const size_t bytes = (size_t)columns * sizeof(double);
    bool same =
        basis->use != IDM_USE_CONTINUING || trainer->steps_done == trainer->lineage.first_step;
    if (basis->statistics)
        same &= !memcmp(basis->statistics, idm_data_means(trainer->data), bytes) &&
                !memcmp(basis->statistics + columns, idm_data_deviations(trainer->data), bytes);
    if (same) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: was replaced while the data was being read",
                    basis->path);
}

idm_status idm_basis_load(const idm_basis *basis, idm_trainer *trainer, idm_error *error) {
    idm_comm *comm = trainer->comm;
    if (!basis->path) return IDM_OK;
    if (basis->use == IDM_USE_RESUMING)
        IDM_TRY(idm_agree(
            comm, idm_comm_rank(comm) == 0 ? check_parent(basis, trainer, error) : IDM_OK, error));
    const idm_state_parts parts = {.statistics = basis->statistics != NULL,
                                   .optimizers = basis->use != IDM_USE_WEIGHTS};
    uint64_t digest = 0;
    IDM_TRY(idm_trainer_load_state(trainer, basis->path, parts, &digest, error));
    IDM_TRY(idm_agree(comm, check_same_file(basis, trainer, error), error));
    if (basis->use == IDM_USE_RESUMING || basis->use == IDM_USE_PREDICTION) return IDM_OK;
    memcpy(trainer->lineage.parent, idm_digest_as_text(digest).text,
           sizeof trainer->lineage.parent);
    return IDM_OK;
}
