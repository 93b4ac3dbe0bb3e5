#include "cli/progress.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/integers.h"
#include "cli/terminal.h"

#define BAR_SECONDS 0.1
#define LINE_SECONDS 5.0

enum { MAX_BAR = 30, MIN_BAR = 5, DEFAULT_COLUMNS = 80 };

static int columns_of(int fd) {
    struct winsize size;
    if (!isatty(fd)) return 0;
    return ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : DEFAULT_COLUMNS;
}

/* mpirun gives a rank a pipe and copies from it, so what counts is mpirun's own standard error. */
static int columns_behind_mpirun(void) {
    char link[64], target[64] = "";
    snprintf(link, sizeof link, "/proc/%ld/fd/2", (long)getppid());
    if (!getenv("OMPI_COMM_WORLD_SIZE") ||
        readlink("/proc/self/fd/2", target, sizeof target - 1) < 0 ||
        strncmp(target, "pipe:", 5) != 0)
        return 0;
    memset(target, 0, sizeof target);
    if (readlink(link, target, sizeof target - 1) < 0 ||
        (strncmp(target, "/dev/pts/", 9) != 0 && strncmp(target, "/dev/tty", 8) != 0))
        return 0;
    const int fd = open(link, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) return 0;
    const int columns = columns_of(fd);
    close(fd);
    return columns;
}

idm_progress idm_progress_start(void) {
    const char *terminal = getenv("TERM");
    if (terminal && !strcmp(terminal, "dumb")) return (idm_progress){0};
    const int columns = columns_of(STDERR_FILENO);
    return (idm_progress){.columns = columns ? columns : columns_behind_mpirun()};
}

void idm_progress_end_line(idm_progress *progress) {
    if (progress->bar_is_open) fputc('\n', stderr);
    progress->bar_is_open = false;
}

static void draw_bar(idm_progress *progress, const idm_event *event, const char *figures) {
    const int width = (int)idm_min(progress->columns - (int64_t)strlen(figures) - 4, MAX_BAR);
    char bar[MAX_BAR + 4] = "";
    if (width >= MIN_BAR) {
        const int done = (int)((double)width * (double)event->step / (double)event->steps_planned);
        snprintf(bar, sizeof bar, "[%*s] ", width, "");
        memset(bar + 1, '#', (size_t)done);
    }
    fprintf(stderr, "\r%s%.*s\033[K", bar, progress->columns - 1, figures);
    progress->bar_is_open = true;
}

static void show_step(idm_progress *progress, const idm_event *event) {
    const double now = idm_now();
    progress->loss_sum += event->loss;
    progress->loss_count++;
    const bool due = now - progress->shown_at >= (progress->columns ? BAR_SECONDS : LINE_SECONDS);
    if (!due && event->step > 1 && event->step < event->steps_planned) return;

    const int64_t left = event->seconds_left < 1e12 ? (int64_t)(event->seconds_left + 0.5) : 0;
    char figures[192];
    snprintf(figures, sizeof figures,
             "step %" PRId64 "/%" PRId64 "  loss %.4f  %.0f samples/s  %" PRId64 ":%02d:%02d left",
             event->step, event->steps_planned, progress->loss_sum / (double)progress->loss_count,
             event->samples_per_second, left / 3600, (int)(left / 60 % 60), (int)(left % 60));
    const size_t used = strlen(figures);
    if (progress->saved_step > 0)
        snprintf(figures + used, sizeof figures - used, "  saved %" PRId64, progress->saved_step);
    if (progress->columns)
        draw_bar(progress, event, figures);
    else
        fprintf(stderr, "%s\n", figures);
    progress->shown_at = now;
    progress->loss_sum = 0.0;
    progress->loss_count = 0;
}

static void show_evaluation(const idm_event *event) {
    const idm_evaluation *figures = event->evaluation;
    printf("step %" PRId64 ": %s ", event->step, event->text);
    if (figures->task) {
        idm_error name;
        idm_describe(&name, "%s", figures->task);
        printf("%s ", name.message);
    }
    if (figures->labelled == 0) {
        puts("has no labels");
    } else if (figures->is_regression) {
        printf("RMSE %.5g\n", figures->rmse);
    } else {
        char auc[48] = "undefined (all labels are equal)";
        if (!isnan(figures->auc)) snprintf(auc, sizeof auc, "%.4f", figures->auc);
        printf("AUC %s, log loss %.4f", auc, figures->logloss);
        if (!isnan(figures->gauc)) printf(", AUC within groups %.4f", figures->gauc);
        putchar('\n');
    }
}

/* A config may have hundreds of tables, so only those that lost rows or missed ids get a line. */
static void show_table(const idm_event *event) {
    const idm_key_counts *counts = event->key_counts;
    if (counts->evicted == 0 && counts->inference_unknown_ids <= counts->inference_ids / 100)
        return;
    idm_error line;
    idm_describe(&line, "table '%s': %" PRId64 " rows, %" PRId64 " admitted, %" PRId64 " evicted",
                 event->text, counts->rows, counts->admitted, counts->evicted);
    fputs(line.message, stderr);
    if (counts->inference_ids > 0)
        fprintf(stderr, "; %.1f%% of the held-out ids are unknown",
                100.0 * (double)counts->inference_unknown_ids / (double)counts->inference_ids);
    fputc('\n', stderr);
}

void idm_progress_show(const idm_event *event, void *context) {
    idm_progress *progress = context;
    if (event->kind == IDM_EVENT_STEP) {
        show_step(progress, event);
        return;
    }
    if (event->kind == IDM_EVENT_CHECKPOINT) {
        progress->saved_step = event->step;
        return;
    }
    idm_progress_end_line(progress);
    if (event->kind == IDM_EVENT_WARNING) idm_warn(event->text);
    if (event->kind == IDM_EVENT_START || event->kind == IDM_EVENT_NOTE)
        fprintf(stderr, "%s\n", event->text);
    if (event->kind == IDM_EVENT_EVALUATION) show_evaluation(event);
    if (event->kind == IDM_EVENT_TABLE) show_table(event);
    if (event->kind == IDM_EVENT_SAVED) printf("wrote %s\n", event->text);
    if (event->kind == IDM_EVENT_BEST) printf("%s\n", event->text);
    fflush(stdout);
}
