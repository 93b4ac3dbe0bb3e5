/* The values of the tables that one rank holds. */
#ifndef IDM_EMBEDDING_STORAGE_H
#define IDM_EMBEDDING_STORAGE_H

#include "checkpoint/tensors.h"
#include "embedding/placement.h"
#include "runtime/memory.h"

typedef struct idm_storage {
    const idm_embedding_spec *spec;
    const idm_placement *plan;
    const idm_context *device;
    int64_t *first_slice; /* by table, and last the count of slices */
    idm_shard *shards;    /* by slice; those of other ranks have no rows */
    idm_shard *copies;    /* by table: all of the weights, if it is replicated */
    void **arrays;        /* [the weights, then each state][slice], for checkpoints */
    idm_growing *growing; /* [table][the weights, then each state], for keyed tables */
} idm_storage;

/* Allocates this rank's rows, zeroed, in `memory`, which then has the status. */
void idm_storage_init(idm_storage *self, const idm_embedding_spec *spec, const idm_placement *plan,
                      const idm_context *device, idm_memory *memory);

void idm_storage_release(idm_storage *self);

/* Local: makes room for so many rows of a keyed table on this rank. The shard's arrays may move,
 * even if this fails. */
IDM_NODISCARD idm_status idm_storage_grow(idm_storage *self, int64_t table, int64_t rows,
                                          idm_error *error);

/* The key of the random stream that a table has for `purpose`. */
uint64_t idm_table_key(uint64_t seed, idm_purpose purpose, const idm_table_spec *table);

IDM_INLINE int64_t idm_stored_slices(const idm_storage *self, int64_t table) {
    return self->first_slice[table + 1] - self->first_slice[table];
}

IDM_INLINE const idm_shard *idm_stored_shard(const idm_storage *self, int64_t table,
                                             int64_t slice) {
    return &self->shards[self->first_slice[table] + slice];
}

void idm_storage_draw(const idm_storage *self, uint64_t seed);

/* `names` are those of the weights, by table, with NULL for a table to leave out. Without any, they
 * are tables.NAME.weight. */
void idm_storage_list_tensors(const idm_storage *self, const char *const *names, int state,
                              idm_tensor_list *list);

#endif
