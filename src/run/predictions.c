#include "run/predictions.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/error.h"
#include "idembed/checkpoint.h"
#include "run/best.h"

idm_status idm_kept_predictions_init(idm_kept_predictions *self, const idm_trainer *trainer,
                                     const char *directory, idm_error *error) {
    self->split = idm_data_samples(trainer->data, IDM_TEST) > 0 ? IDM_TEST : IDM_VALIDATION;
    const int64_t samples = idm_data_samples(trainer->data, self->split);
    self->tasks = trainer->config->task_count;
    self->stride = idm_max(idm_ceil_div(samples, IDM_MOST_KEPT_PREDICTIONS), 1);
    self->count = idm_ceil_div(samples, self->stride);
    self->arrays = idm_calloc(2 * self->tasks * self->count, sizeof(float));
    self->path = idm_format("%s/" IDM_PREDICTIONS_NAME, directory);
    self->earlier_path = idm_format("%s/" IDM_EARLIER_PREDICTIONS_NAME, directory);
    return self->arrays && self->path && self->earlier_path
               ? IDM_OK
               : idm_out_of_memory(error, "the predictions");
}

void idm_kept_predictions_release(idm_kept_predictions *self) {
    free(self->arrays);
    free(self->path);
    free(self->earlier_path);
}

idm_status idm_keep_predictions(void *context, const idm_predictions *batch, idm_error *error) {
    (void)error;
    const idm_kept_predictions *self = context;
    const int64_t end = idm_ceil_div(batch->first + batch->count, self->stride);
    for (int64_t kept = idm_ceil_div(batch->first, self->stride); kept < end; kept++) {
        const int64_t first = (kept * self->stride - batch->first) * self->tasks;
        for (int64_t task = 0; task < self->tasks; task++) {
            self->arrays[2 * task * self->count + kept] = batch->values[first + task];
            self->arrays[(2 * task + 1) * self->count + kept] = batch->labels[first + task];
        }
    }
    return IDM_OK;
}

/* A missing file is no failure. */
static idm_status move(const char *from, const char *to, idm_error *error) {
    return idm_written(rename(from, to) == 0 || errno == ENOENT ? 0 : errno, to, error);
}

idm_status idm_restore_predictions(const idm_kept_predictions *self, int64_t best,
                                   idm_error *error) {
    const bool is_wanted = best >= 0 && idm_step_of_file(self->earlier_path) == best;
    return is_wanted ? move(self->earlier_path, self->path, error) : IDM_OK;
}

static idm_status set_earlier_aside(const idm_kept_predictions *self, int64_t step, bool is_needed,
                                    idm_error *error) {
    if (!is_needed) remove(self->earlier_path);
    return is_needed && idm_step_of_file(self->path) != step
               ? move(self->path, self->earlier_path, error)
               : IDM_OK;
}

idm_status idm_write_predictions(const idm_kept_predictions *self, const idm_trainer *trainer,
                                 bool may_be_dropped, idm_error *error) {
    idm_checkpoint_tensor tensors[2 * IDM_MAX_TASKS];
    char *names[2 * IDM_MAX_TASKS] = {NULL};
    idm_status status = IDM_OK;
    for (int64_t i = 0; i < 2 * self->tasks; i++) {
        const idm_task_config *task = &trainer->config->tasks[i / 2];
        const char *prefix =
            task->loss == IDM_LOSS_MSE ? IDM_VALUES_PREFIX : IDM_PROBABILITIES_PREFIX;
        names[i] = idm_format("%s%s", i % 2 ? IDM_LABELS_PREFIX : prefix, task->name);
        if (!names[i]) status = idm_out_of_memory(error, "the predictions");
        tensors[i] = (idm_checkpoint_tensor){.size = sizeof *tensors,
                                             .name = names[i],
                                             .values = self->arrays + i * self->count,
                                             .type = "F32",
                                             .shape = &self->count,
                                             .axes = 1};
    }
    if (status == IDM_OK && idm_comm_rank(trainer->comm) == 0)
        status = set_earlier_aside(self, trainer->steps_done, may_be_dropped, error);
    status = idm_agree(trainer->comm, status, error);
    const idm_metadata_entry split = {"split", idm_split_name(self->split)};
    const idm_checkpoint_contents contents = {.size = sizeof contents,
                                              .tensors = tensors,
                                              .tensor_count = 2 * self->tasks,
                                              .metadata = &split,
                                              .metadata_count = 1,
                                              .step = trainer->steps_done};
    if (status == IDM_OK)
        status = idm_checkpoint_write(trainer->context, self->path, &contents, error);
    for (int64_t i = 0; i < 2 * self->tasks; i++) free(names[i]);
    return status;
}
