#include "config/names.h"

#include "config/config.h"

const char *const idm_format_names[] = {"csv",      "criteo",  "synthetic", "prepared",
                                        "torchrec", "parquet", NULL};
const char *const idm_id_mapping_names[] = {"hash", "index", "mod", NULL};
const char *const idm_model_names[] = {"dlrm", "dcnv2", "deepfm", "mlp", NULL};
const char *const idm_loss_names[] = {"bce", "mse", NULL};
const char *const idm_init_names[] = {"xavier", "torch", "torchrec", NULL};
const char *const idm_products_names[] = {"fp32", "rounded", NULL};
const char *const idm_spelling_names[] = {"canonical", "exact", NULL};
const char *const idm_comparison_names[] = {">=", "<=", ">", "<", NULL};
const char *const idm_transform_names[] = {"none", "log1p", "standardize", NULL};
const char *const idm_distribution_names[] = {"uniform", "zipf", NULL};
const char *const idm_dtype_names[] = {"fp32", "fp16", "bf16", NULL};
const char *const idm_pooling_names[] = {"sum", "mean", "sqrtn", "max", NULL};
const char *const idm_optimizer_names[] = {"sgd", "adagrad", "rowwise_adagrad", "adam", NULL};

const char *idm_split_name(idm_split split) {
    return split == IDM_TRAIN ? "train" : split == IDM_VALIDATION ? "validation" : "test";
}

int64_t idm_criteo_column(const char *name) {
    static const char *const columns[IDM_CRITEO_COLUMNS] = {
        "label", "I1",  "I2",  "I3",  "I4",  "I5",  "I6",  "I7",  "I8",  "I9",
        "I10",   "I11", "I12", "I13", "C1",  "C2",  "C3",  "C4",  "C5",  "C6",
        "C7",    "C8",  "C9",  "C10", "C11", "C12", "C13", "C14", "C15", "C16",
        "C17",   "C18", "C19", "C20", "C21", "C22", "C23", "C24", "C25", "C26"};
    for (int64_t i = 0; i < IDM_CRITEO_COLUMNS; i++)
        if (strcmp(name, columns[i]) == 0) return i;
    return -1;
}
