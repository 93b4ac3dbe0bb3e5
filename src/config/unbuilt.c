/* The settings that are read and checked, but that the trainer cannot act on. */
#include "config/reader.h"

void idm_refuse_unbuilt(idm_config_reader *reader, const idm_node *root, const idm_config *c) {
    const char *what = NULL;
    for (int64_t t = 0; t < c->table_count; t++) {

        if (c->tables[t].keyed) what = "a table without rows";

        if (c->tables[t].dim != c->tables->dim) what = "a second dim";
    }
    for (int64_t f = 0; f < c->feature_count; f++) {

        if (c->features[f].attention) what = "pooling: attention";

        if (c->features[f].max_length && !c->features[f].attention) what = "max_length";
    }

    if (c->model.type == IDM_MODEL_DCNV2 && c->model.bottom.count > 0 &&
        c->model.bottom.items[c->model.bottom.count - 1] != c->tables->dim)
        what = "a model.bottom that does not end in the tables' dim";

    if (c->model.type > IDM_MODEL_DCNV2) what = "this model.type";

    if (c->model.experts) what = "model.experts";

    if (c->model.dropout > 0.0) what = "model.dropout";

    if (c->model.layer_norm) what = "model.layer_norm";

    if (c->lists_tasks) what = "tasks";

    if (c->data.weight) what = "data.weight";

    if (c->data.group) what = "data.group";

    if (c->data.validation_fraction > 0.0) what = "data.validation_fraction";

    if (c->data.format == IDM_FORMAT_PARQUET) what = "data.format parquet";

    if (what) idm_refuse(reader, root, "%s is not supported", what);
}
