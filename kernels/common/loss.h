/* The loss of one sample over its tasks, for host and device code. */
#ifndef IDM_KERNELS_COMMON_LOSS_H
#define IDM_KERNELS_COMMON_LOSS_H

#include "kernels/common/elementary.h"
#include "kernels/dense_ops.h"

/* Returns the sample's weighted loss, and writes the derivatives of the batch's mean loss by its
 * logits. A label that is NaN is missing, and adds nothing. */
IDM_INLINE float idm_sample_loss(const idm_loss_args *args, int64_t sample) {
    const float sample_weight = args->sample_weights ? args->sample_weights[sample] : 1.0f;
    float sum = 0.0f;
    for (int64_t t = 0, at = sample * args->task_count; t < args->task_count; t++, at++) {
        const float logit = args->logits[at], label = args->labels[at];
        const float weight = sample_weight * args->tasks[t].weight;
        float loss = 0.0f, slope = 0.0f;
        if (label == label && args->tasks[t].is_regression) {
            const float error = logit - (label - args->means[t]) / args->deviations[t];
            loss = error * error;
            slope = error + error;
        } else if (label == label) {
            loss = idm_cross_entropy(logit, label);
            slope = idm_sigmoid(logit) - label;
        }
        sum = idm_fma(weight, loss, sum);
        args->gradients[at] = idm_canonical(weight * slope / args->batch);
    }
    return sum;
}

#endif
