/* The file that `idembed prepare` writes. docs/reference/binary-data.md defines it.
 *
 * In order: the header, the statistics, the description, the records and the index. Each starts at
 * a multiple of 8. A record is a checksum and then a portable sample. In format 1, and in
 * a file made from such files, it is a packed sample for tables of the rows that the description
 * has. */
#ifndef IDM_DATA_PREPARED_FORMAT_H
#define IDM_DATA_PREPARED_FORMAT_H

#include <stddef.h>
#include <xxhash.h>

#include "data/packed.h"
#include "data/source.h"

#define IDM_PREPARED_MAGIC "\x89IDMDAT\n"

enum { IDM_PREPARED_VERSION = 2, IDM_CHECKSUM_BYTES = 8 };

typedef struct idm_prepared_header {
    char magic[8];
    uint64_t version;
    uint64_t checksum; /* of all that follows it, up to the records */
    uint64_t numerics_version;
    uint64_t file_bytes, description_at, records_at, index_at;
    uint64_t samples[IDM_SPLIT_COUNT], digests[IDM_SPLIT_COUNT];
    double test_fraction;
    uint64_t seed;
    uint64_t overlaps; /* 1 if rows were named for training and held out too */
} idm_prepared_header;

/* Returns the header's checksum. `start` is the start of the file, and holds everything before the
 * records. */
static inline uint64_t idm_header_checksum(const char *start, uint64_t records_at) {
    const size_t first = offsetof(idm_prepared_header, numerics_version);
    return XXH3_64bits(start + first, records_at - first);
}

/* Returns a record's checksum. That ties the sample to its place, so it finds damage to the index
 * too. */
static inline uint64_t idm_record_checksum(uint64_t hash, idm_split split, int64_t sample) {
    return idm_sample_term(hash, sample) + (uint64_t)split;
}

/* What the config bakes into the samples, and where the held-out ones came from; NULL without
 * memory. `stored` is the reading of the prepared files that the samples come from, or NULL. */
json_t *idm_describe_preparation(const idm_config *config, const json_t *stored, bool portable);

bool idm_describes_portable(const json_t *description);

/* Whether the header's digests hold for the config: its tables get the ids that the file's did. */
bool idm_has_digests_for(const json_t *description, const idm_config *config);

/* Returns the validation_fraction that the file was prepared with, or NaN if it is malformed. */
double idm_prepared_validation_fraction(const json_t *description);

/* Refuses, by key, a config that would have baked in something else than the file `path` has. The
 * reading and the split are checked apart from this. */
IDM_NODISCARD idm_status idm_check_preparation(const json_t *description, const idm_config *config,
                                               const char *path, idm_error *error);

/* Whether the config's entries for a held-out split are those that the file's was made from. */
bool idm_was_prepared_from(const json_t *description, const idm_config *config, idm_split split);

#endif
