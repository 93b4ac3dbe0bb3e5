/* Adding one sample's cell to what is known of its column. */
#ifndef IDM_CLI_INIT_PROFILE_H
#define IDM_CLI_INIT_PROFILE_H

#include "cli/init/census.h"
#include "data/lists.h"
#include "data/sides.h"

/* Where a cell stands, and how it is read. */
typedef struct idm_sighting {
    idm_notation notation;
    const char *path;
    int64_t line, position; /* in that file */
    bool training;          /* else only faults are noted */
    bool label;
    int64_t slot; /* among the drawn samples of its label; -1 if it is not drawn */
} idm_sighting;

/* Memory that one thread reuses from cell to cell. Start it zeroed. */
typedef struct idm_profile_scratch {
    idm_values values, weights;
    idm_buffer canonical;
    idm_key_scratch key;
} idm_profile_scratch;

void idm_profile_scratch_release(idm_profile_scratch *scratch);

/* Cells are trimmed. It fails for what is not UTF-8, and only notes the other faults. */
IDM_NODISCARD idm_status idm_profile_cell(idm_profile *column, idm_span cell,
                                          const idm_sighting *at, idm_profile_scratch *scratch,
                                          idm_error *error);

/* Notes whether `weights` can weigh `ids`. The sighting has the notation of the weights. */
IDM_NODISCARD idm_status idm_profile_weights(idm_profile *column, idm_span ids, idm_span weights,
                                             const idm_sighting *at, idm_profile_scratch *scratch,
                                             idm_error *error);

#endif
