/* The exact area under the ROC curve, of scores that lie on several ranks. */
#ifndef IDM_TRAIN_AUC_H
#define IDM_TRAIN_AUC_H

#include "base/agree.h"
#include "kernels/common/scalar.h"

/* Makes a sample's sort key. Probabilities from 0 to 1 order as their bits do, and leave a bit for
 * the label. */
IDM_INLINE uint32_t idm_auc_key(float probability, float label) {
    return idm_float_bits(probability) << 1 | (label != 0.0f);
}

/* One rank's samples. Both arrays have room for twice the capacity. */
typedef struct idm_scores {
    uint32_t *keys;
    uint64_t *groups; /* beside the keys; NULL for the AUC of all samples */
    int64_t count;    /* that the caller has filled in */
    int64_t capacity; /* its own keys, or an even share of all if that is more */
    int64_t total;    /* the sum over the ranks */
} idm_scores;

/* Local: makes room for `own` samples, of `all` on `ranks` ranks. Release it even if this fails. */
IDM_NODISCARD idm_status idm_scores_reserve(idm_scores *scores, int64_t own, int64_t all, int ranks,
                                            bool grouped, idm_error *error);
void idm_scores_release(idm_scores *scores);

/* Collective, with one status on all ranks: gives each the AUC of all samples. With groups, it is
 * the mean over samples of their group's AUC, without the groups whose labels are all equal. It is
 * NaN if no pair counts. The call spoils the arrays, and `count` becomes the number of samples that
 * this rank has sorted last. */
IDM_NODISCARD idm_status idm_auc(idm_comm *comm, idm_scores *scores, double *auc, idm_error *error);

#endif
