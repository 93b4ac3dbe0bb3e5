#include "train/inherited_reading.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/files.h"
#include "config/arena.h"

static void find_readings(const idm_saved_run *run, int64_t count, idm_reading *readings) {
    const json_t *features = json_object_get(run->settings, "features");
    for (int64_t f = 0; f < count; f++) {
        const json_t *feature = json_array_get(features, (size_t)f);
        const char *separator = json_string_value(json_object_get(feature, "separator"));
        idm_reading *reading = &readings[f];
        reading->spelling = idm_spelling_in(run->settings, feature);
        snprintf(reading->separator, sizeof reading->separator, "%s", separator ? separator : "");
    }
}

idm_status idm_inherit_reading(const idm_saved_run *run, idm_comm *comm, idm_config *config,
                               idm_reading *readings, idm_error *error) {
    idm_spelling spelling = IDM_SPELLING_OPEN;
    if (run->settings) {
        spelling = idm_spelling_in(run->settings, NULL);
        find_readings(run, config->feature_count, readings);
    }
    const int64_t bytes = config->feature_count * IDM_SIZE_OF(*readings);
    IDM_TRY(idm_comm_broadcast(comm, &spelling, sizeof spelling, 0, error));
    IDM_TRY(idm_comm_broadcast(comm, readings, bytes, 0, error));
    if (!idm_comes_from_text(config->data.format)) return IDM_OK;
    if (config->data.spelling == IDM_SPELLING_OPEN) config->data.spelling = spelling;
    for (int64_t f = 0; f < config->feature_count; f++) {
        idm_feature_config *feature = &config->features[f];
        idm_reading *stored = &readings[f];
        if (feature->spelling == IDM_SPELLING_OPEN) feature->spelling = stored->spelling;
        if (!feature->separator && *stored->separator) feature->separator = stored->separator;
    }
    return IDM_OK;
}

static idm_status open_parent(const idm_train_config *train, idm_saved_run *run, idm_error *error) {
    const char *given = train->continue_from ? train->continue_from : train->init_from;
    if (!given) return IDM_OK;
    char *path = idm_checkpoint_in(given);
    if (!path) return idm_out_of_memory(error, "paths");
    const bool exists = access(path, F_OK) == 0 || errno != ENOENT;
    const idm_status status = exists ? idm_saved_run_open(run, path, error) : IDM_OK;
    free(path);
    return status;
}

idm_status idm_inherit_parent_reading(idm_comm *comm, idm_config *config, idm_error *error) {
    idm_reading *readings =
        idm_arena_alloc(&config->arena, config->feature_count, sizeof *readings);
    idm_saved_run run = {0};
    idm_status status = readings ? IDM_OK : idm_out_of_memory(error, "the config");
    if (status == IDM_OK && idm_comm_rank(comm) == 0)
        status = open_parent(&config->train, &run, error);
    status = idm_agree(comm, status, error);
    if (status == IDM_OK) status = idm_inherit_reading(&run, comm, config, readings, error);
    idm_saved_run_close(&run);
    return status;
}
