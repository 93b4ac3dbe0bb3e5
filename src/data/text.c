#include "base/error.h"
#include "data/source.h"

idm_status idm_text_open(const idm_config *config, const idm_data_options *options, idm_comm *comm,
                         idm_threads *threads, idm_source **out, idm_error *error) {
    (void)config, (void)options, (void)comm, (void)threads;
    *out = NULL;
    return idm_fail(error, IDM_ERR_INVALID, "this version reads only synthetic data");
}
