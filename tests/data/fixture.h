/* Data sets opened from files in a scratch directory, which is the working directory meanwhile. */
#ifndef IDM_TESTS_DATA_FIXTURE_H
#define IDM_TESTS_DATA_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/files.h"
#include "data/data.h"

#include <cmocka.h>

#define SETS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* A group's set-up and teardown. */
int enter_scratch(void **state);
int leave_scratch(void **state);

void write_bytes(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *text);

/* The config reads d.csv in order: label y, number x, hashed ids a (1000 rows), and index ids b
 * (50 rows) with weights w. */
typedef struct request {
    const char *const *sets; /* overrides, ending in NULL */
    const char *config;      /* a file to use instead */
    idm_comm *comm;          /* NULL: this process alone */
    int threads;
    idm_data_options options;
} request;

typedef struct data_set {
    idm_status status;
    idm_error error;
    idm_config *config;
    idm_comm *own_comm;
    idm_threads *threads;
    idm_data *data;
    idm_batch batch;
} data_set;

/* Makes everything but the data. */
data_set configure(request how);
data_set try_open(request how);
data_set must_open(request how);
void close_set(data_set *set);

/* A whole split, into set->batch. */
const idm_batch *read_all(data_set *set, idm_split split, int64_t epoch);

uint64_t batch_digest(const data_set *set);

/* Of the data's digest, its statistics and every split's batch. */
uint64_t digest_of_set(data_set *set);
uint64_t digest_of(request how);

void must_prepare(request how, const char *path);

/* The first is for faulty data, and the second for any failure. */
void assert_refused(request how, const char *expected);
void assert_not_opened(request how, const char *expected);

#endif
