/* The features of a draft, and their tables' names and distinct values. */
#include <math.h>

#include "base/spelling.h"
#include "tools/draft/stages.h"

enum { LONGEST_TABLE_NAME = 48, SHARED_VALUES = 20 };

/* A name that is safe as a key, in a tensor's name and in --set. NULL without memory. */
static const char *name_table(idm_column_stats *s, const idm_profile *column, json_t *taken) {
    char plain[LONGEST_TABLE_NAME + 1] = "";
    int length = 0;
    for (const char *c = column->name; *c && length < LONGEST_TABLE_NAME; c++) {
        if (idm_is_digit(*c) || (idm_lower(*c) >= 'a' && idm_lower(*c) <= 'z'))
            plain[length++] = *c;
        else if (length > 0 && plain[length - 1] != '_')
            plain[length++] = '_';
    }
    if (length > 0 && plain[length - 1] == '_') plain[length - 1] = '\0';
    const char *prefix = !*plain ? "column" : idm_is_digit(*plain) ? "column_" : "";
    const char *name = idm_arena_format(&s->arena, "%s%s", prefix, plain);
    for (long long n = column->position + 1; name && json_object_get(taken, name); n++)
        name = idm_arena_format(&s->arena, "%s%s_%lld", prefix, plain, n);
    return name && !json_object_set_new(taken, name, json_true()) ? name : NULL;
}

static idm_status add_table(idm_draft *d, idm_draft_feature *feature, json_t *taken,
                            idm_error *error) {
    const char *name = name_table(d->stats, feature->column, taken);
    if (!name) return idm_out_of_memory(error, "the tables");
    feature->table = d->table_count++;
    d->tables[feature->table] = (idm_draft_table){.name = name};
    return IDM_OK;
}

/* The single-valued feature whose things a bag lists, such as the item for a history of items.
 * NULL unless one has mostly the same values, and clearly more of them than any other. */
static const idm_draft_feature *find_listed(const idm_draft *d, const idm_profile *bag) {
    if (idm_tally_distinct(&bag->tally) < SHARED_VALUES) return NULL;
    const idm_draft_feature *found = NULL;
    double best = 0.0, second = 0.0;
    for (const idm_draft_feature *f = d->features; f < d->features + d->feature_count; f++) {
        if (f->column->bags > 0) continue;
        const double overlap = idm_tally_overlap(&f->column->tally, &bag->tally);
        second = fmax(second, fmin(best, overlap));
        if (overlap > best) found = f;
        best = fmax(best, overlap);
    }
    return best >= 0.6 && best - second >= 0.1 ? found : NULL;
}

static void list_features(idm_draft *d) {
    const idm_column_stats *s = d->stats;
    for (const idm_profile *c = s->columns; c < s->columns + s->column_count; c++) {
        if (d->uses[c->position].role != IDM_ROLE_IDS) continue;
        idm_draft_feature *feature = &d->features[d->feature_count++];
        *feature = (idm_draft_feature){
            .column = c, .pooling = c->bags > 0 ? IDM_MEAN : IDM_SUM, .exact = c->exact};
        if (c->bags == 0 || !c->weights || c->unpaired.count > 0 ||
            d->uses[c->weights->position].role != IDM_ROLE_WEIGHTS)
            continue;
        feature->weights = c->weights;
        /* A mean divides by the weights' sum, which signs can bring near zero. */
        if (c->signed_weights) feature->pooling = IDM_SQRTN;
    }
}

static idm_status refuse_no_input(const idm_draft *d, idm_error *error) {
    const idm_column_stats *s = d->stats;
    idm_describe(error, "%s: no column besides the label is of use to a model",
                 d->data->splits[IDM_TRAIN].files->path);
    for (int64_t i = 0; i < s->column_count; i++)
        if (d->uses[i].reason)
            idm_describe(error, "%s; '%.60s': %s%s%s", error->message, s->columns[i].name,
                         d->uses[i].reason, d->uses[i].detail ? ": " : "",
                         d->uses[i].detail ? d->uses[i].detail : "");
    return IDM_ERR_DATA;
}

/* A model needs a feature, and two vectors to interact. */
static idm_status complete_features(idm_draft *d, idm_error *error) {
    if (d->feature_count == 0 && d->numeric_count == 0) return refuse_no_input(d, error);
    if (d->feature_count == 0) {
        const idm_profile *column = d->stats->columns;
        while (d->uses[column->position].role != IDM_ROLE_NUMERIC) column++;
        d->features[d->feature_count++] = (idm_draft_feature){
            .column = column,
            .pooling = IDM_SUM,
            .exact = column->uncut.count > 0 || column->rounded.count > 0,
            .remark = "a model needs a feature; with one row, this one adds a learned constant"};
    } else if (d->feature_count == 1 && d->numeric_count == 0) {
        d->features[d->feature_count++] = d->features[0];
        d->features[1].remark = "a model needs two inputs, so the only one is used twice";
    }
    return IDM_OK;
}

static idm_status assign_tables(idm_draft *d, json_t *taken, idm_error *error) {
    idm_draft_feature *const end = d->features + d->feature_count;
    for (idm_draft_feature *f = d->features; f < end; f++)
        if (f->column->bags == 0) IDM_TRY(add_table(d, f, taken, error));
    for (idm_draft_feature *f = d->features; f < end; f++) {
        const idm_draft_feature *listed = f->column->bags > 0 ? find_listed(d, f->column) : NULL;
        if (listed) {
            f->table = listed->table;
            f->remark = "holds the same ids, so shares the table";
        } else if (f->column->bags > 0) {
            IDM_TRY(add_table(d, f, taken, error));
        }
        if (d->uses[f->column->position].role != IDM_ROLE_IDS) continue;
        idm_draft_table *table = &d->tables[f->table];
        table->distinct =
            idm_max(table->distinct, idm_max(idm_tally_distinct(&f->column->tally), 1));
        table->estimated |= f->column->tally.level > 0;
    }
    return IDM_OK;
}

idm_status idm_draft_tables(idm_draft *d, idm_error *error) {
    idm_column_stats *s = d->stats;
    d->features = idm_arena_alloc(&s->arena, s->column_count, sizeof *d->features);
    d->tables = idm_arena_alloc(&s->arena, s->column_count, sizeof *d->tables);
    if (!d->features || !d->tables) return idm_out_of_memory(error, "the tables");
    list_features(d);
    IDM_TRY(complete_features(d, error));
    json_t *taken = json_object();
    const idm_status status = assign_tables(d, taken, error);
    json_decref(taken);
    return status;
}
