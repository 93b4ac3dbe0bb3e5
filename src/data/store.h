/* Keeps the samples that were parsed from text, and serves them as an idm_source. One section of
 * the cache holds them all in file order, each before its cells for --keep. One more section for
 * each split holds where its samples start. */
#ifndef IDM_DATA_STORE_H
#define IDM_DATA_STORE_H

#include "data/cache.h"
#include "data/piece.h"
#include "data/source.h"

typedef struct idm_store {
    idm_source base;
    const idm_config *config;
    bool skipped[IDM_SPLIT_COUNT];
    idm_cache cache;
    const idm_drain *drain;  /* if set, it gets the samples in place of the cache */
    uint64_t needs_positive; /* a bit for each task whose `positive` no training sample has matched
                                yet */
    int64_t train_position;  /* counts the samples that the fractions take too */
} idm_store;

/* Returns NULL without memory. Destroy the result through its idm_source. */
idm_store *idm_store_create(const idm_config *config, const idm_data_options *options);

int64_t idm_store_bytes(const idm_store *store);

/* Adds samples at the store's cursor. */
IDM_NODISCARD idm_status idm_store_add(idm_store *store, const idm_parsed *parsed,
                                       idm_error *error);

/* A place among the samples, in the files' order. A rank that adds only some of them moves the
 * store's cursor to where they begin, and afterwards to where those of all ranks end. */
typedef struct idm_store_cursor {
    int64_t train_position;
    int64_t sizes[IDM_CACHE_SECTIONS];
} idm_store_cursor;

idm_store_cursor idm_store_tell(const idm_store *store);
void idm_store_seek(idm_store *store, const idm_store_cursor *cursor);

/* Moves `cursor` as adding the samples there would. */
void idm_store_measure(const idm_store *store, const idm_parsed *parsed, idm_store_cursor *cursor);

/* Once sealed: the first of a sample's kept cells, which follow each other, each ending in NUL. */
const char *idm_store_kept(const idm_store *store, idm_split split, int64_t sample);

/* Collective, with one status on all ranks: makes the samples readable. */
IDM_NODISCARD idm_status idm_store_seal(idm_store *store, idm_comm *comm, idm_error *error);

#endif
