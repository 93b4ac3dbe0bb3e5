/* What a checkpoint, and the run.json beside it, say of the run that wrote them. */
#ifndef IDM_TRAIN_SAVED_RUN_H
#define IDM_TRAIN_SAVED_RUN_H

#include <jansson.h>

#include "config/config.h"
#include "idembed/checkpoint.h"

/* The keys of a trainer's metadata, beyond those that every checkpoint has. */
#define IDM_CONFIG_KEY "config"
#define IDM_DATA_DIGEST_KEY "data_digest"
#define IDM_SPLITS_KEY "splits"
#define IDM_PARENT_KEY "parent"
#define IDM_PARENT_STEP_KEY "parent_step"

/* This stands for the parent of a run that began in format 1, which did not record one. */
#define IDM_UNKNOWN_PARENT "unknown"

/* The keys of run.json that tell which samples a model may have seen. */
#define IDM_TRAINING_FILES_KEY "training_files"
#define IDM_PARENT_OVERLAP_KEY "parent_overlap"

/* Start it zeroed. */
typedef struct idm_saved_run {
    idm_checkpoint_file *checkpoint;
    json_t *settings; /* the metadata's config; NULL if no trainer wrote the file */
    json_t *splits;   /* each split's samples and digest; NULL in format 1 */
    /* Both are NULL unless the checkpoint lies beside a run.json of the same data. */
    json_t *summary;
    idm_config *config; /* the whole config, with the paths that the checkpoint leaves out */
} idm_saved_run;

/* Opens any safetensors file, as leniently as a load does. Close it even if this fails. */
IDM_NODISCARD idm_status idm_saved_run_open(idm_saved_run *run, const char *checkpoint,
                                            idm_error *error);
void idm_saved_run_close(idm_saved_run *run);

/* The config in a checkpoint's metadata, with the spelling that format 1 implies; NULL if it has
 * none. The caller releases it. */
json_t *idm_saved_settings(const idm_checkpoint_file *checkpoint);

/* How the JSON of a config spells the cells of one feature, or with NULL the lines of its files. */
idm_spelling idm_spelling_in(const json_t *settings, const json_t *feature);

/* Removes the spellings and the features' separators from the JSON of a config. */
void idm_forget_reading(json_t *settings);

/* Whether the run had these very samples in that split. False if the file does not say. */
bool idm_saved_split_is(const idm_saved_run *run, idm_split split, uint64_t digest);

/* The path of the run.json that belongs beside a checkpoint. Free it; NULL without memory. */
char *idm_summary_beside(const char *checkpoint);

#endif
