/* Training with no MPI and no config file: a matrix factorisation that learns from pairs.
 *
 *     two_lookups one.safetensors 400
 *     two_lookups three.safetensors 100 1 299
 *
 * It starts a process for each share, and the shares add up to the batch. Each step looks up an
 * item that a user likes and a random one, and updates the rows once with both gradients. However
 * the batch is shared, it prints the same losses and saves the same file. */
#include <idembed/lookup.h>
#include <stdio.h>
#include <stdlib.h>

#include "socket_transport.h"

enum { MOST_SAMPLES = 1000, MOST_RANKS = 16, STEPS = 60, USERS = 120, ITEMS = 80, GENRES = 4 };
enum { USER, ITEM, FEATURES, DIM = 8 };
enum { LIKED, RANDOM, LOOKUPS };

/* What is summed over the samples: the loss, and the gradient of the one dense parameter. */
enum { LOSS, SCALE_GRADIENT, SUMMED };

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const idm_status tried = (call);                                                           \
        if (tried != IDM_OK) return tried;                                                         \
    } while (0)

typedef struct model {
    idm_tables *tables;
    idm_lookup *lookups[LOOKUPS];
    int64_t batch;
    idm_share share;
    float scale;
    float vectors[LOOKUPS][MOST_SAMPLES][FEATURES][DIM];
    float gradients[LOOKUPS][MOST_SAMPLES][FEATURES][DIM];
    float terms[MOST_SAMPLES][SUMMED];
} model;

/* A sample is a function of its number, so it does not matter which rank makes it. */
static int32_t pick(int64_t number, int64_t purpose, uint32_t choices) {
    uint64_t z = (uint64_t)(number * 4 + purpose + 1) * 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 32) * 0xd6e8feb86659fd93u;
    return (int32_t)((z ^ z >> 32) % choices);
}

/* The input is feature-major: all of this rank's users, and then all of its items. */
static idm_status look_up(model *m, int which, int64_t step, idm_error *error) {
    int32_t lengths[FEATURES * MOST_SAMPLES], ids[FEATURES * MOST_SAMPLES];
    const int64_t samples = m->share.count;
    for (int64_t i = 0; i < samples; i++) {
        const int64_t number = step * m->batch + m->share.first + i;
        const int32_t user = pick(number, 0, USERS);
        const int32_t liked = pick(number, 1, ITEMS / GENRES) * GENRES + user % GENRES;
        ids[USER * samples + i] = user;
        ids[ITEM * samples + i] = which == LIKED ? liked : pick(number, 2, ITEMS);
        lengths[USER * samples + i] = lengths[ITEM * samples + i] = 1;
    }
    const idm_tables_input input = {.size = sizeof input,
                                    .batch = m->batch,
                                    .share = &m->share,
                                    .lengths = lengths,
                                    .ids32 = ids,
                                    .id_count = FEATURES * samples,
                                    .number = which};
    TRY(idm_lookup_distribute(m->lookups[which], &input, error));
    return idm_lookup_forward(m->lookups[which], **m->vectors[which], IDM_ON_HOST, error);
}

/* The liked item's score should be 1 above the random one's. */
static void differentiate(model *m, int64_t i) {
    float gap = 0;
    for (int c = 0; c < DIM; c++)
        gap += m->vectors[LIKED][i][USER][c] * m->vectors[LIKED][i][ITEM][c] -
               m->vectors[RANDOM][i][USER][c] * m->vectors[RANDOM][i][ITEM][c];
    const float miss = m->scale * gap - 1, slope = 2 * miss / (float)m->batch;
    m->terms[i][LOSS] = miss * miss / (float)m->batch;
    m->terms[i][SCALE_GRADIENT] = slope * gap;
    for (int which = 0; which < LOOKUPS; which++) {
        const float factor = (which == LIKED ? slope : -slope) * m->scale;
        for (int c = 0; c < DIM; c++) {
            m->gradients[which][i][USER][c] = factor * m->vectors[which][i][ITEM][c];
            m->gradients[which][i][ITEM][c] = factor * m->vectors[which][i][USER][c];
        }
    }
}

static idm_status take_step(model *m, int64_t step, float *loss, idm_error *error) {
    const double lr = 0.1;
    float sums[SUMMED];
    for (int which = 0; which < LOOKUPS; which++) TRY(look_up(m, which, step, error));
    for (int64_t i = 0; i < m->share.count; i++) differentiate(m, i);
    for (int which = 0; which < LOOKUPS; which++)
        TRY(idm_lookup_backward(m->lookups[which], **m->gradients[which], IDM_ON_HOST, error));
    TRY(idm_tables_update(m->tables, &lr, 1, error));
    TRY(idm_tables_sum_share(m->tables, m->batch, m->share, *m->terms, SUMMED, sums, error));
    m->scale -= (float)lr * sums[SCALE_GRADIENT];
    *loss = sums[LOSS];
    return IDM_OK;
}

static idm_status train(model *m, idm_context *context, const char *path, idm_error *error) {
    const idm_table tables[] = {{sizeof *tables, "user", .rows = USERS, .dim = DIM},
                                {sizeof *tables, "item", .rows = ITEMS, .dim = DIM}};
    const idm_feature features[] = {{sizeof *features, .table = USER},
                                    {sizeof *features, .table = ITEM}};
    const idm_tables_config config = {sizeof config, tables,      FEATURES,  features,
                                      FEATURES,      IDM_ADAGRAD, .seed = 1, .max_batch = m->batch};
    TRY(idm_tables_create_in(context, &config, NULL, &m->tables, error));
    for (int which = 0; which < LOOKUPS; which++)
        TRY(idm_lookup_create(m->tables, 0, &m->lookups[which], error));
    for (int64_t step = 1; step <= STEPS; step++) {
        float loss = 0;
        TRY(take_step(m, step, &loss, error));
        if (idm_comm_rank(idm_context_comm(context)) == 0 && (step == 1 || step % 20 == 0))
            printf("step %d scale %.9g loss %.9g\n", (int)step, (double)m->scale, (double)loss);
    }
    return idm_tables_save(m->tables, path, error);
}

int main(int argc, char **argv) {
    static model m = {.scale = 1};
    const int ranks = argc - 2;
    idm_share shares[MOST_RANKS];
    bool usable = ranks >= 1 && ranks <= MOST_RANKS;
    for (int rank = 0; usable && rank < ranks; rank++) {
        char *end = NULL;
        shares[rank] = (idm_share){m.batch, strtol(argv[2 + rank], &end, 10)};
        usable = !*end && shares[rank].count >= 0 && shares[rank].count <= MOST_SAMPLES - m.batch;
        m.batch += usable ? shares[rank].count : 0;
    }
    if (!usable) {
        fprintf(stderr, "usage: two_lookups FILE SHARE..., with up to %d samples in all\n",
                MOST_SAMPLES);
        return 2;
    }

    idm_error error;
    idm_comm *comm = NULL;
    idm_context *context = NULL;
    if (socket_ranks_start(ranks, &comm, &error) != IDM_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    m.share = shares[idm_comm_rank(comm)];
    idm_status status = idm_context_create(comm, NULL, &context, &error);
    if (status == IDM_OK) status = train(&m, context, argv[1], &error);
    if (status != IDM_OK && idm_comm_rank(comm) == 0) fprintf(stderr, "%s\n", error.message);
    idm_tables_destroy(m.tables);
    idm_context_destroy(context);
    return socket_ranks_end(comm, status != IDM_OK);
}
