/* A model of one's own on sharded tables: a factorisation machine that predicts ratings.
 *
 *     mpirun -n 4 factorisation_machine DIRECTORY [TRAINERS]
 *
 * The first TRAINERS ranks, by default all, train it on a communicator of their own. However many
 * they are, they write the same tables.safetensors and dense.txt to DIRECTORY. */
#include <idembed/mpi.h>
#include <idembed/tables.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 500, STEPS = 100, USERS = 200, ITEMS = 100, TAGS = 20, MOST_TAGS = 3 };

/* The fields are the user, the item and a bag of tags. Each pools DIM factors from one table and a
 * linear term from another. The dense parameters are a weight for each number of the context, and a
 * bias. */
enum { FIELDS = 3, DIM = 8, FIELD_WIDTH = DIM + 1, WIDTH = FIELDS * FIELD_WIDTH };
enum { FEATURES = 2 * FIELDS, CONTEXT = 2, DENSE = CONTEXT + 1 };

/* What is summed over the samples: the dense parameters' gradient, and the loss. */
enum { LOSS = DENSE, SUMMED };

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const idm_status tried = (call);                                                           \
        if (tried != IDM_OK) return tried;                                                         \
    } while (0)

/* This rank's share of a batch. */
typedef struct share {
    int64_t offsets[BATCH * FEATURES + 1], ids[BATCH * FEATURES * MOST_TAGS];
    int64_t bags, id_count;
    float inputs[BATCH][DENSE], ratings[BATCH];
    float pooled[BATCH][WIDTH], gradient[BATCH][WIDTH], terms[BATCH][SUMMED];
} share;

/* A sample is a function of its number, so it does not matter which rank makes it. */
static int64_t pick(int64_t number, int64_t purpose, int64_t choices) {
    uint64_t z = (uint64_t)(number * 16 + purpose + 1) * 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 32) * 0xd6e8feb86659fd93u;
    return (int64_t)((z ^ z >> 32) % (uint64_t)choices);
}

static float pick_real(int64_t number, int64_t purpose) {
    return (float)pick(number, purpose, 201) / 100 - 1;
}

/* One bag for the field's factors, and the same for its linear terms. */
static void add_field(share *s, const int64_t *ids, int64_t count) {
    for (int copy = 0; copy < 2; copy++) {
        for (int64_t i = 0; i < count; i++) s->ids[s->id_count++] = ids[i];
        s->offsets[++s->bags] = s->id_count;
    }
}

static void add_sample(share *s, int64_t i, int64_t number) {
    const int64_t user = pick(number, 0, USERS), item = pick(number, 1, ITEMS);
    const int64_t tag_count = pick(number, 2, MOST_TAGS + 1);
    int64_t tags[MOST_TAGS] = {0};
    float mood = 0;
    for (int64_t k = 0; k < tag_count; k++) {
        tags[k] = pick(number, 3 + k, TAGS);
        mood += pick_real(tags[k], 12) / (float)tag_count;
    }
    add_field(s, &user, 1);
    add_field(s, &item, 1);
    add_field(s, tags, tag_count);

    float *x = s->inputs[i];
    for (int k = 0; k < CONTEXT; k++) x[k] = pick_real(number, 6 + k);
    x[CONTEXT] = 1;
    const float taste =
        pick_real(user, 8) * pick_real(item, 9) + pick_real(user, 10) * pick_real(item, 11);
    s->ratings[i] = 3 + taste + mood / 2 + x[0] / 2 - x[1] / 4;
}

/* The squared error of sample i, and its gradients. */
static void differentiate(share *s, int64_t i, const float *dense) {
    const float *v = s->pooled[i];
    float prediction = 0, totals[DIM] = {0};
    for (int k = 0; k < DENSE; k++) prediction += dense[k] * s->inputs[i][k];
    for (int field = 0; field < WIDTH; field += FIELD_WIDTH) {
        prediction += v[field + DIM];
        for (int c = 0; c < DIM; c++) {
            prediction += totals[c] * v[field + c]; /* its pairs with the earlier fields */
            totals[c] += v[field + c];
        }
    }
    const float miss = prediction - s->ratings[i], slope = 2 * miss / BATCH;
    for (int field = 0; field < WIDTH; field += FIELD_WIDTH) {
        for (int c = 0; c < DIM; c++)
            s->gradient[i][field + c] = slope * (totals[c] - v[field + c]);
        s->gradient[i][field + DIM] = slope;
    }
    for (int k = 0; k < DENSE; k++) s->terms[i][k] = slope * s->inputs[i][k];
    s->terms[i][LOSS] = miss * miss / BATCH;
}

