/* Times steps on tables with a vector for each id: forward, backward and SGD.
 *
 *     keyed_worker DEVICE THREADS KEYS TABLES DIM ROWS IDS [MAX_ROWS]
 *
 * KEYS is `fixed` for fixed tables. For keyed ones it is `random`, or `low` or `high` for keys that
 * share those bits. Each line of the input is a verb and a count, and gets a line of JSON:
 * `fill N` trains each table's first N rows once; `zipf N` and `uniform N` take N steps. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "idembed/lookup.h"
#include "runtime/context.h"
#include "runtime/memory.h"

enum { MOST_TABLES = 26, MOST_STEPS = 32, LOOKUPS = 3 };

#define EXPONENT 1.05
#define SCATTERING_PRIME 2654435761u

typedef struct bench {
    const char *keys;
    int64_t table_count, dim, rows, samples, ids, max_rows, table_memory;
    idm_context *context;
    idm_tables *tables;
    idm_lookup *lookups[LOOKUPS];
    idm_memory memory;
    idm_device_buffer offsets, batches, gradient; /* mirrored */
    float *out;
    uint64_t drawn;
} bench;

static int64_t key_of(const bench *b, int64_t table, int64_t row) {
    if (!strcmp(b->keys, "random")) return (int64_t)idm_draw((uint64_t)table, (uint64_t)row);
    if (!strcmp(b->keys, "low")) return (int64_t)((uint64_t)row << 32);
    return !strcmp(b->keys, "high") ? INT64_MIN + row : row;
}

/* Zipf's law by its continuous form, with the hot rows scattered over the table. */
static int64_t draw_row(bench *b, bool zipf) {
    const double u = (double)(idm_draw(1, b->drawn++) >> 11) * 0x1p-53, rows = (double)b->rows;
    if (!zipf) return (int64_t)(u * rows);
    const double rank =
        pow((pow(rows + 1.0, 1.0 - EXPONENT) - 1.0) * u + 1.0, 1.0 / (1.0 - EXPONENT));
    return (int64_t)((uint64_t)rank * SCATTERING_PRIME % (uint64_t)b->rows);
}

static idm_status create_tables(bench *b, idm_error *error) {
    const bool keyed = strcmp(b->keys, "fixed") != 0;
    char names[MOST_TABLES][2] = {{0}};
    idm_table tables[MOST_TABLES];
    idm_feature features[MOST_TABLES];
    for (int64_t t = 0; t < b->table_count; t++) {
        names[t][0] = (char)('a' + t);
        tables[t] = (idm_table){sizeof *tables, names[t],       keyed ? 0 : b->rows,
                                b->dim,         .keyed = keyed, .max_rows = b->max_rows};
        features[t] = (idm_feature){sizeof *features, .table = t};
    }
    const idm_tables_config config = {
        sizeof config,  tables,  b->table_count,          features,
        b->table_count, IDM_SGD, .max_batch = b->samples, .row_per_id = true};
    const idm_tables_options options = {
        .size = sizeof options, .unchecked = true, .table_memory = b->table_memory};
    IDM_TRY(idm_tables_create_in(b->context, &config, &options, &b->tables, error));
    for (int i = 0; i < LOOKUPS; i++)
        IDM_TRY(idm_lookup_create(b->tables, 0, &b->lookups[i], error));
    return IDM_OK;
}

static idm_status create_arrays(bench *b, idm_error *error) {
    idm_backend *backend = b->memory.backend = b->context->backend;
    const int64_t floats = b->ids * b->dim;
    idm_reserve_mirrored(&b->memory, &b->offsets, b->ids + 1, sizeof(int64_t));
    idm_reserve_mirrored(&b->memory, &b->batches, MOST_STEPS * b->ids, sizeof(int64_t));
    idm_reserve_mirrored(&b->memory, &b->gradient, floats, sizeof(float));
    b->out = idm_allocate(&b->memory, floats, sizeof(float));
    IDM_TRY(idm_memory_status(&b->memory, "the benchmark", error));
    for (int64_t i = 0; i <= b->ids; i++) ((int64_t *)b->offsets.host)[i] = i;
    for (int64_t i = 0; i < floats; i++)
        ((float *)b->gradient.host)[i] = idm_symmetric_unit(idm_draw(2, (uint64_t)i));
    idm_mirror_upload(backend, &b->offsets, (b->ids + 1) * IDM_SIZE_OF(int64_t));
    idm_mirror_upload(backend, &b->gradient, floats * IDM_SIZE_OF(float));
    return IDM_OK;
}

