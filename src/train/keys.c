#include "train/keys.h"

#include "base/error.h"

bool idm_has_keyed_table(const idm_config *config) {
    for (int64_t t = 0; t < config->table_count; t++)
        if (config->tables[t].keyed) return true;
    return false;
}

idm_status idm_trainer_count_keys(idm_trainer *trainer, idm_error *error) {
    const int64_t tables = trainer->config->table_count;
    if (!trainer->key_counts) return IDM_OK;
    idm_key_counts *recent = trainer->key_counts, *totals = recent + tables;
    IDM_TRY(idm_tables_key_counts(trainer->tables, recent, error));
    for (int64_t t = 0; t < tables; t++) {
        const idm_key_counts before = totals[t];
        totals[t] = recent[t];
        recent[t].inference_ids -= before.inference_ids;
        recent[t].inference_unknown_ids -= before.inference_unknown_ids;
    }
    return IDM_OK;
}

idm_error idm_warning_of_unknown_ids(const idm_trainer *trainer, int64_t table,
                                     const char *samples) {
    const idm_config *config = trainer->config;
    const int64_t ids = trainer->key_counts[table].inference_ids,
                  unknown = trainer->key_counts[table].inference_unknown_ids;
    idm_error columns = {""}, share = {"any of"}, warning = {""};
    if (unknown <= ids / 2) return warning;
    for (int64_t f = 0; f < config->feature_count; f++)
        if (config->features[f].table == table)
            idm_describe(&columns, "%s%s'%s'", columns.message, *columns.message ? ", " : "",
                         config->features[f].column);
    if (unknown < ids)
        idm_describe(&share, "%d%% of", (int)(100 * idm_unknown_share(unknown, ids)));
    idm_describe(&warning,
                 "table '%s' has no row for %s the ids in %s, so they read as zeros; check that "
                 "the ids of %s recur, and are written as in the training data",
                 config->tables[table].name, share.message, samples, columns.message);
    return warning;
}
