/* Checks a caller's description of a checkpoint, and turns it into a list of tensors. */
#ifndef IDM_TABLES_FILE_CONTENTS_H
#define IDM_TABLES_FILE_CONTENTS_H

#include <jansson.h>

#include "idembed/checkpoint.h"
#include "tables/file_tables.h"

#define IDM_MAX_SAVED_STEP INT64_C(999999999999999999)

/* Start it zeroed, and release it even if listing fails. */
typedef struct idm_listed_contents {
    idm_checkpoint_contents given;
    idm_checkpoint_tensor *tensors; /* the caller's, in this version's layout */
    idm_checkpoint_tables *sets;    /* likewise; `given.tables` is a set with no names */
    int64_t set_count;
    int64_t *updates;        /* by set: what its tensor `updates_name` holds */
    idm_saved_tables tables; /* those of all sets, but the ones left out */
    idm_tensor_list list;    /* in the file's order: all weights, and then each state */
} idm_listed_contents;

/* All three functions are local. */
IDM_NODISCARD idm_status idm_contents_list(const idm_checkpoint_contents *contents,
                                           idm_listed_contents *listed, idm_error *error);
void idm_contents_release(idm_listed_contents *listed);

/* Joins the library's metadata and the caller's. Release `*metadata` even if this fails. */
IDM_NODISCARD idm_status idm_contents_metadata(const idm_listed_contents *listed, json_t **metadata,
                                               idm_error *error);

#endif
