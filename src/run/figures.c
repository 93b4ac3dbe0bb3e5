#include "run/figures.h"

#include <stdlib.h>

#include "base/files.h"
#include "train/keys.h"

static json_t *real_or_null(double value) { return isnan(value) ? json_null() : json_real(value); }

static json_t *unknown_share_of(const idm_key_counts *counts) {
    return real_or_null(idm_unknown_share(counts->inference_unknown_ids, counts->inference_ids));
}

static json_t *totals_of(const idm_key_counts *counts) {
    return json_pack("{sI sI sI sI sI sI so}", "rows", (json_int_t)counts->rows, "waiting",
                     (json_int_t)counts->waiting, "admitted", (json_int_t)counts->admitted,
                     "evicted", (json_int_t)counts->evicted, "ids", (json_int_t)counts->ids,
                     "unknown_ids", (json_int_t)counts->unknown_ids, "unknown",
                     real_or_null(idm_unknown_share(counts->unknown_ids, counts->ids)));
}

static json_t *by_keyed_table(const idm_trainer *trainer,
                              json_t *(*describe)(const idm_key_counts *counts)) {
    const idm_config *config = trainer->config;
    json_t *tables = json_object();
    int failed = 0;
    for (int64_t t = 0; t < config->table_count; t++)
        if (config->tables[t].keyed)
            failed |= json_object_set_new(tables, config->tables[t].name,
                                          describe(&trainer->key_counts[t]));
    if (!failed) return tables;
    json_decref(tables);
    return NULL;
}

json_t *idm_figures_of_tables(const idm_trainer *trainer) {
    return json_pack("{so}", "tables", by_keyed_table(trainer, totals_of));
}

char *idm_figure_key(const idm_config *config, idm_split split, int64_t task, const char *figure) {
    if (!config->lists_tasks) return idm_format("%s_%s", idm_split_name(split), figure);
    return idm_format("%s_%s_%s", idm_split_name(split), config->tasks[task].name, figure);
}

json_t *idm_figures_of_split(const idm_trainer *trainer, idm_split split,
                             const idm_evaluation *results) {
    const idm_config *config = trainer->config;
    json_t *figures = json_object();
    int failed = 0;
    for (int64_t task = 0; task < config->task_count; task++) {
        const idm_evaluation *result = &results[task];
        const bool is_binary = !result->is_regression;
        const struct {
            const char *name;
            double value;
            bool applies;
        } all[] = {{"auc", result->auc, is_binary},
                   {"logloss", result->logloss, is_binary},
                   {"gauc", result->gauc, is_binary && config->data.group},
                   {"rmse", result->rmse, !is_binary}};
        for (int64_t i = 0; i < IDM_COUNT_OF(all); i++) {
            if (!all[i].applies) continue;
            char *key = idm_figure_key(config, split, task, all[i].name);
            failed |= json_object_set_new(figures, key, real_or_null(all[i].value));
            free(key);
        }
    }
    if (trainer->key_counts) {
        char *key = idm_format("%s_unknown", idm_split_name(split));
        failed |= json_object_set_new(figures, key, by_keyed_table(trainer, unknown_share_of));
        free(key);
    }
    if (!failed) return figures;
    json_decref(figures);
    return NULL;
}
