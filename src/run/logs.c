#include "run/logs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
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

/* Jansson would print the reals with other digits than earlier versions did. */
// NOLINTNEXTLINE(misc-no-recursion): figures nest three deep
static bool print_members(FILE *out, json_t *object) {
    const char *key = NULL, *separator = "";
    json_t *value = NULL;
    bool printed = true;
    json_object_foreach(object, key, value) {
        json_t *name = json_string(key);
        fputs(separator, out);
        printed &= json_dumpf(name, out, JSON_ENCODE_ANY) == 0;
        json_decref(name);
        fputs(": ", out);
        if (json_is_object(value)) {
            fputc('{', out);
            printed &= print_members(out, value);
            fputc('}', out);
        } else if (json_is_real(value)) {
            fputs(idm_real_as_text(json_real_value(value), 17).text, out);
        } else {
            printed &= json_dumpf(value, out, JSON_ENCODE_ANY) == 0;
        }
        separator = ", ";
    }
    return printed;
}

idm_status idm_log_figures(idm_log *log, int64_t step, json_t *figures, idm_error *error) {
    if (!log->path) return IDM_OK;
    char *line = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&line, &length);
    if (!out) return idm_out_of_memory(error, "the log");
    fprintf(out, LINE_START "%" PRId64 ", ", step);
    const bool printed = print_members(out, figures) && fputs(LINE_END, out) >= 0 && !ferror(out);
    const idm_status status = fclose(out) == 0 && printed ? append(log, line, error)
                                                          : idm_out_of_memory(error, "the log");
    free(line);
    return status;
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

/* A step's own line, in either log, begins with its loss or with its batch's digest. */
static bool is_evaluation(const char *line) {
    static const char loss[] = ", \"loss\"", batch[] = ", \"batch\"";
    const char *rest = strchr(line, ',');
    return strncmp(rest, loss, sizeof loss - 1) != 0 && strncmp(rest, batch, sizeof batch - 1) != 0;
}

/* Joins the lines of one evaluation after another, for the standing. */
typedef struct replay {
    const idm_survey_request *request;
    json_t *figures; /* so far, or NULL */
    int64_t step;
    bool lacked_memory;
} replay;

static void end_evaluation(replay *r, bool counts) {
    if (r->figures && counts)
        r->lacked_memory |=
            !idm_standing_add(r->request->standing, r->request->config, r->step, r->figures);
    json_decref(r->figures);
    r->figures = NULL;
}

/* Jansson, unlike strtod, reads a real in the same way in every locale. */
static void replay_line(replay *r, int64_t step, const char *line) {
    if (!r->request->standing) return;
    if (step != r->step) end_evaluation(r, true);
    r->step = step;
    json_t *figures = json_loads(line, 0, NULL);
    if (figures && r->figures) {
        r->lacked_memory |= json_object_update(r->figures, figures) != 0;
        json_decref(figures);
    } else if (figures) {
        r->figures = figures;
    }
}

static void survey_lines(FILE *file, replay *r, idm_survey *survey) {
    const int64_t last = r->request->step, eval_every = r->request->eval_every;
    char *line = NULL;
    size_t capacity = 0;
    int64_t bytes = 0, previous = 0, evaluated = 0;
    for (int64_t length = 0; (length = getline(&line, &capacity, file)) > 0;) {
        const int64_t step = step_of(line, length);
        bytes += length;
        if (step > last) break;
        if (step < 0) continue;
        survey->bytes_with_evaluations = bytes;
        if (is_evaluation(line)) {
            replay_line(r, step, line);
            survey->evaluations += step == last;
            if (step == last) continue;
            survey->bytes = bytes;
            survey->eval_every = idm_gcd(step, survey->eval_every);
            evaluated = step;
            continue;
        }
        survey->bytes = bytes;
        if (!survey->first_off_schedule && previous > 0 && step == previous + 1 &&
            (evaluated == previous) != (eval_every > 0 && previous % eval_every == 0))
            survey->first_off_schedule = previous;
        survey->steps++;
        previous = step;
    }
    free(line);
    end_evaluation(r, r->step < last || survey->evaluations == r->request->lines);
}

idm_status idm_log_survey(const char *path, const idm_survey_request *request, idm_survey *survey,
                          idm_error *error) {
    *survey = (idm_survey){0};
    struct stat info;
    if (stat(path, &info) == 0 ? !S_ISREG(info.st_mode) : errno == ENOENT) return IDM_OK;
    replay r = {.request = request};
    FILE *file = fopen(path, "re");
    if (file) survey_lines(file, &r, survey);
    const int failure = !file || ferror(file) ? errno : 0;
    if (file) fclose(file);
    if (failure)
        return idm_fail(error, IDM_ERR_DATA, "%s: cannot read: %s", path, strerror(failure));
    return r.lacked_memory ? idm_out_of_memory(error, "the log") : IDM_OK;
}
