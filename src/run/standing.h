/* What a run's evaluations decide: the best step, and where the run ends.
 *
 * They come as the figures of run/figures.h. So a resumed run, which reads
 * them back from there, decides by the very code that the first job did. */
#ifndef IDM_RUN_STANDING_H
#define IDM_RUN_STANDING_H

#include "config/config.h"

/* Each is a step, or -1 for none. */
typedef struct idm_verdict {
    int64_t best;          /* only with train.patience */
    int64_t at_target;     /* the first that reached train.target_auc */
    int64_t patience_over; /* the first that used up train.patience */
} idm_verdict;

typedef struct idm_standing {
    idm_verdict verdict;
    json_t *best_figures; /* with the step first; NULL if there is no best */
    double best_score;
    int64_t without_gain; /* evaluations since the best */
} idm_standing;

#define IDM_NO_STANDING ((idm_standing){.verdict = {-1, -1, -1}})

/* Counts one evaluation, whose `figures` are those of all its lines. Steps ascend. It gives false
 * without memory. */
bool idm_standing_add(idm_standing *standing, const idm_config *config, int64_t step,
                      json_t *figures);
void idm_standing_release(idm_standing *standing);

#endif
