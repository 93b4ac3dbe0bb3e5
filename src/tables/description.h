/* A caller's idm_tables_config, checked and copied. */
#ifndef IDM_TABLES_DESCRIPTION_H
#define IDM_TABLES_DESCRIPTION_H

#include "embedding/embedding.h"
#include "idembed/tables.h"

typedef struct idm_description {
    idm_embedding_spec spec;
    double eps;
    uint64_t seed;
    int64_t max_batch;
    int64_t width; /* of a sample's pooled vectors */
    bool weighted; /* some feature is */
    int64_t tables_digest, features_digest;

    /* What `spec` points to. */
    idm_table_spec *tables;
    idm_feature_spec *features;
    struct idm_table_text *texts;
} idm_description;

/* Local. Start `description` zeroed, and release it even if this fails. */
IDM_NODISCARD idm_status idm_description_read(const idm_tables_config *config,
                                              idm_description *description, idm_error *error);
void idm_description_release(idm_description *description);

#endif
