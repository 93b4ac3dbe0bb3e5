#include "tables/description.h"

#include <float.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/bounds.h"
#include "base/files.h"
#include "base/sized.h"
#include "tables/agreement.h"

enum { MAX_ITEMS = 65536 };

#define KEYED_INIT_BOUND 0.01f

typedef struct idm_table_text {
    char name[IDM_MAX_TABLE_NAME + 1];
    char *place;
} idm_table_text;

static idm_status check_count(const char *name, int64_t value, int64_t most, idm_error *error) {
    if (value >= 1 && value <= most) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "%s is %" PRId64 ", must be from 1 to %" PRId64, name,
                    value, most);
}

static idm_status check_zero_or_normal(const char *name, double value, idm_error *error) {
    if (value == 0.0 || ((float)value >= FLT_MIN && (float)value <= FLT_MAX)) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "%s is %g, must be 0, or positive and within fp32's normal range", name, value);
}

/* Puts the element's place before the message of a failure. */
static idm_status in_element(const char *array, int64_t index, idm_status status,
                             idm_error *error) {
    if (status != IDM_OK && error)
        idm_describe(error, "%s[%" PRId64 "]: %s", array, index, error->message);
    return status;
}

/* The caller's elements may be larger or smaller than ours, so the first one gives the stride.
 * Read them in order. */
static idm_status read_element(const char *type, const void *array, int64_t index, void *ours,
                               size_t our_size, idm_error *error) {
    const size_t stride = *(const size_t *)array;
    const char *theirs = (const char *)array + (size_t)index * stride;
    size_t size = 0;
    memcpy(&size, theirs, sizeof size);
    if (size != stride || size % _Alignof(size_t) != 0)
        return idm_fail(error, IDM_ERR_INVALID, "size is %zu, must be sizeof(%s)", size, type);
    return idm_read_sized(type, theirs, ours, our_size, error);
}

/* `seen` holds the names so far. */
static idm_status check_name(const char *name, json_t *seen, idm_error *error) {
    const size_t length = name ? strnlen(name, IDM_MAX_TABLE_NAME + 1) : 0;
    if (length == 0 || length > IDM_MAX_TABLE_NAME)
        return idm_fail(error, IDM_ERR_INVALID, "name must have 1 to %d bytes", IDM_MAX_TABLE_NAME);
    if (json_object_get(seen, name))
        return idm_fail(error, IDM_ERR_INVALID, "an earlier table has the name '%s' too", name);
    bool plain = true;
    for (const char *c = name; *c; c++) plain &= (unsigned char)*c >= ' ' && *c != 0x7f;
    /* Jansson, which will write the name to a file, refuses a key that is not UTF-8. */
    if (plain && json_object_set_new(seen, name, json_null()) == 0) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "name must be UTF-8 with no control character");
}

static idm_status check_beta(const char *name, double value, idm_error *error) {
    if (value >= 0.0 && (float)value < 1.0f) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID, "%s is %g, must be at least 0, and below 1 in fp32",
                    name, value);
}

static idm_status read_optimizer(idm_table_optimizer theirs, idm_optimizer_settings *ours,
                                 idm_error *error) {
    IDM_TRY(check_zero_or_normal("eps", theirs.eps, error));
    IDM_TRY(check_zero_or_normal("weight_decay", theirs.weight_decay, error));
    if ((unsigned)theirs.type > IDM_ADAM)
        return idm_fail(error, IDM_ERR_INVALID, "optimizer is %d, which is no idm_optimizer",
                        (int)theirs.type);
    *ours = idm_usual_settings(theirs.type, theirs.eps > 0.0 ? theirs.eps : 1e-8,
                               theirs.weight_decay > 0.0 ? theirs.weight_decay : 0.0);
    ours->decoupled_decay = theirs.decoupled_decay;
    if (!theirs.has_betas) return IDM_OK;
    if (theirs.type != IDM_ADAM) return idm_fail(error, IDM_ERR_INVALID, "only Adam has betas");
    IDM_TRY(check_beta("beta1", theirs.beta1, error));
    IDM_TRY(check_beta("beta2", theirs.beta2, error));
    ours->beta1 = theirs.beta1;
    ours->beta2 = theirs.beta2;
    return IDM_OK;
}

static idm_status read_own_optimizer(const idm_table_optimizer *theirs, int64_t t,
                                     idm_description *d, idm_error *error) {
    idm_table_optimizer known;
    idm_optimizer_settings *ours = &d->settings[t];
    IDM_TRY(idm_read_sized("idm_table_optimizer", theirs, &known, sizeof known, error));
    IDM_TRY(read_optimizer(known, ours, error));
    d->one_optimizer = false;
    const int64_t numbers[] = {t,
                               ours->type,
                               idm_digest_real(0, ours->eps),
                               idm_float_bits(ours->weight_decay),
                               ours->decoupled_decay,
                               idm_digest_real(idm_digest_real(0, ours->beta1), ours->beta2)};
    for (int64_t i = 0; i < IDM_COUNT_OF(numbers); i++)
        d->tables_digest = idm_digest_integer(d->tables_digest, numbers[i]);
    return IDM_OK;
}

