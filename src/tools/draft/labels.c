#include "tools/draft/labels.h"

#include <math.h>
#include <strings.h>

#include "base/spelling.h"
#include "data/labels.h"

enum { EVIDENCE = 20 }; /* fewer other numbers, and fewer than one in so many, may be damage */

/* A name matches in another letter case only if none matches exactly. */
static idm_profile *column_named(const idm_column_stats *s, const char *name) {
    idm_profile *found = NULL;
    for (idm_profile *c = s->columns; c < s->columns + s->column_count; c++) {
        if (strcmp(c->name, name) == 0) return c;
        if (!found && strcasecmp(c->name, name) == 0) found = c;
    }
    return found;
}

static idm_status refuse_absent(idm_column_stats *s, const char *path, const char *label,
                                idm_error *error) {
    const char **names = idm_arena_alloc(&s->arena, s->column_count + 1, sizeof *names);
    if (!names) return idm_out_of_memory(error, "the columns");
    for (int64_t i = 0; i < s->column_count; i++) names[i] = s->columns[i].name;
    return idm_fail(error, IDM_ERR_DATA, "%s: there is no column '%s'; the nearest is '%.60s'",
                    path, label, idm_nearest(label, names));
}

idm_status idm_find_label_columns(idm_column_stats *s, const char *path, int64_t first,
                                  idm_error *error) {
    for (idm_task_config *task = s->tasks; task < s->tasks + s->task_count; task++) {
        idm_profile *column = task == s->tasks ? &s->columns[first] : column_named(s, task->label);
        if (!column) return refuse_absent(s, path, task->label, error);
        if (column->unreadable)
            return idm_fail(error, IDM_ERR_DATA, "%s: column %lld cannot be the label: %s", path,
                            (long long)column->position + 1, column->unreadable);
        column->is_label = true;
        task->name = task->label = (char *)column->name;
    }
    return IDM_OK;
}

static void tally(idm_label_stats *l, float value) {
    l->count++;
    l->positives += value > 0.0f;
    l->sum += (double)value;
    int known = 0;
    while (known < l->value_count && l->values[known] != value) known++;
    if (known == l->value_count && known < IDM_COUNT_OF(l->values))
        l->values[l->value_count++] = value;
    if (value == 0.0f || fabsf(value) == 1.0f) return;
    if (l->others++ == 0) l->first_other = value;
    l->has_several_others |= value != l->first_other;
}

static idm_status note_fault(idm_column_stats *s, idm_label_stats *l, const idm_error *fault,
                             idm_error *error) {
    l->fault = idm_arena_format(&s->arena, "%s", fault->message);
    return l->fault ? IDM_OK : idm_out_of_memory(error, "the labels");
}

static idm_status note_signs(idm_column_stats *s, int64_t t, float value, const idm_cell_place *at,
                             int64_t file, idm_error *error) {
    idm_label_stats *l = &s->labels[t];
    if (file != l->file) l->zero_line = l->minus_line = 0;
    l->file = file;
    if (!l->zero_line && value == 0.0f) l->zero_line = at->line;
    if (!l->minus_line && value < 0.0f) l->minus_line = at->line;
    if (!l->zero_line || !l->minus_line) return IDM_OK;
    idm_error fault;
    idm_describe(&fault,
                 "%s: the label '%s' is 0 on line %lld and -1 on line %lld; use 0 and 1, or -1 and "
                 "1, or say which labels count as 1 with --positive",
                 at->path, s->tasks[t].label, (long long)l->zero_line, (long long)l->minus_line);
    return note_fault(s, l, &fault, error);
}

idm_status idm_observe_label(idm_column_stats *s, int64_t t, idm_span cell,
                             const idm_cell_place *at, int64_t file, float *value,
                             idm_error *error) {
    const idm_task_config *task = &s->tasks[t];
    idm_label_stats *l = &s->labels[t];
    const char *why = idm_read_target(cell, task, s->task_count > 1, &at->notation, value);
    if (why) {
        const bool is_number = task->positive.values.count == 0 &&
                               !idm_parse_number(cell, &at->notation, value) && !isnan(*value);
        if (!is_number || !l->fault)
            idm_describe(error, "%s:%lld: column %lld (%s): '%.*s' %s", at->path,
                         (long long)at->line, (long long)at->position + 1, task->label,
                         idm_shown_length(cell.text, cell.length), cell.text, why);
        if (!is_number) return IDM_ERR_DATA;
        if (!l->fault) IDM_TRY(note_fault(s, l, error, error));
    }
    if (task->loss == IDM_LOSS_BCE && !l->fault) IDM_TRY(note_signs(s, t, *value, at, file, error));
    if (at->training && !isnan(*value)) tally(l, *value);
    return IDM_OK;
}

static bool is_quantity(const idm_label_stats *l) {
    if (l->value_count < IDM_COUNT_OF(l->values) || l->others == 0) return false;
    return l->others * EVIDENCE >= l->count || (l->has_several_others && l->others >= EVIDENCE);
}

idm_status idm_revise_tasks(idm_column_stats *s, bool whole, bool *changed, idm_error *error) {
    *changed = false;
    for (int64_t t = 0; t < s->task_count; t++) {
        idm_label_stats *l = &s->labels[t];
        if (!l->fault) continue;
        if (is_quantity(l)) {
            s->tasks[t].loss = IDM_LOSS_MSE;
            l->threshold = (float)(l->sum / (double)l->count);
            *changed = true;
        } else if (whole) {
            return idm_fail(error, IDM_ERR_DATA, "%s", l->fault);
        }
    }
    return IDM_OK;
}

idm_status idm_check_labels_vary(const idm_column_stats *s, const char *path, idm_error *error) {
    for (int64_t t = 0; t < s->task_count; t++) {
        const idm_task_config *task = &s->tasks[t];
        const idm_label_stats *l = &s->labels[t];
        for (const idm_task_config *other = s->tasks; other < task; other++)
            if (other->label == task->label && other->loss == task->loss)
                return idm_fail(error, IDM_ERR_INVALID,
                                "--label %s is given twice as a class; a column can be one class "
                                "and one number",
                                task->label);
        if (task->loss == IDM_LOSS_MSE || (l->positives > 0 && l->positives < l->count)) continue;
        return idm_fail(error, IDM_ERR_DATA,
                        "%s: the label '%s' is %s in every sample, so there is nothing to learn%s",
                        path, task->label,
                        l->count == 0  ? "missing"
                        : l->positives ? "positive"
                                       : "negative",
                        task->positive.values.count > 0 ? "; check --positive" : "");
    }
    return IDM_OK;
}
