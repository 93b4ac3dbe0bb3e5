#include "embedding/storage.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/files.h"

enum { ARRAY_ALIGNMENT = 256 };

uint64_t idm_table_key(uint64_t seed, idm_purpose purpose, const idm_table_spec *table) {
    char tensor[sizeof IDM_WEIGHTS_NAME + IDM_MAX_TABLE_NAME];
    snprintf(tensor, sizeof tensor, IDM_WEIGHTS_NAME, table->name);
    return idm_stream_key(seed, purpose, tensor);
}

/* All of a table's shards but their arrays. */
static void describe_table(idm_storage *self, int64_t t) {
    const idm_table_spec *table = &self->spec->tables[t];
    const idm_placement *placement = &self->plan[t];
    const idm_comm *comm = self->device->comm;
    const idm_shard whole = {
        .rows = table->rows,
        .dim = table->dim,
        .dtype = table->dtype,
        .max_norm = table->max_norm,
        .row_step = 1,
        .has_zero_row = table->keyed,
        .rounding_key = idm_table_key(self->spec->rounding_seed, IDM_PURPOSE_ROUNDING, table),
        .digest_key = idm_table_key(0, IDM_PURPOSE_DIGEST, table)};
    if (placement->sharding == IDM_SHARD_REPLICATED) self->copies[t] = whole;
    for (int64_t slice = 0; slice < idm_stored_slices(self, t); slice++) {
        const idm_extent rows = idm_rows_on(placement, table->rows, slice, comm->size, comm->rank);
        const idm_extent columns = idm_slice_columns(placement, table->dim, slice);
        idm_shard *shard = &self->shards[self->first_slice[t] + slice];
        *shard = whole;
        shard->rows = rows.count;
        shard->first_row = rows.first;
        shard->row_step = idm_is_row_sharded(placement) ? comm->size : 1;
        shard->dim = columns.count;
        shard->first_column = columns.first;
        shard->table_dim = columns.count < table->dim ? table->dim : 0;
    }
}

/* Without `start` it only measures. */
typedef struct slab {
    char *start;
    int64_t used;
} slab;

static void *take_rows(slab *from, const idm_shard *shard, int64_t row_bytes) {
    void *array = from->start ? from->start + from->used : NULL;
    from->used = idm_size_add(from->used, idm_round_up(shard->rows * row_bytes, ARRAY_ALIGNMENT));
    return array;
}

static void *take_weights(slab *from, const idm_shard *shard) {
    return take_rows(from, shard, shard->dim * idm_dtype_bytes(shard->dtype));
}

static void lay_out_shard(idm_storage *self, int64_t table, int64_t slice, slab *from) {
    idm_shard *shard = &self->shards[slice];
    shard->weights = take_weights(from, shard);
    for (int i = 0; i < IDM_MAX_STATES; i++) {
        const int64_t width = idm_state_width(idm_optimizer_of(self->spec, table), i, shard->dim);
        if (width) shard->state[i] = take_rows(from, shard, width * IDM_SIZE_OF(float));
    }
    if (shard->table_dim && shard->max_norm > 0.0f)
        shard->squares = take_rows(from, shard, sizeof(float));
}

static int64_t lay_out(idm_storage *self, slab from) {
    for (int64_t t = 0; t < self->spec->table_count; t++) {
        if (idm_storage_is_cached(self, t)) continue;
        for (int64_t slice = self->first_slice[t]; slice < self->first_slice[t + 1]; slice++)
            lay_out_shard(self, t, slice, &from);
        self->copies[t].weights = self->device->comm->size == 1
                                      ? idm_stored_shard(self, t, 0)->weights
                                      : take_weights(&from, &self->copies[t]);
    }
    return from.used;
}

