#include "data/id_texts.h"

#include "config/names.h"
#include "data/portable.h"
#include "data/source.h"

typedef struct walk {
    const idm_config *config;
    int64_t table;
    idm_id_visitor *visit;
    void *context;
} walk;

/* The parser has made the sample, and every id in it is of the kind IDM_ID_TEXT. */
static idm_status visit_sample(void *context, idm_split split, const char *sample,
                               idm_error *error) {
    (void)split;
    const walk *w = context;
    const char *at = sample + idm_packed_bags_at(w->config), *end = sample + idm_load_u32(sample);
    for (int64_t f = 0; f < w->config->feature_count; f++) {
        const idm_feature_config *feature = &w->config->features[f];
        const bool wanted = feature->table == w->table;
        const idm_id_rule rule = wanted ? idm_id_rule_of(w->config, f) : (idm_id_rule){0};
        int64_t count = 0;
        for (at = idm_take_count(at, end, &count); at && count > 0; count--) {
            const idm_span id = {at + 1 + sizeof(uint32_t), idm_load_u32(at + 1)};
            at = id.text + id.length + (feature->weights ? sizeof(float) : 0);
            uint64_t key = 0;
            if (wanted && !idm_parse_id(id, &rule, &key))
                IDM_TRY(w->visit(w->context, (int64_t)key, id.text, id.length, error));
        }
        if (!at) break;
    }
    return IDM_OK;
}

idm_status idm_data_visit_ids(const idm_config *config, int64_t table, int thread_count,
                              idm_id_visitor *visit, void *context, idm_error *error) {
    const idm_data_format format = config->data.format;
    if (idm_is_binary(format) || format == IDM_FORMAT_SYNTHETIC)
        return idm_fail(error, IDM_ERR_INVALID, "data.format %s does not keep the text of ids",
                        idm_format_names[format]);
    idm_config undivided = *config;
    undivided.data.test_fraction = undivided.data.validation_fraction = 0.0;
    undivided.data.split_by.count = 0;
    walk w = {&undivided, table, visit, context};
    const idm_drain drain = {visit_sample, &w, IDM_IDS_AS_TEXT};
    const idm_data_options options = {.labels_unused = true};
    idm_comm *comm = NULL;
    idm_threads *threads = NULL;
    idm_source *source = NULL;
    idm_status status = idm_comm_create_single(&comm, error);
    if (status == IDM_OK) status = idm_threads_create(thread_count, false, &threads, error);
    if (status == IDM_OK)
        status = idm_text_open(&undivided, &options, &drain, comm, threads, &source, error);
    if (source) source->ops->destroy(source);
    idm_threads_destroy(threads);
    idm_comm_destroy(comm);
    return status;
}