static idm_status read_init_range(const idm_table *table, idm_init_range *range, idm_error *error) {
    *range = (idm_init_range){0.0f, table->keyed ? KEYED_INIT_BOUND
                                                 : (float)sqrt(1.0 / (double)table->rows)};
    if (!table->has_init_range) return IDM_OK;
    const double low = table->init_low, high = table->init_high;
    const double most = table->dtype == IDM_FP16 ? 65504.0 : 0x1p127;
    if (!(-most <= low && low <= high && high <= most))
        return idm_fail(
            error, IDM_ERR_INVALID,
            "the starting weights are from %g to %g, which must be in order and within %g of 0",
            low, high, most);
    *range = (idm_init_range){(float)((low + high) / 2.0), (float)((high - low) / 2.0)};
    return IDM_OK;
}

static idm_status check_size(const idm_table *table, idm_error *error) {
    if (!table->keyed && (table->admit_after || table->evict_after || table->max_rows))
        return idm_fail(error, IDM_ERR_INVALID,
                        "only a keyed table has admit_after, evict_after and max_rows");
    if (!table->keyed) return check_count("rows", table->rows, IDM_MAX_ROWS, error);
    if (table->rows != 0)
        return idm_fail(error, IDM_ERR_INVALID,
                        "rows is %" PRId64 ", must be 0 for a keyed table; max_rows limits it",
                        table->rows);
    if (table->admit_after)
        IDM_TRY(check_count("admit_after", table->admit_after, INT32_MAX, error));
    if (table->evict_after)
        IDM_TRY(check_count("evict_after", table->evict_after, INT64_MAX, error));
    return table->max_rows ? check_count("max_rows", table->max_rows, IDM_MAX_ROWS, error) : IDM_OK;
}

static idm_status read_table(const idm_table *array, int64_t t, json_t *names, idm_description *d,
                             idm_error *error) {
    idm_table table;
    IDM_TRY(read_element("idm_table", array, t, &table, sizeof table, error));
    IDM_TRY(check_name(table.name, names, error));
    IDM_TRY(check_size(&table, error));
    IDM_TRY(check_count("dim", table.dim, IDM_MAX_DIM, error));
    IDM_TRY(check_zero_or_normal("max_norm", table.max_norm, error));
    if (table.dtype != IDM_FP32 && table.dtype != IDM_FP16 && table.dtype != IDM_BF16)
        return idm_fail(error, IDM_ERR_INVALID,
                        "dtype is %d, must be IDM_FP32, IDM_FP16 or IDM_BF16", (int)table.dtype);

    if (d->spec.row_per_id && t > 0 && table.dim != d->tables[0].dim)
        return idm_fail(error, IDM_ERR_INVALID,
                        "dim is %" PRId64
                        ", but with row_per_id it must be the first table's, %" PRId64,
                        table.dim, d->tables[0].dim);
    idm_init_range *range = &d->init_ranges[t];
    IDM_TRY(read_init_range(&table, range, error));
    d->settings[t] = d->optimizer;
    if (table.optimizer) IDM_TRY(read_own_optimizer(table.optimizer, t, d, error));
    d->optimizers[t] = d->settings[t].type;

    idm_table_text *text = &d->texts[t];
    snprintf(text->name, sizeof text->name, "%s", table.name);
    text->place = table.origin ? strdup(table.origin) : idm_format("tables[%" PRId64 "]", t);
    if (!text->place) return idm_out_of_memory(error, "the tables");
    const float max_norm = table.max_norm > 0.0 ? (float)table.max_norm : 0.0f;
    d->tables[t] = (idm_table_spec){.name = text->name,
                                    .place = text->place,
                                    .rows = table.rows,
                                    .dim = table.dim,
                                    .dtype = table.dtype,
                                    .max_norm = max_norm,
                                    .keyed = table.keyed,
                                    .admit_after = idm_max(table.admit_after, table.keyed),
                                    .evict_after = table.evict_after,
                                    .max_rows = table.max_rows};
    const int64_t numbers[] = {table.rows,
                               d->tables[t].admit_after,
                               table.evict_after,
                               table.max_rows,
                               table.dim,
                               table.dtype,
                               idm_float_bits(max_norm),
                               idm_float_bits(range->center),
                               idm_float_bits(range->bound)};
    d->tables_digest = idm_digest_text(d->tables_digest, text->name);
    for (int64_t i = 0; i < IDM_COUNT_OF(numbers); i++)
        d->tables_digest = idm_digest_integer(d->tables_digest, numbers[i]);
    return IDM_OK;
}