void idm_storage_init(idm_storage *self, const idm_embedding_spec *spec, const idm_placement *plan,
                      const idm_context *device, idm_memory *memory) {
    const int64_t tables = spec->table_count;
    *self = (idm_storage){.spec = spec, .plan = plan, .device = device};
    idm_staging_init(&self->staging, device);
    self->first_slice = idm_allocate_host(memory, tables + 1, sizeof(int64_t));
    if (!self->first_slice) return;
    for (int64_t t = 0; t < tables; t++)
        self->first_slice[t + 1] =
            self->first_slice[t] + idm_slice_count(&plan[t], spec->tables[t].dim);
    self->shards = idm_allocate_host(memory, self->first_slice[tables], sizeof(idm_shard));
    self->copies = idm_allocate_host(memory, tables, sizeof(idm_shard));
    self->growing = idm_allocate_host(memory, tables * (1 + IDM_MAX_STATES), sizeof(idm_growing));
    self->cached = idm_allocate_host(memory, tables, sizeof(idm_cached_shard *));
    if (!self->cached) return;

    for (int64_t t = 0; t < tables; t++) describe_table(self, t);
    /* One allocation, so that small tables share huge pages. */
    const int64_t bytes = lay_out(self, (slab){NULL, 0});
    lay_out(self, (slab){idm_allocate(memory, bytes, 1), 0});
}

/* The bytes of a row in the shard's weights, or in that `state` of theirs. */
static int64_t row_bytes_of(const idm_storage *self, int64_t table, const idm_shard *shard,
                            int state) {
    if (state == IDM_THE_WEIGHTS) return shard->dim * idm_dtype_bytes(shard->dtype);
    return idm_state_width(idm_optimizer_of(self->spec, table), state, shard->dim) *
           IDM_SIZE_OF(float);
}

idm_status idm_storage_add_caches(idm_storage *self, idm_error *error) {
    for (int64_t t = 0; t < self->spec->table_count; t++) {
        const idm_placement *placement = &self->plan[t];
        if (!idm_storage_is_cached(self, t)) continue;
        if (!idm_is_row_sharded(placement) && placement->owner != self->device->comm->rank)
            continue;
        if (!self->cache)
            IDM_TRY(idm_cache_create(&self->staging, self->spec->table_dir, &self->cache, error));
        idm_shard *shard = &self->shards[self->first_slice[t]];
        int64_t row_bytes[IDM_MAX_ROW_ARRAYS];
        for (int a = 0; a < IDM_MAX_ROW_ARRAYS; a++)
            row_bytes[a] = row_bytes_of(self, t, shard, a + IDM_THE_WEIGHTS);
        IDM_TRY(idm_cache_add(self->cache, shard, row_bytes, placement->cache_bytes,
                              &self->cached[t], error));
    }
    return IDM_OK;
}

void idm_storage_release(idm_storage *self) {
    idm_cache_destroy(self->cache);
    idm_staging_release(&self->staging);
    for (int64_t i = 0; self->growing && i < self->spec->table_count * (1 + IDM_MAX_STATES); i++)
        self->device->backend->ops->release_growing(self->device->backend, &self->growing[i]);
}

idm_status idm_storage_grow(idm_storage *self, int64_t table, int64_t rows, idm_error *error) {
    if (self->cached[table]) return idm_cached_grow(self->cached[table], rows, error);
    idm_backend *backend = self->device->backend;
    idm_shard *shard = &self->shards[self->first_slice[table]];
    idm_growing *arrays = self->growing + table * (1 + IDM_MAX_STATES);
    bool grown =
        backend->ops->extend(backend, arrays, rows * shard->dim * idm_dtype_bytes(shard->dtype));
    shard->weights = arrays->data;
    for (int i = 0; i < IDM_MAX_STATES && grown; i++) {
        const int64_t width = idm_state_width(idm_optimizer_of(self->spec, table), i, shard->dim);
        grown = backend->ops->extend(backend, &arrays[i + 1], rows * width * IDM_SIZE_OF(float));
        shard->state[i] = arrays[i + 1].data;
    }
    if (!grown)
        return idm_fail(error, IDM_ERR_NOMEM,
                        "out of memory on device '%s': table '%s' cannot grow to %" PRId64
                        " rows on one rank; set max_rows or evict_after, use more ranks, or keep "
                        "only a part on the device with --table-memory",
                        backend->device, self->spec->tables[table].name, rows);
    shard->rows = idm_max(shard->rows, rows);
    return IDM_OK;
}

