/* Keeps a command's output away from the files that the command reads. */
#ifndef IDM_DATA_INPUTS_H
#define IDM_DATA_INPUTS_H

#include "base/output.h"
#include "config/config.h"

/* Any member may be NULL, and any file may be missing. */
typedef struct idm_inputs {
    const char *config_path, *plan, *checkpoint;
    const idm_config *config;    /* stands for its data, train.init_from and train.continue_from */
    const idm_data_config *data; /* for a command that has no config */
    const char *const *files;    /* more files, globs or folders, in the format of the above */
    size_t file_count;
} idm_inputs;

/* Returns IDM_ERR_INVALID if `path`, the value of `option`, is an input under any name, or if a
 * glob or folder of the data would take it for data the next time. */
IDM_NODISCARD idm_status idm_spare_inputs(const char *option, const char *path,
                                          const idm_inputs *inputs, idm_error *error);

/* Calls idm_spare_inputs and then idm_output_open. */
IDM_NODISCARD idm_status idm_output_open_sparing(idm_output *output, const char *option,
                                                 const char *path, const idm_inputs *inputs,
                                                 idm_error *error);

#endif
