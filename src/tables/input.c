/* Copying a caller's bags into sample-major order on the backend, which checks them on the way. */
#include <inttypes.h>

#include "tables/lookup.h"

enum { BAD_LENGTH, BAD_ENTRY };

/* One of the caller's arrays. */
typedef struct array {
    const void *data;
    int64_t bytes;
} array;

static int64_t bag_count(const idm_lookup *lookup) {
    return lookup->samples.count * lookup->tables->description.feature_count;
}

static array bounds_of(const idm_lookup *lookup, const idm_tables_input *input) {
    const int64_t bags = bag_count(lookup);
    return input->offsets   ? (array){input->offsets, (bags + 1) * IDM_SIZE_OF(int64_t)}
           : input->lengths ? (array){input->lengths, bags * IDM_SIZE_OF(int32_t)}
                            : (array){input->lengths64, bags * IDM_SIZE_OF(int64_t)};
}

static array ids_of(const idm_tables_input *input) {
    return input->ids ? (array){input->ids, idm_size_mul(input->id_count, sizeof(int64_t))}
                      : (array){input->ids32, idm_size_mul(input->id_count, sizeof(int32_t))};
}

static array weights_of(const idm_tables_input *input) {
    return (array){input->weights,
                   input->weights ? idm_size_mul(input->id_count, sizeof(float)) : 0};
}

/* The same input, with its arrays in other memory. */
static idm_tables_input relocated(idm_tables_input input, const void *bounds, const void *ids,
                                  const void *weights) {
    if (input.offsets) input.offsets = bounds;
    if (input.lengths) input.lengths = bounds;
    if (input.lengths64) input.lengths64 = bounds;
    if (input.ids) input.ids = ids;
    if (input.ids32) input.ids32 = ids;
    if (input.weights) input.weights = weights;
    return input;
}

static bool host_can_read(const idm_lookup *lookup, const idm_tables_input *input) {
    return input->place == IDM_ON_HOST || idm_backend_of(lookup)->is_host;
}

static idm_status check_arrays(const idm_lookup *lookup, const idm_tables_input *input,
                               idm_error *error) {
    const int bounds = !!input->offsets + !!input->lengths + !!input->lengths64;
    if (bounds == 0)
        return idm_fail(error, IDM_ERR_INVALID, "offsets is NULL, and so are the lengths");
    if (bounds > 1)
        return idm_fail(error, IDM_ERR_INVALID, "set only one of offsets, lengths and lengths64");
    if (input->ids && input->ids32)
        return idm_fail(error, IDM_ERR_INVALID, "set only one of ids and ids32");
    /* id_count says how much to allocate and to upload, so it is confirmed first if it can be. */
    if (host_can_read(lookup, input) && (!input->offsets || input->id_count < 0 ||
                                         input->offsets[bag_count(lookup)] != input->id_count))
        IDM_TRY(idm_check_bounds(lookup, input, error));
    if (input->id_count < 0)
        return idm_fail(error, IDM_ERR_INVALID, "id_count is %" PRId64 ", must not be negative",
                        input->id_count);
    if (input->id_count == 0) return IDM_OK;
    if (!input->ids && !input->ids32) return idm_fail(error, IDM_ERR_INVALID, "ids is NULL");
    if (lookup->tables->description.weighted && !input->weights)
        return idm_fail(error, IDM_ERR_INVALID, "weights is NULL, but a feature is weighted");
    return IDM_OK;
}

static idm_status reserve(idm_lookup *lookup, const idm_tables_input *input, idm_error *error) {
    idm_memory *memory = &lookup->memory;
    idm_backend *backend = memory->backend;
    const int64_t bags = bag_count(lookup), ids = input->id_count;
    const bool weighted = lookup->tables->description.weighted;
    idm_reserve(memory, &lookup->own.offsets, bags + 1, sizeof(int64_t));
    idm_reserve(memory, &lookup->own.ids, ids, sizeof(int64_t));
    if (weighted) {
        idm_reserve(memory, &lookup->own.weights, ids, sizeof(float));
        idm_reserve(memory, &lookup->factors, bags, sizeof(float));
    }
    if (!input->offsets || input->share)
        idm_reserve(memory, &lookup->own.lengths, bags, sizeof(uint32_t));
    if (!input->offsets) {
        idm_reserve(memory, &lookup->lengths_by_feature, bags, sizeof(uint32_t));
        idm_reserve(memory, &lookup->starts, bags + 1, sizeof(int64_t));
        idm_reserve(memory, &lookup->scratch, backend->ops->input.offsets_scratch(backend, bags),
                    1);
    }
    if (!backend->is_host && input->place == IDM_ON_HOST) {
        idm_reserve(memory, &lookup->uploaded_bounds, bounds_of(lookup, input).bytes, 1);
        idm_reserve(memory, &lookup->uploaded_ids, ids_of(input).bytes, 1);
        idm_reserve(memory, &lookup->uploaded_weights, weights_of(input).bytes, 1);
    }
    return idm_memory_status(memory, "a batch's ids", error);
}

static void *upload(idm_backend *backend, const idm_device_buffer *buffer, array from) {
    backend->ops->upload(backend, buffer->data, from.data, from.bytes);
    return buffer->data;
}

static void scan(const idm_lookup *lookup, const idm_device_buffer *lengths,
                 const idm_device_buffer *offsets) {
    idm_backend *backend = idm_backend_of(lookup);
    const idm_offsets_args args = {lengths->data, bag_count(lookup), offsets->data};
    backend->ops->embedding.offsets(backend, &args, lookup->scratch.data);
}

