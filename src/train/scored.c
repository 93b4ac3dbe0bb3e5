#include "train/scored.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/error.h"
#include "train/held_out.h"

static idm_status list_files(idm_scored *scored, const idm_config *config, idm_split split,
                             idm_error *error) {
    /* A prepared file that is listed for training may hold the other splits too. */
    const bool own = config->data.splits[split].file_count > 0;
    idm_data_config source = {.format = config->data.format};
    source.splits[IDM_TRAIN] = config->data.splits[own ? split : IDM_TRAIN];
    IDM_TRY(idm_list_files(&source, &scored->files, error));
    scored->paths = idm_calloc(scored->files.count, sizeof *scored->paths);
    if (!scored->paths) return idm_out_of_memory(error, "the list of files");
    for (int64_t i = 0; i < scored->files.count; i++)
        scored->paths[i] = scored->files.items[i].path;
    return IDM_OK;
}

static idm_error files_in_words(const idm_scored *scored) {
    const int64_t count = scored->files.count;
    idm_error words;
    if (count <= 1)
        idm_describe(&words, "%s", count ? scored->paths[0] : "synthetic data");
    else if (count == 2)
        idm_describe(&words, "%s and %s", scored->paths[0], scored->paths[1]);
    else
        idm_describe(&words, "%s and %" PRId64 " more files", scored->paths[0], count - 1);
    return words;
}

static idm_status refuse_draw(const idm_scored *scored, const idm_scoring_request *request,
                              idm_error *error) {
    return idm_fail(error, IDM_ERR_INVALID,
                    "data.%s_fraction draws other samples from %s than the run held out, since "
                    "the data or the split's settings have changed, %s",
                    idm_split_name(request->split), files_in_words(scored).message,
                    request->evaluates
                        ? "and some may be training samples; restore them, or pass --data FILE "
                          "with samples that the run has not seen"
                        : "so only some rows would be scored; pass --data FILE to score every row");
}

static idm_status judge_draw(idm_scored *scored, const idm_scoring_request *request,
                             const idm_saved_run *run, idm_provenance found, idm_error *error) {
    if (found.is_same) return IDM_OK;
    /* Nobody who asks for predictions of a new file expects a tenth of them. */
    if (!request->evaluates && !request->names_split) return refuse_draw(scored, request, error);
    if (found.follows_rule) {
        idm_describe(&scored->warning,
                     "the data has changed since the run; data.split_by still keeps its training "
                     "samples out, but the figures are of other samples than the run's");
        return IDM_OK;
    }
    const bool harmless = !request->evaluates && run->config && !found.in_training;
    return harmless ? IDM_OK : refuse_draw(scored, request, error);
}

static void judge_files(idm_scored *scored, const idm_scoring_request *request,
                        idm_provenance found) {
    if (found.in_training) {
        if (!found.is_same) scored->name = "data";
        idm_describe(&scored->warning,
                     "the run was trained on rows of %s, so these are not held-out figures, and "
                     "will look too good",
                     files_in_words(scored).message);
    } else if (found.is_other && !request->names_files) {
        idm_describe(&scored->warning,
                     "these are not the samples of the run's own %s split; leave CONFIG and --set "
                     "out to use the run's config",
                     scored->name);
    }
}

static idm_status judge(idm_scored *scored, const idm_scoring_request *request,
                        const idm_saved_run *run, const idm_trainer *trainer, idm_error *error) {
    const bool drawn = idm_is_drawn(trainer->config, request->split);
    scored->held_out = request->split == IDM_TRAIN && !request->names_files ? 0 : -1;
    if (request->split == IDM_TRAIN || !(drawn || request->evaluates)) return IDM_OK;
    const idm_provenance found =
        idm_provenance_of(run, trainer->config, trainer->data, request->split);
    if (drawn)
        IDM_TRY(judge_draw(scored, request, run, found, error));
    else
        judge_files(scored, request, found);
    if (found.in_training) scored->held_out = 0;
    if (found.in_training || !(found.is_same || found.follows_rule)) return IDM_OK;
    if (json_is_true(json_object_get(run->summary, IDM_PARENT_OVERLAP_KEY)))
        idm_describe(&scored->warning, "the run's held-out samples come from files that its parent "
                                       "was trained on, so the figures may look too good");
    else
        scored->held_out = 1;
    return IDM_OK;
}

static void describe(idm_scored *scored, const idm_scoring_request *request,
                     const idm_saved_run *run, const idm_trainer *trainer) {
    const idm_config *config = trainer->config;
    idm_error part = {""};
    const idm_split drawn = request->split != IDM_TRAIN      ? request->split
                            : idm_is_drawn(config, IDM_TEST) ? IDM_TEST
                                                             : IDM_VALIDATION;
    if (idm_is_drawn(config, drawn))
        idm_describe(&part, "the %s split that data.%s_fraction leaves of ", scored->name,
                     idm_split_name(drawn));
    else if (config->data.format == IDM_FORMAT_PREPARED)
        idm_describe(&part, "the %s samples prepared in ", idm_split_name(request->split));
    else if (!request->names_files && strcmp(scored->name, "data") != 0)
        idm_describe(&part, "the %s split, from ", scored->name);
    idm_describe(&scored->description, "step %" PRId64 " of %s on %" PRId64 " samples: %s%s",
                 idm_checkpoint_number(run->checkpoint, "step"),
                 idm_checkpoint_path(run->checkpoint),
                 idm_data_samples(trainer->data, request->split), part.message,
                 files_in_words(scored).message);
}

idm_status idm_scored_find(idm_scored *scored, const idm_scoring_request *request,
                           const idm_saved_run *run, const idm_trainer *trainer, idm_error *error) {
    scored->name = idm_split_name(request->split);
    IDM_TRY(list_files(scored, trainer->config, request->split, error));
    IDM_TRY(judge(scored, request, run, trainer, error));
    describe(scored, request, run, trainer);
    return IDM_OK;
}

void idm_scored_release(idm_scored *scored) {
    idm_file_list_release(&scored->files);
    free(scored->paths);
    *scored = (idm_scored){0};
}