/* Listed rows of an array that is whole on the device. */
static idm_status access_listed(idm_staging *staging, idm_row_array array,
                                const idm_row_values *values, bool writes, idm_error *error) {
    const idm_row_array arrays[IDM_MAX_ROW_ARRAYS] = {array};
    const int64_t most = idm_chunk_rows(staging, array.bytes);
    idm_staging_follow_backend(staging);
    for (int64_t done = 0; done < values->count; done += most) {
        idm_chunk chunk;
        IDM_TRY(idm_staging_begin(staging, idm_min(most, values->count - done), array.bytes, &chunk,
                                  error));
        char *part = values->values + done * array.bytes;
        const size_t bytes = (size_t)(chunk.count * array.bytes);
        memcpy(chunk.slots, values->rows + done, (size_t)chunk.count * sizeof *chunk.slots);
        if (writes) {
            memcpy(chunk.records, part, bytes);
            idm_staging_scatter(staging, &chunk, arrays);
        } else {
            IDM_TRY(idm_staging_gather(staging, &chunk, arrays, error));
            memcpy(part, chunk.records, bytes);
        }
    }
    return idm_staging_drain(staging, error);
}

static idm_status access_rows(idm_storage *self, int64_t table, int64_t slice,
                              const idm_row_values *values, bool writes, idm_error *error) {
    const idm_shard *shard = idm_stored_shard(self, table, slice);
    const int state = values->array + IDM_THE_WEIGHTS;
    const idm_row_array array = {state == IDM_THE_WEIGHTS ? shard->weights : shard->state[state],
                                 row_bytes_of(self, table, shard, state), 0};
    if (values->count == 0 || array.bytes == 0) return IDM_OK;
    if (self->cached[table]) return idm_cached_access(self->cached[table], values, writes, error);
    if (values->rows) return access_listed(&self->staging, array, values, writes, error);
    idm_backend *backend = self->device->backend;
    char *start = (char *)array.data + values->first * array.bytes;
    if (writes)
        backend->ops->upload(backend, start, values->values, values->count * array.bytes);
    else
        backend->ops->download(backend, values->values, start, values->count * array.bytes);
    return self->device->channel->ops->wait(self->device->channel, error);
}

idm_status idm_storage_read(idm_storage *self, int64_t table, int64_t slice, int state,
                            const int64_t *rows, int64_t first, int64_t count, void *values,
                            idm_error *error) {
    const idm_row_values wanted = {state - IDM_THE_WEIGHTS, rows, first, count, values};
    return access_rows(self, table, slice, &wanted, false, error);
}

idm_status idm_storage_write(idm_storage *self, int64_t table, int64_t slice, int state,
                             const int64_t *rows, int64_t first, int64_t count, const void *values,
                             idm_error *error) {
    const idm_row_values given = {state - IDM_THE_WEIGHTS, rows, first, count, (char *)values};
    return access_rows(self, table, slice, &given, true, error);
}

static void draw_shard(idm_backend *backend, const idm_shard *shard, uint64_t key,
                       idm_init_range range) {
    const idm_fill_args args = {.out = shard->weights,
                                .rows = shard->rows,
                                .cols = shard->dim,
                                .stride = shard->dim,
                                .first_row = shard->first_row,
                                .row_step = shard->row_step,
                                .key = key,
                                .bound = range.bound,
                                .dtype = shard->dtype,
                                .first_column = shard->first_column,
                                .center = range.center};
    if (shard->rows > 0) backend->ops->fill(backend, &args);
}

void idm_storage_draw(const idm_storage *self, uint64_t seed) {
    idm_backend *backend = self->device->backend;
    for (int64_t t = 0; t < self->spec->table_count; t++) {
        const idm_table_spec *table = &self->spec->tables[t];
        const uint64_t key = idm_table_key(seed, IDM_PURPOSE_INIT, table);
        const idm_init_range range = self->spec->init_ranges[t];
        if (table->keyed) continue;
        if (self->cached[t]) idm_cached_draw(self->cached[t], key, range.center, range.bound);
        if (idm_storage_is_cached(self, t)) continue;
        if (range.bound == 0.0f && range.center == 0.0f) continue; /* a draw would give -0 too */
        for (int64_t slice = 0; slice < idm_stored_slices(self, t); slice++)
            draw_shard(backend, idm_stored_shard(self, t, slice), key, range);
        if (self->device->comm->size > 1) draw_shard(backend, &self->copies[t], key, range);
    }
}
