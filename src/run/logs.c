#include "run/logs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/integers.h"
#include "base/text.h"

#define LINE_START "{\"step\": "
#define LINE_END "}\n"
#define DIGEST(name) ", \"" name "\": \"%016" PRIx64 "\""

enum { LINE_SIZE = 320 };

idm_status idm_log_open(idm_log *log, const char *path, int64_t bytes, idm_error *error) {
    /* Appending keeps a file that someone has cut short from growing back to its expected size. */
    const int fd =
        open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | (bytes ? 0 : O_TRUNC), 0666);
    if (fd < 0) return idm_written(errno, path, error);
    *log = (idm_log){path, fd, bytes};
    return idm_written(bytes && ftruncate(fd, bytes) != 0 ? errno : 0, path, error);
}

idm_status idm_log_sync(const idm_log *log, idm_error *error) {
    return log->path && fsync(log->fd) != 0 ? idm_written(errno, log->path, error) : IDM_OK;
}

idm_status idm_log_check(const idm_log *log, idm_error *error) {
    struct stat ours, named;
    if (!log->path) return IDM_OK;
    const char *fault = NULL;
    if (stat(log->path, &named) != 0 || fstat(log->fd, &ours) != 0)
        fault = "removed";
    else if (ours.st_dev != named.st_dev || ours.st_ino != named.st_ino)
        fault = "replaced";
    else if (S_ISREG(ours.st_mode) && ours.st_size != log->bytes)
        fault = ours.st_size < log->bytes ? "cut short" : "written to";
    if (!fault) return IDM_OK;
    return idm_fail(error, IDM_ERR_IO,
                    "%s: was %s by another program during the run; --resume continues from the "
                    "last checkpoint",
                    log->path, fault);
}

void idm_log_close(idm_log *log) {
    if (log->path) close(log->fd);
    *log = (idm_log){0};
}

/* Each line is written as it comes, so that the file can be watched and survives a crash. */
static idm_status append(idm_log *log, const char *line, idm_error *error) {
    const int64_t length = (int64_t)strlen(line);
    IDM_TRY(idm_written(idm_write_at(log->fd, line, length, log->bytes), log->path, error));
    log->bytes += length;
    return IDM_OK;
}

idm_status idm_log_loss(idm_log *log, int64_t step, float loss, idm_error *error) {
    if (!log->path) return IDM_OK;
    char line[LINE_SIZE];
    snprintf(line, sizeof line, LINE_START "%" PRId64 ", \"loss\": %s" LINE_END, step,
             idm_real_as_text((double)loss, 9).text);
    return append(log, line, error);
}

idm_status idm_log_evaluation(idm_log *log, int64_t step, const char *split,
                              const idm_evaluation *result, idm_error *error) {
    if (!log->path) return IDM_OK;
    char line[LINE_SIZE];
    const idm_real_text auc =
        isnan(result->auc) ? (idm_real_text){"null"} : idm_real_as_text(result->auc, 17);
    snprintf(line, sizeof line,
             LINE_START "%" PRId64 ", \"%s_auc\": %s, \"%s_logloss\": %s" LINE_END, step, split,
             auc.text, split, idm_real_as_text(result->logloss, 17).text);
    return append(log, line, error);
}

idm_status idm_log_digests(idm_log *log, int64_t step, const idm_digests *digests,
                           idm_error *error) {
    if (!log->path) return IDM_OK;
    char line[LINE_SIZE];
    snprintf(line, sizeof line,
             LINE_START "%" PRId64 DIGEST("batch") DIGEST("pooled") DIGEST("logits")
                 DIGEST("dense_gradients") DIGEST("dense_weights") DIGEST("updated_rows") LINE_END,
             step, digests->batch, digests->pooled, digests->logits, digests->dense_gradients,
             digests->dense_weights, digests->updated_rows);
    return append(log, line, error);
}

/* -1 unless the line is whole. */
static int64_t step_of(const char *line, int64_t length) {
    const int64_t start = sizeof LINE_START - 1, end = length - (IDM_SIZE_OF(LINE_END) - 1);
    if (end <= start || strncmp(line, LINE_START, (size_t)start) != 0 ||
        strcmp(line + end, LINE_END) != 0)
        return -1;
    char *rest = NULL;
    const int64_t step = strtoll(line + start, &rest, 10);
    return *rest == ',' ? step : -1;
}

/* Jansson, unlike strtod, reads a real in the same way in every locale. */
static bool reaches(const char *evaluation, double target_auc) {
    json_t *line = json_loads(evaluation, 0, NULL);
    const json_t *auc = json_object_get(line, "validation_auc");
    const bool reached =
        json_number_value(auc ? auc : json_object_get(line, "test_auc")) >= target_auc;
    json_decref(line);
    return reached;
}

static void survey_lines(FILE *file, int64_t last, int64_t eval_every, double target_auc,
                         idm_survey *survey) {
    char *line = NULL;
    size_t capacity = 0;
    int64_t bytes = 0, previous = 0, evaluated = 0, judged = -1;
    for (int64_t length = 0; (length = getline(&line, &capacity, file)) > 0;) {
        const int64_t step = step_of(line, length);
        bytes += length;
        if (step > last) break;
        if (step < 0) continue;
        const bool is_evaluation = strstr(line, "_logloss\"") != NULL;
        survey->bytes_with_evaluations = bytes;
        if (is_evaluation && step != judged && target_auc > 0.0 && survey->target_step < 0 &&
            reaches(line, target_auc))
            survey->target_step = step;
        if (is_evaluation) judged = step;
        if (is_evaluation && step == last) {
            survey->evaluations++;
            continue;
        }
        survey->bytes = bytes;
        if (is_evaluation) {
            survey->eval_every = idm_gcd(step, survey->eval_every);
            evaluated = step;
            continue;
        }
        if (!survey->first_off_schedule && previous > 0 && step == previous + 1 &&
            (evaluated == previous) != (eval_every > 0 && previous % eval_every == 0))
            survey->first_off_schedule = previous;
        survey->steps++;
        previous = step;
    }
    free(line);
}

idm_status idm_log_survey(const char *path, int64_t step, int64_t eval_every, double target_auc,
                          idm_survey *survey, idm_error *error) {
    *survey = (idm_survey){.target_step = -1};
    struct stat info;
    if (stat(path, &info) == 0 ? !S_ISREG(info.st_mode) : errno == ENOENT) return IDM_OK;
    FILE *file = fopen(path, "re");
    if (file) survey_lines(file, step, eval_every, target_auc, survey);
    const int failure = !file || ferror(file) ? errno : 0;
    if (file) fclose(file);
    if (!failure) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA, "%s: cannot read: %s", path, strerror(failure));
}
