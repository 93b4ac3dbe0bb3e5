/* Plans a config's tables for a job that need not exist. It allocates no table, and the data may
 * be huge, or on another machine. */
#ifndef IDM_TOOLS_PLAN_PREVIEW_H
#define IDM_TOOLS_PLAN_PREVIEW_H

#include "config/config.h"
#include "plan/plan.h"
#include "plan/step_time.h"

typedef struct idm_plan_request {
    const char *config_path;
    int64_t ranks;
    idm_hardware hardware;
    const char *sharding; /* NULL for auto */
    const char *plan;     /* a plan file to check instead of making a plan, or NULL */
    const char *out;      /* where to write the plan, or NULL */
    void (*warn)(const char *text);
} idm_plan_request;

typedef struct idm_plan_preview {
    const idm_config *config;
    idm_workload workload;
    int64_t sampled; /* samples of the data that the workload rests on */
    idm_hardware hardware;
    idm_placement *plan;
    idm_cost *costs; /* by rank */
    idm_step_time step;
    idm_embedding_spec spec; /* the workload's */
} idm_plan_preview;

/* Reads only the start of the training data; if a file is absent, it warns and reads none. A plan
 * that does not fit gives IDM_ERR_INVALID. Release the preview either way. */
IDM_NODISCARD idm_status idm_preview_plan(const idm_plan_request *request, const idm_config *config,
                                          idm_plan_preview *preview, idm_error *error);
void idm_plan_preview_release(idm_plan_preview *preview);

#endif
