#include "tools/plan_preview.h"

#include "base/alloc.h"
#include "base/error.h"
#include "data/inputs.h"
#include "model/work.h"
#include "plan/file.h"
#include "survey/survey.h"
#include "tools/plan_preview/sample.h"

static idm_status predict_step(idm_plan_preview *preview, idm_error *error) {
    const idm_hardware *hardware = &preview->hardware;
    idm_dense_work work;
    IDM_TRY(idm_model_work_of(preview->config, &work, error));
    idm_cost_model model;
    const idm_status status =
        idm_cost_model_init(&model, &preview->workload, hardware->on_gpus, &hardware->rates, error);
    if (status == IDM_OK) preview->step = idm_predict_step(&model, preview->costs, &work);
    idm_cost_model_release(&model);
    return status;
}

static idm_status make_plan(const idm_plan_request *request, idm_plan_preview *preview,
                            idm_output *out, idm_error *error) {
    const idm_config *config = preview->config;
    const idm_inputs inputs = {
        .config_path = request->config_path, .plan = request->plan, .config = config};
    const int ranks = (int)request->ranks;
    idm_sharding sharding;
    IDM_TRY(idm_read_sharding(request->sharding, &sharding, error));
    IDM_TRY(idm_plan_check_wish(request->plan, sharding, error));
    if (request->out) IDM_TRY(idm_output_open_sparing(out, "--out", request->out, &inputs, error));
    if (!idm_spec_of_config(config, &preview->spec) || !preview->plan || !preview->costs)
        return idm_out_of_memory(error, "the plan");
    IDM_TRY(idm_survey_start_of_data(config, &preview->spec, ranks, preview->hardware.on_gpus,
                                     request->warn, &preview->workload, &preview->sampled, error));
    IDM_TRY(request->plan
                ? idm_plan_read(request->plan, &preview->spec, ranks, preview->plan, error)
                : idm_plan_choose(&preview->workload, &preview->hardware, sharding, preview->plan,
                                  error));
    IDM_TRY(idm_plan_caches(&preview->workload, &preview->hardware, preview->plan, error));
    /* The memory that is lacking is not this process's. */
    if (idm_plan_check(&preview->workload, &preview->hardware, preview->plan, preview->costs,
                       error) != IDM_OK)
        return IDM_ERR_INVALID;
    IDM_TRY(predict_step(preview, error));
    return request->out ? idm_plan_write(out, &preview->spec, ranks, preview->plan, error) : IDM_OK;
}

idm_status idm_preview_plan(const idm_plan_request *request, const idm_config *config,
                            idm_plan_preview *preview, idm_error *error) {
    *preview = (idm_plan_preview){.config = config,
                                  .hardware = request->hardware,
                                  .plan = idm_calloc(config->table_count, sizeof(idm_placement)),
                                  .costs = idm_calloc(request->ranks, sizeof(idm_cost))};
    idm_output out = {0};
    const idm_status status = make_plan(request, preview, &out, error);
    idm_output_close(&out);
    return status;
}

void idm_plan_preview_release(idm_plan_preview *preview) {
    idm_workload_release(&preview->workload);
    free(preview->costs);
    free(preview->plan);
    idm_spec_release(&preview->spec);
}
