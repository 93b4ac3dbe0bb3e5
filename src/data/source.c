/* What the sources that read files have in common. */
#include "data/source.h"

#include <string.h>

#include "base/error.h"

idm_config idm_config_to_read(const idm_config *config, const idm_data_options *options) {
    idm_config view = *config;
    bool divided = false;
    for (idm_split split = IDM_VALIDATION; split < IDM_SPLIT_COUNT; split++)
        divided |= idm_fraction_of(&config->data, split) > 0.0 && !options->skipped[split];
    for (int split = 0; split < IDM_SPLIT_COUNT; split++)
        if (options->skipped[split] && !(split == IDM_TRAIN && divided))
            view.data.splits[split].file_count = 0;
    view.labels_unused = options->labels_unused;
    return view;
}

void idm_source_warn(idm_source *source, const char *message) {
    const char *earlier = source->warning.message;
    if (!strstr(earlier, message))
        idm_describe(&source->warning, "%s%s%s", earlier, *earlier ? "; " : "", message);
}

void idm_source_warn_of_overlap(idm_source *source, const char *message) {
    source->overlaps = true;
    idm_source_warn(source, message);
}

idm_status idm_source_share(idm_source *source, idm_comm *comm, idm_error *error) {
    idm_source first = *source;
    IDM_TRY(idm_comm_broadcast(comm, &first, sizeof first, 0, error));
    first.ops = source->ops;
    first.statistics = source->statistics;
    first.work = source->work;
    first.digest = 0;
    for (int split = 0; split < IDM_SPLIT_COUNT; split++)
        first.digest = idm_draw(first.digest, first.split_digests[split]);
    *source = first;
    return IDM_OK;
}

idm_status idm_check_no_split_is_empty(const idm_source *source, const idm_data_config *data,
                                       const bool *skipped, int64_t listed, idm_error *error) {
    for (idm_split split = IDM_TRAIN; split < IDM_SPLIT_COUNT; split++) {
        if (source->samples[split] > 0 || skipped[split]) continue;
        const idm_split drawn = split != IDM_TRAIN          ? split
                                : data->test_fraction > 0.0 ? IDM_TEST
                                                            : IDM_VALIDATION;
        if (idm_fraction_of(data, drawn) > 0.0 && listed > 0)
            return idm_fail(error, IDM_ERR_DATA,
                            "data.%s_fraction leaves the %s split none of the %lld samples of %s",
                            idm_split_name(drawn), idm_split_name(split), (long long)listed,
                            data->splits[IDM_TRAIN].files->path);
        const idm_file_config *files = data->splits[split].files;
        if (data->splits[split].file_count > 0)
            return idm_fail(error, IDM_ERR_DATA, "%s: data.%s: there is no sample in %s",
                            files->place, idm_split_name(split), files->path);
    }
    return IDM_OK;
}
