/* Small trainings that between them use every optimizer, pooling and type of table. */
#include "base/error.h"
#include "base/integers.h"
#include "comm/comm.h"
#include "kernels/common/random.h"
#include "tools/run_files.h"
#include "tools/selftest/checks.h"

enum { MAX_OVERRIDES = 6 };

/* A batch is five blocks, the last of them short. The dim fills no whole number of vectors or of
 * column slices, one table has three rows, and some bags are longer than a run of the fold. */
static const char base_config[] =
    "seed: 11\n"
    "data: {format: synthetic, train: 400, test: 70, distribution: zipf, numeric: [x, y, z],\n"
    "       numeric_transform: standardize}\n"
    "tables:\n"
    "  item: {rows: 211, dim: 20}\n"
    "  flag: {rows: 3, dim: 20}\n"
    "  tag: {rows: 37, dim: 20}\n"
    "features:\n"
    "  - {column: item, table: item}\n"
    "  - {column: flag, table: flag, bag: [1, 4]}\n"
    "  - {column: history, table: item, bag: [0, 80], pooling: mean, weights: recency}\n"
    "  - {column: tags, table: tag, bag: [0, 3], pooling: sqrtn}\n"
    "model: {bottom: [34, 20], top: [37, 1]}\n"
    "optimizer:\n"
    "  tables: {type: adagrad, lr: 0.05}\n"
    "  dense: {type: adam, lr: 0.01}\n"
    "train: {batch: 270, steps: 3}\n";

static const struct training {
    const char *name;
    uint64_t pinned; /* of the checkpoint and the metrics */
    const char *overrides[MAX_OVERRIDES];
} trainings[] = {
    {"training with Adagrad", 0x5cb491beabe76a94, {NULL}},
    {"training with Adam, fp16 and bf16",
     0x7f2fd6bba87eb217,
     {"optimizer={tables: {type: adam, lr: 0.01}, dense: {type: adagrad, lr: 0.01}}",
      "tables.item.dtype=fp16", "tables.tag.dtype=bf16", "features.2.bag=[0, 9]",
      "features.2.pooling=sqrtn", "data.numeric_transform=log1p"}},
    {"training with row-wise Adagrad and max_norm",
     0x384d1ab09bc1a846,
     {"optimizer={tables: {type: rowwise_adagrad, lr: 0.1}, dense: {type: sgd, lr: 0.1}}",
      "tables.item.max_norm=0.2", "tables.flag.dtype=bf16", "features.2.bag=[0, 9]",
      "features.2.pooling=sum", "data.numeric=[]"}},
    {"training with SGD and max pooling",
     0x146a71e1e49cc571,
     {"optimizer.tables={type: sgd, lr: 0.1}", "features.1.pooling=max", "features.2.pooling=max",
      "features.2.bag=[0, 9]", "tables.flag.dtype=fp16", "model.init=torch"}}};

int idm_selftest_training_count(void) { return (int)IDM_COUNT_OF(trainings); }

static idm_status digest_run(const char *directory, uint64_t *digest, idm_error *error) {
    uint64_t checkpoint = 0, metrics = 0;
    IDM_TRY(idm_digest_run_file(directory, IDM_CHECKPOINT_FILE, &checkpoint, error));
    IDM_TRY(idm_digest_run_file(directory, IDM_METRICS_FILE, &metrics, error));
    *digest = idm_draw(checkpoint, metrics);
    return IDM_OK;
}

idm_status idm_selftest_training(int index, idm_comm *comm, const idm_trainer_options *options,
                                 const char *directory, idm_check *check, idm_error *error) {
    const struct training *training = &trainings[index];
    *check = (idm_check){.name = training->name, .pinned = training->pinned};
    size_t count = 0;
    while (count < MAX_OVERRIDES && training->overrides[count]) count++;
    const idm_run_options run = {.size = sizeof run, .directory = directory, .overwrite = 1};
    idm_config *config = NULL;
    idm_status status = idm_agree(
        comm, idm_config_parse(base_config, "selftest", training->overrides, count, &config, error),
        error);
    if (status == IDM_OK) status = idm_run(config, comm, options, &run, error);
    idm_config_destroy(config);
    IDM_TRY(status);
    IDM_TRY(idm_agree(comm, comm->rank == 0 ? digest_run(directory, &check->found, error) : IDM_OK,
                      error));
    return idm_comm_broadcast(comm, &check->found, sizeof check->found, 0, error);
}
