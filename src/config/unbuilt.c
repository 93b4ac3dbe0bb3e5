/* The settings that are read and checked, but that the trainer cannot act on. */
#include "config/reader.h"

void idm_refuse_unbuilt(idm_config_reader *reader, const idm_node *root, const idm_config *c) {
    const char *what = NULL;

    if (c->data.format == IDM_FORMAT_PARQUET) what = "data.format parquet";

    if (what) idm_refuse(reader, root, "%s is not supported", what);
}