static idm_status take_step(idm_tables *tables, float *dense, float *loss, idm_error *error) {
    static share s;
    int64_t first = 0, count = 0;
    TRY(idm_tables_share(tables, BATCH, &first, &count, error));
    s.bags = s.id_count = 0;
    for (int64_t i = 0; i < count; i++)
        add_sample(&s, i, idm_tables_steps_done(tables) * BATCH + first + i);
    const idm_tables_input input = {.size = sizeof input,
                                    .batch = BATCH,
                                    .offsets = s.offsets,
                                    .id_count = s.id_count,
                                    .ids = s.ids};
    TRY(idm_tables_forward(tables, &input, (float *)s.pooled, IDM_ON_HOST, error));
    for (int64_t i = 0; i < count; i++) differentiate(&s, i, dense);
    TRY(idm_tables_backward(tables, (float *)s.gradient, IDM_ON_HOST, 0.1, error));

    /* With MPI_Allreduce in its place, the bits would depend on the number of ranks. */
    float sums[SUMMED];
    TRY(idm_tables_sum_samples(tables, BATCH, (float *)s.terms, SUMMED, sums, error));
    for (int k = 0; k < DENSE; k++) dense[k] -= 0.2f * sums[k];
    *loss = sums[LOSS];
    return IDM_OK;
}

static idm_status create_tables(idm_comm *comm, idm_tables **out, idm_error *error) {
    const idm_table tables[FEATURES] = {
        {sizeof(idm_table), "user_factors", USERS, DIM, .dtype = IDM_BF16},
        {sizeof(idm_table), "user_terms", USERS, 1, .dtype = IDM_FP32},
        {sizeof(idm_table), "item_factors", ITEMS, DIM, .dtype = IDM_BF16},
        {sizeof(idm_table), "item_terms", ITEMS, 1, .dtype = IDM_FP32},
        {sizeof(idm_table), "tag_factors", TAGS, DIM, .dtype = IDM_FP32},
        {sizeof(idm_table), "tag_terms", TAGS, 1, .dtype = IDM_FP32}};
    idm_feature features[FEATURES];
    for (int f = 0; f < FEATURES; f++)
        features[f] = (idm_feature){sizeof(idm_feature), .table = f, .pooling = IDM_MEAN};
    const idm_tables_config config = {.size = sizeof config,
                                      .tables = tables,
                                      .table_count = FEATURES,
                                      .features = features,
                                      .feature_count = FEATURES,
                                      .optimizer = IDM_ADAGRAD,
                                      .seed = 1,
                                      .max_batch = BATCH};
    return idm_tables_create(&config, comm, NULL, out, error);
}

static idm_status write_dense(const float *dense, const char *directory, idm_error *error) {
    char path[4096];
    snprintf(path, sizeof path, "%s/dense.txt", directory);
    FILE *file = fopen(path, "w");
    for (int k = 0; file && k < DENSE; k++) fprintf(file, "%a\n", dense[k]);
    if (file && fclose(file) == 0) return IDM_OK;
    snprintf(error->message, sizeof error->message, "cannot write dense.txt");
    return IDM_ERR_IO;
}

static idm_status train(idm_tables *tables, idm_comm *comm, const char *directory,
                        idm_error *error) {
    const bool leads = idm_comm_rank(comm) == 0;
    float dense[DENSE] = {[CONTEXT] = 3}, loss = 0; /* the bias starts mid-scale */
    for (int step = 1; step <= STEPS; step++) {
        TRY(take_step(tables, dense, &loss, error));
        if (leads && (step == 1 || step % 25 == 0)) printf("step %d: loss %.9g\n", step, loss);
    }
    char path[4096];
    snprintf(path, sizeof path, "%s/tables.safetensors", directory);
    TRY(idm_tables_save(tables, path, error));
    return idm_comm_agree(comm, leads ? write_dense(dense, directory, error) : IDM_OK, error);
}

static idm_status run(MPI_Comm trainers, const char *directory) {
    idm_error error;
    idm_comm *comm = NULL;
    idm_tables *tables = NULL;
    idm_status status = idm_comm_create_mpi(trainers, &comm, &error);
    if (status == IDM_OK) status = create_tables(comm, &tables, &error);
    if (status == IDM_OK) status = train(tables, comm, directory, &error);

    if (status != IDM_OK && (!comm || idm_comm_rank(comm) == 0 || status == IDM_ERR_COMM))
        fprintf(stderr, "%s\n", error.message);
    if (status == IDM_ERR_COMM) MPI_Abort(MPI_COMM_WORLD, 1);
    idm_tables_destroy(tables);
    idm_comm_destroy(comm);
    return status;
}

int main(int argc, char **argv) {
    const long wanted = argc == 3 ? strtol(argv[2], NULL, 10) : INT32_MAX;
    if (argc < 2 || argc > 3 || wanted < 1) {
        fputs("usage: factorisation_machine DIRECTORY [TRAINERS]\n", stderr);
        return 2;
    }
    int provided = 0, rank = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm group;
    MPI_Comm_split(MPI_COMM_WORLD, rank < wanted, rank, &group);
    /* The other ranks are free for other work, such as making data. */
    const idm_status status = rank < wanted ? run(group, argv[1]) : IDM_OK;
    MPI_Comm_free(&group);
    MPI_Finalize();
    return status != IDM_OK;
}