/* A GPU distributes a batch ahead, as in the trainer. */
static idm_status take_steps(bench *b, int64_t steps, double *seconds, idm_error *error) {
    const int64_t ahead = !b->context->backend->is_host, lookups = ahead ? LOOKUPS : 1;
    const double lr = 1e-4;
    idm_mirror_upload(b->context->backend, &b->batches, steps * b->ids * IDM_SIZE_OF(int64_t));
    IDM_TRY(idm_context_sync_and_agree(b->context, IDM_OK, error));
    const double start = idm_now();
    for (int64_t step = -ahead; step < steps; step++) {
        const idm_tables_input input = {sizeof input,
                                        b->samples,
                                        b->offsets.data,
                                        b->ids,
                                        (int64_t *)b->batches.data + (step + ahead) * b->ids,
                                        .place = IDM_ON_DEVICE};
        if (step + ahead < steps)
            IDM_TRY(idm_lookup_distribute(b->lookups[(step + ahead) % lookups], &input, error));
        if (step < 0) continue;
        idm_lookup *lookup = b->lookups[step % lookups];
        IDM_TRY(idm_lookup_forward(lookup, b->out, IDM_ON_DEVICE, error));
        IDM_TRY(
            idm_lookup_backward_and_update(lookup, b->gradient.data, IDM_ON_DEVICE, &lr, 1, error));
    }
    IDM_TRY(idm_context_sync_and_agree(b->context, IDM_OK, error));
    *seconds += idm_now() - start;
    return IDM_OK;
}

static idm_status answer(bench *b, const char *verb, int64_t count, idm_error *error) {
    const bool fills = !strcmp(verb, "fill"), zipf = !strcmp(verb, "zipf");
    const int64_t steps = fills ? idm_ceil_div(count, b->samples) : count;
    double seconds = 0.0;
    for (int64_t done = 0; done < steps; done += MOST_STEPS) {
        const int64_t now = idm_min(steps - done, MOST_STEPS);
        for (int64_t i = 0; i < now * b->ids; i++) {
            const int64_t next = done * b->samples + i / b->table_count;
            ((int64_t *)b->batches.host)[i] =
                key_of(b, i % b->table_count, fills ? next % count : draw_row(b, zipf));
        }
        IDM_TRY(take_steps(b, now, &seconds, error));
    }
    idm_key_counts counts[MOST_TABLES];
    IDM_TRY(idm_tables_key_counts(b->tables, counts, error));
    printf("{\"step\": %.9f, \"rows\": %lld}\n", seconds / (double)steps,
           (long long)counts[0].rows);
    fflush(stdout);
    return IDM_OK;
}

static idm_status serve(bench *b, int argc, char **argv, idm_error *error) {
    int64_t numbers[8] = {0};
    for (int i = 2; i < argc && i < 10; i++) numbers[i - 2] = strtoll(argv[i], NULL, 10);
    if (argc < 8 || numbers[2] < 1 || numbers[2] > MOST_TABLES || numbers[4] < 1)
        return idm_fail(error, IDM_ERR_INVALID, "see the top of keyed_worker.c for the arguments");
    *b = (bench){argv[3],
                 numbers[2],
                 numbers[3],
                 numbers[4],
                 numbers[5] / numbers[2],
                 .max_rows = numbers[6],
                 .table_memory = numbers[7]};
    b->ids = b->samples * b->table_count;
    const idm_context_options options = {
        .size = sizeof options, .device = argv[1], .threads = numbers[0]};
    IDM_TRY(idm_context_create(NULL, &options, &b->context, error));
    IDM_TRY(create_tables(b, error));
    IDM_TRY(create_arrays(b, error));
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        char *count = line + strcspn(line, " ");
        if (*count) *count++ = '\0';
        IDM_TRY(answer(b, line, idm_max(strtoll(count, NULL, 10), 1), error));
    }
    return IDM_OK;
}

int main(int argc, char **argv) {
    idm_error error = {""};
    bench b = {0};
    const idm_status status = serve(&b, argc, argv, &error);
    if (status != IDM_OK) fprintf(stderr, "keyed_worker: %s\n", error.message);
    idm_tables_destroy(b.tables);
    idm_memory_release(&b.memory);
    idm_context_destroy(b.context);
    return status != IDM_OK;
}
