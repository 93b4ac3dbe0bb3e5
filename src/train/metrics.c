#include "train/metrics.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"

enum { LINE_SIZE = 192 };

idm_status idm_metrics_open(idm_metrics *log, const char *path, idm_error *error) {
    log->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (log->fd < 0) return idm_written(errno, path, error);
    log->path = path;
    return IDM_OK;
}

/* Each line is written as it comes, so that the file can be watched and survives a crash. */
static idm_status append(idm_metrics *log, const char *line, idm_error *error) {
    const int64_t length = (int64_t)strlen(line);
    IDM_TRY(idm_written(idm_write_at(log->fd, line, length, log->bytes), log->path, error));
    log->bytes += length;
    return IDM_OK;
}

idm_status idm_metrics_step(idm_metrics *log, int64_t step, float loss, idm_error *error) {
    if (!log->path) return IDM_OK;
    char line[LINE_SIZE];
    snprintf(line, sizeof line, "{\"step\": %" PRId64 ", \"loss\": %s}\n", step,
             idm_real_as_text((double)loss, 9).text);
    return append(log, line, error);
}

idm_status idm_metrics_evaluation(idm_metrics *log, int64_t step, const char *split,
                                  const idm_evaluation *result, idm_error *error) {
    if (!log->path) return IDM_OK;
    char line[LINE_SIZE];
    const idm_real_text auc =
        isnan(result->auc) ? (idm_real_text){"null"} : idm_real_as_text(result->auc, 17);
    snprintf(line, sizeof line, "{\"step\": %" PRId64 ", \"%s_auc\": %s, \"%s_logloss\": %s}\n",
             step, split, auc.text, split, idm_real_as_text(result->logloss, 17).text);
    return append(log, line, error);
}

idm_status idm_metrics_sync(const idm_metrics *log, idm_error *error) {
    return log->path && fsync(log->fd) != 0 ? idm_written(errno, log->path, error) : IDM_OK;
}

void idm_metrics_close(idm_metrics *log) {
    if (log->path) close(log->fd);
    *log = (idm_metrics){0};
}