static idm_status read_feature(const idm_feature *array, int64_t f, idm_description *d,
                               idm_error *error) {
    idm_feature feature;
    IDM_TRY(read_element("idm_feature", array, f, &feature, sizeof feature, error));
    if (feature.table < 0 || feature.table >= d->spec.table_count)
        return idm_fail(error, IDM_ERR_INVALID, "table is %" PRId64 ", must be from 0 to %" PRId64,
                        feature.table, d->spec.table_count - 1);
    if ((unsigned)feature.pooling > IDM_MAX)
        return idm_fail(error, IDM_ERR_INVALID,
                        "pooling is %d, must be IDM_SUM, IDM_MEAN, IDM_SQRTN or IDM_MAX",
                        (int)feature.pooling);
    if (d->spec.row_per_id && (feature.pooling != IDM_SUM || feature.weighted))
        return idm_fail(error, IDM_ERR_INVALID,
                        "with row_per_id nothing is pooled, so leave pooling and weighted 0");

    d->features[f] = (idm_feature_spec){feature.table, feature.pooling, feature.weighted};
    d->rules[f] =
        (idm_feature_rule){d->tables[feature.table].rows, feature.pooling, feature.weighted};
    d->width = (d->spec.row_per_id ? 0 : d->width) + d->tables[feature.table].dim;
    d->weighted |= feature.weighted;
    const int64_t numbers[] = {feature.table, feature.pooling, feature.weighted};
    for (int64_t i = 0; i < IDM_COUNT_OF(numbers); i++)
        d->features_digest = idm_digest_integer(d->features_digest, numbers[i]);
    return IDM_OK;
}

static idm_status read_arrays(const idm_tables_config *config, json_t *names, bool *used,
                              idm_description *d, idm_error *error) {
    for (int64_t t = 0; t < config->table_count; t++)
        IDM_TRY(in_element("tables", t, read_table(config->tables, t, names, d, error), error));
    for (int64_t f = 0; f < config->feature_count; f++) {
        IDM_TRY(in_element("features", f, read_feature(config->features, f, d, error), error));
        used[idm_table_of_feature(d, f) - d->tables] = true;
    }
    for (int64_t t = 0; t < config->table_count; t++)
        if (!used[t])
            return idm_fail(error, IDM_ERR_INVALID, "%s: no feature uses table '%s'",
                            d->tables[t].place, d->tables[t].name);
    return IDM_OK;
}

static idm_status check_config(const idm_tables_config *config, idm_error *error) {
    IDM_TRY(check_count("table_count", config->table_count, MAX_ITEMS, error));
    IDM_TRY(check_count("feature_count", config->feature_count, MAX_ITEMS, error));
    IDM_TRY(check_count("max_batch", config->max_batch, IDM_MAX_BATCH, error));
    if (!config->tables || !config->features)
        return idm_fail(error, IDM_ERR_INVALID, "%s is NULL",
                        config->tables ? "features" : "tables");
    return IDM_OK;
}

idm_status idm_description_read(const idm_tables_config *config, idm_description *description,
                                idm_error *error) {
    idm_tables_config known;
    if (!config) return idm_fail(error, IDM_ERR_INVALID, "the config is NULL");
    IDM_TRY(idm_read_sized("idm_tables_config", config, &known, sizeof known, error));
    IDM_TRY(check_config(&known, error));

    idm_description *d = description;
    const idm_table_optimizer optimizer = {
        .type = known.optimizer, .eps = known.eps, .weight_decay = known.weight_decay};
    IDM_TRY(read_optimizer(optimizer, &d->optimizer, error));
    d->settings = idm_calloc(known.table_count, sizeof *d->settings);
    d->optimizers = idm_calloc(known.table_count, sizeof *d->optimizers);
    d->init_ranges = idm_calloc(known.table_count, sizeof *d->init_ranges);
    d->rules = idm_calloc(known.feature_count, sizeof *d->rules);
    d->tables = idm_calloc(known.table_count, sizeof *d->tables);
    d->texts = idm_calloc(known.table_count, sizeof *d->texts);
    d->features = idm_calloc(known.feature_count, sizeof *d->features);
    d->spec = (idm_embedding_spec){.tables = d->tables,
                                   .features = d->features,
                                   .table_count = known.table_count,
                                   .feature_count = known.feature_count,
                                   .own_batches = known.own_batches,
                                   .row_per_id = known.row_per_id,
                                   .optimizer = known.optimizer,
                                   .init_ranges = d->init_ranges,
                                   .seed = known.seed,
                                   .rounding_seed =
                                       known.rounding_seed ? *known.rounding_seed : known.seed};
    d->one_optimizer = true;
    d->start_at_zero = known.start_at_zero;
    d->feature_count = known.feature_count;
    d->seed = known.seed;
    d->max_batch = known.max_batch;
    json_t *names = json_object();
    bool *used = idm_calloc(known.table_count, sizeof *used);
    const idm_status status = d->tables && d->texts && d->features && d->settings &&
                                      d->optimizers && d->init_ranges && d->rules && names && used
                                  ? read_arrays(&known, names, used, d, error)
                                  : idm_out_of_memory(error, "the tables");
    if (!d->one_optimizer) d->spec.optimizers = d->optimizers;
    free(used);
    json_decref(names);
    return status;
}

void idm_description_release(idm_description *description) {
    for (int64_t t = 0; description->texts && t < description->spec.table_count; t++)
        free(description->texts[t].place);
    free(description->settings);
    free(description->optimizers);
    free(description->init_ranges);
    free(description->rules);
    free(description->tables);
    free(description->texts);
    free(description->features);
}
