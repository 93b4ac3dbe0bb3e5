#include "tools/preparation.h"

#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/files.h"
#include "data/inputs.h"
#include "runtime/context.h"
#include "train/consistency.h"
#include "train/inherited_reading.h"

static idm_status check_out(const idm_preparation_request *request, const idm_config *config,
                            idm_error *error) {
    struct stat info;
    const bool exists = stat(request->out, &info) == 0;
    if (exists ? !S_ISREG(info.st_mode) : request->out[strlen(request->out) - 1] == '/')
        return idm_fail(error, IDM_ERR_INVALID, "--out %s must name a regular file", request->out);
    char *copy = strdup(request->out);
    /* If the folder cannot be made, opening the file will say why. */
    if (copy) (void)idm_make_directories(dirname(copy));
    free(copy);
    const idm_inputs inputs = {.config_path = request->config_path, .config = config};
    IDM_TRY(idm_spare_inputs("--out", request->out, &inputs, error));
    if (!exists || request->overwrite) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "%s exists; replace it with --overwrite", request->out);
}

idm_status idm_write_prepared(const idm_preparation_request *request, idm_config *config,
                              idm_comm *world, idm_preparation *result, idm_error *error) {
    const bool leads = idm_comm_rank(world) == 0;
    IDM_TRY(idm_check_same_settings(world, idm_config_to_json(config, false), error));
    IDM_TRY(idm_comm_agree(world, leads ? check_out(request, config, error) : IDM_OK, error));
    IDM_TRY(idm_inherit_parent_reading(world, config, error));
    const idm_context_options options = {
        .size = sizeof options, .device = "cpu", .threads = request->threads};
    idm_context *context = NULL;
    IDM_TRY(idm_context_create(world, &options, &context, error));
    if (leads && *idm_context_warning(context)) request->warn(idm_context_warning(context));
    const idm_status status =
        idm_prepare(config, request->out, 0, world, context->threads, result, error);
    if (status == IDM_OK && leads && *result->warning.message)
        request->warn(result->warning.message);
    idm_context_destroy(context);
    return status;
}
