/* The fuzz targets. Each gives `input` to one reader as a user's file, uses all that the reader
 * accepts, and aborts if a promise does not hold. It returns whether the file was accepted. */
#ifndef IDM_TESTS_FUZZ_FUZZ_H
#define IDM_TESTS_FUZZ_FUZZ_H

#include "data/data.h"

typedef struct fuzz_input {
    const char *bytes;
    int64_t size;
} fuzz_input;

bool fuzz_csv(fuzz_input input);
bool fuzz_criteo(fuzz_input input);
bool fuzz_npy(fuzz_input input);
bool fuzz_npz(fuzz_input input);
bool fuzz_prepared(fuzz_input input);
bool fuzz_parquet(fuzz_input input);
bool fuzz_config(fuzz_input input);
bool fuzz_checkpoint(fuzz_input input);
bool fuzz_rates(fuzz_input input);
bool fuzz_metrics(fuzz_input input);
bool fuzz_cgroup(fuzz_input input);
bool fuzz_frame(fuzz_input input);
bool fuzz_scorer(fuzz_input input);

#define require(condition) ((condition) ? (void)0 : broken(__FILE__, __LINE__, #condition))
_Noreturn void broken(const char *file, int line, const char *promise);

/* A refusal has this status, and a message of one line. */
void require_refusal(idm_status status, idm_status expected, const idm_error *error);

/* Writes a file in a scratch directory, which is the working directory from then until exit. */
void write_input(const char *name, fuzz_input input);

/* A copy to change, with a NUL after it, for the caller to free. */
char *copy_of(fuzz_input input);

/* The comm of this process alone. */
idm_comm *lone_comm(void);

typedef struct reading {
    idm_status status;
    idm_error error;
    uint64_t digest; /* of the batches */
} reading;

/* Opens the config's data, reads the first few thousand samples of each split, and checks them. */
reading read_samples(const idm_config *config, const idm_data_options *options);

/* The config with these `data` and `features`. Its tables are a, b and c, of 1000, 50 and 2^40
 * rows. */
idm_config *config_with(const char *data, const char *features);

#endif