/* The input is in backend memory. Returns whether the op that reads lengths has run. */
static bool queue_import(idm_lookup *lookup, const idm_tables_input *input) {
    const idm_description *d = &lookup->tables->description;
    idm_backend *backend = idm_backend_of(lookup);
    uint32_t *faults = lookup->tables->words.data;
    const int64_t longest = d->max_length > 0 ? d->max_length : IDM_LONGEST_BAG;
    const idm_lengths_args lengths = {.samples = lookup->samples.count,
                                      .features = d->feature_count,
                                      .longest = longest,
                                      .lengths32 = input->lengths,
                                      .lengths64 = input->lengths64,
                                      .offsets = input->offsets,
                                      .by_sample = lookup->own.lengths.data,
                                      .by_feature =
                                          input->offsets ? NULL : lookup->lengths_by_feature.data,
                                      .fault = faults + BAD_LENGTH};
    const bool needs_lengths = !input->offsets || input->share;
    if (needs_lengths) backend->ops->input.lengths(backend, &lengths);
    if (input->offsets) {
        backend->ops->copy(backend, lookup->own.offsets.data, input->offsets,
                           bounds_of(lookup, input).bytes);
    } else {
        scan(lookup, &lookup->own.lengths, &lookup->own.offsets);
        scan(lookup, &lookup->lengths_by_feature, &lookup->starts);
    }
    const idm_import_args import = {.order = lookup->order,
                                    .longest = longest,
                                    .rules = lookup->tables->rules,
                                    .ids64 = input->ids,
                                    .ids32 = input->ids32,
                                    .weights = input->weights,
                                    .out_ids = lookup->own.ids.data,
                                    .out_weights = lookup->own.weights.data,
                                    .factors = lookup->factors.data,
                                    .fault = faults + BAD_ENTRY};
    backend->ops->input.import_bags(backend, &import);
    return needs_lengths;
}

static void *download(idm_memory *memory, array from) {
    void *copy = idm_allocate_host(memory, from.bytes, 1);
    if (copy) memory->backend->ops->download(memory->backend, copy, from.data, from.bytes);
    return copy;
}

/* The ids are fetched only once the bounds have confirmed how many there are. */
static idm_status describe_from_device(const idm_lookup *lookup, const idm_tables_input *input,
                                       idm_memory *memory, idm_error *error) {
    const void *bounds = download(memory, bounds_of(lookup, input));
    IDM_TRY(idm_lookup_wait(lookup, error));
    IDM_TRY(idm_memory_status(memory, "a copy of the input", error));
    idm_tables_input copy = relocated(
        *input, bounds, input->ids ? (const void *)input->ids : input->ids32, input->weights);
    IDM_TRY(idm_check_bounds(lookup, &copy, error));
    const void *ids = download(memory, ids_of(input));
    copy = relocated(*input, bounds, ids, download(memory, weights_of(input)));
    IDM_TRY(idm_lookup_wait(lookup, error));
    IDM_TRY(idm_memory_status(memory, "a copy of the input", error));
    return idm_check_ids(lookup, &copy, error);
}

static idm_status describe_fault(const idm_lookup *lookup, const idm_tables_input *input,
                                 idm_error *error) {
    if (host_can_read(lookup, input)) {
        IDM_TRY(idm_check_bounds(lookup, input, error));
        IDM_TRY(idm_check_ids(lookup, input, error));
    } else {
        idm_memory memory = {.backend = idm_backend_of(lookup)};
        const idm_status status = describe_from_device(lookup, input, &memory, error);
        idm_memory_release(&memory);
        IDM_TRY(status);
    }
    return idm_fail(error, IDM_ERR_INVALID, "the input changed while it was being read");
}

idm_status idm_import_bags(idm_lookup *lookup, const idm_tables_input *theirs, idm_error *error) {
    static const int64_t no_bags[] = {0};
    idm_backend *backend = idm_backend_of(lookup);
    const idm_description *d = &lookup->tables->description;
    idm_tables_input input = *theirs;
    if (lookup->samples.count == 0 && input.id_count != 0)
        return idm_fail(error, IDM_ERR_INVALID,
                        "id_count is %" PRId64 ", but this rank has no samples", input.id_count);
    if (lookup->samples.count == 0)
        input = (idm_tables_input){.offsets = no_bags, .share = input.share};
    if (!d->weighted || input.id_count == 0) input.weights = NULL;
    IDM_TRY(check_arrays(lookup, &input, error));
    IDM_TRY(reserve(lookup, &input, error));

    lookup->own.id_count = input.id_count;
    lookup->has_factors = input.weights != NULL;
    lookup->order =
        (idm_bag_order){.samples = lookup->samples.count,
                        .features = d->feature_count,
                        .id_count = input.id_count,
                        .starts = input.offsets ? lookup->own.offsets.data : lookup->starts.data,
                        .feature_major = !input.offsets,
                        .offsets = lookup->own.offsets.data};
    idm_tables_input on_backend = input;
    if (!backend->is_host && input.place == IDM_ON_HOST)
        on_backend =
            relocated(input, upload(backend, &lookup->uploaded_bounds, bounds_of(lookup, &input)),
                      upload(backend, &lookup->uploaded_ids, ids_of(&input)),
                      upload(backend, &lookup->uploaded_weights, weights_of(&input)));
    const bool read_lengths = queue_import(lookup, &on_backend);
    idm_mirror_download(backend, &lookup->tables->words, 2 * IDM_SIZE_OF(uint32_t));
    IDM_TRY(idm_lookup_wait(lookup, error));
    const uint32_t *faults = lookup->tables->words.host;
    if (!faults[BAD_ENTRY] && !(read_lengths && faults[BAD_LENGTH])) return IDM_OK;
    return describe_fault(lookup, &input, error);
}
