#include "run/standing.h"

#include <math.h>
#include <stdlib.h>

#include "run/figures.h"

typedef struct reading {
    const idm_config *config;
    const json_t *figures;
    bool lacked_memory;
} reading;

/* One of the first task's figures, or NULL. */
static const json_t *find(reading *r, idm_split split, const char *figure) {
    char *key = idm_figure_key(r->config, split, 0, figure);
    const json_t *value = key ? json_object_get(r->figures, key) : NULL;
    r->lacked_memory |= !key;
    free(key);
    return value;
}

/* Higher is better. A split whose labels are all equal has no AUC, but still a log loss. */
static double validation_score(reading *r) {
    const json_t *auc = find(r, IDM_VALIDATION, "auc");
    if (json_is_number(auc)) return json_number_value(auc);
    const json_t *loss = find(r, IDM_VALIDATION, auc ? "logloss" : "rmse");
    return json_is_number(loss) ? -json_number_value(loss) : -(double)INFINITY;
}

static bool reaches_target(reading *r) {
    const json_t *auc = find(r, IDM_VALIDATION, "auc");
    return json_number_value(auc ? auc : find(r, IDM_TEST, "auc")) >= r->config->train.target_auc;
}

bool idm_standing_add(idm_standing *standing, const idm_config *config, int64_t step,
                      json_t *figures) {
    idm_verdict *verdict = &standing->verdict;
    reading r = {config, figures, false};
    if (config->train.target_auc > 0.0 && verdict->at_target < 0 && reaches_target(&r))
        verdict->at_target = step;
    if (config->train.patience == 0) return !r.lacked_memory;
    const double score = validation_score(&r);
    if (verdict->best >= 0 && score <= standing->best_score) {
        if (++standing->without_gain == config->train.patience && verdict->patience_over < 0)
            verdict->patience_over = step;
        return !r.lacked_memory;
    }
    verdict->best = step;
    standing->best_score = score;
    standing->without_gain = 0;
    json_decref(standing->best_figures);
    standing->best_figures = json_pack("{sI}", "step", (json_int_t)step);
    return json_object_update(standing->best_figures, figures) == 0 && !r.lacked_memory;
}

void idm_standing_release(idm_standing *standing) {
    json_decref(standing->best_figures);
    *standing = IDM_NO_STANDING;
}
