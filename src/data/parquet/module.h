/* The seam between idembed and libidembed_parquet.so, the one part that links Apache Arrow. That
 * module is optional and large, so it is loaded when the first Parquet file is opened. */
#ifndef IDM_DATA_PARQUET_MODULE_H
#define IDM_DATA_PARQUET_MODULE_H

#include <stdbool.h>
#include <stdio.h>

#include "data/arrow_abi.h"
#include "idembed/status.h"

IDM_BEGIN_C

typedef struct idm_arrow_reader idm_arrow_reader;
typedef struct idm_arrow_writer idm_arrow_writer;

/* One column of one row group. */
typedef struct idm_column_request {
    int64_t column, group;
    int64_t batch_rows; /* of each batch but the last */
    /* If the batches have a dictionary, each may set this to a count of its first values that all
     * later batches have too. */
    int64_t *lasting_values;
} idm_column_request;

/* A failure gives Arrow's own words in `why`; the caller knows the file. */
typedef struct idm_parquet_module {
    /* Reads the footer. `fd` stays the caller's, and so does the schema once it is filled in. */
    idm_status (*open)(int fd, idm_arrow_reader **out, struct ArrowSchema *schema, idm_error *why);
    void (*close)(idm_arrow_reader *reader);
    int64_t (*rows)(const idm_arrow_reader *reader);
    int64_t (*group_count)(const idm_arrow_reader *reader);
    int64_t (*group_rows)(const idm_arrow_reader *reader, int64_t group);
    /* The stream's batches have that one column. Different threads may read different streams.
     * Release each batch before reading the next, and the streams before closing the reader. */
    idm_status (*read)(idm_arrow_reader *reader, const idm_column_request *request,
                       struct ArrowArrayStream *out, idm_error *why);

    /* These are as in writer.h. With `text`, `ids` holds the `count` + 1 bounds of the ids in it.
     */
    idm_status (*create)(FILE *file, int64_t dim, bool text_ids, idm_arrow_writer **out,
                         idm_error *why);
    idm_status (*write)(idm_arrow_writer *writer, const int64_t *ids, const char *text,
                        const float *vectors, int64_t count, idm_error *why);
    idm_status (*finish)(idm_arrow_writer *writer, idm_error *why);
    void (*destroy)(idm_arrow_writer *writer);
} idm_parquet_module;

/* The module's one symbol. Raise its number whenever the structs above change. */
#define IDM_PARQUET_SYMBOL idm_parquet_module_1

/* Loads the module, which then stays loaded, or fails with IDM_ERR_INVALID and says how to get
 * it. */
IDM_NODISCARD idm_status idm_parquet_load(const idm_parquet_module **out, idm_error *error);

/* Does the same, to fail before other work is done. */
IDM_NODISCARD idm_status idm_parquet_require(idm_error *error);

IDM_END_C

#endif
