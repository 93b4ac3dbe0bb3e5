/* From the cells of one feature to its bag, in the layout of packed.h. Text files and columns in
 * memory are both read through here. */
#ifndef IDM_DATA_BAGS_H
#define IDM_DATA_BAGS_H

#include "data/canonical.h"
#include "data/header.h"
#include "data/lists.h"
#include "data/portable.h"
#include "data/values.h"

/* What is wrong with a cell. The caller knows where the cell is. */
typedef struct idm_cell_fault {
    int64_t input;
    idm_span value;
    idm_error why; /* for IDM_ERR_DATA, the end of a sentence about the value */
} idm_cell_fault;

/* Fills in the fault, and returns IDM_ERR_DATA. `why` may be the fault's own message. */
idm_status idm_refuse_value(idm_cell_fault *fault, int64_t input, idm_span value, const char *why);

/* Replaces the fault's `why` by the whole sentence, which begins with the value. */
const char *idm_fault_sentence(idm_cell_fault *fault);

typedef struct idm_bag_rule {
    idm_id_rule ids;
    int64_t row_bytes, max_length;
    bool weighted, exact;
    const char *separator;
    /* The next feature, from this one on, to which idm_parse_single_id does not apply: it has
     * weights or a separator, or the config asks for portable ids. */
    int64_t simple_end;
} idm_bag_rule;

/* A trimmed cell and its values. */
typedef struct idm_bag_cell {
    idm_span text;
    idm_values values;
} idm_bag_cell;

typedef struct idm_bag_packer {
    const idm_config *config;
    idm_bag_rule *rules; /* by feature */
    idm_bag_cell ids, weights;
    /* If set, it has a number for each weight, which counts in place of the text unless NaN. */
    const float *known_weights;
    idm_buffer spelling;
    idm_cell_fault fault; /* of the last call that failed */
} idm_bag_packer;

/* Release the packer even if this fails. */
IDM_NODISCARD idm_status idm_bag_packer_init(idm_bag_packer *packer, const idm_config *config,
                                             idm_error *error);
void idm_bag_packer_release(idm_bag_packer *packer);

/* These split a feature's trimmed cells, that of the ids first. A caller that has the values
 * already sets them itself. `form_known` is as in idm_values. */
IDM_NODISCARD idm_status idm_split_ids(idm_bag_packer *packer, int64_t feature, idm_span cell,
                                       bool form_known);
IDM_NODISCARD idm_status idm_split_weights(idm_bag_packer *packer, int64_t feature, idm_span cell,
                                           bool form_known);

/* Appends the bag of the values that the packer has, in the config's id_form, and adds its size to
 * `*ids`. `notation` is that of the weights. It leaves room in `out` for one id of each later
 * feature. */
IDM_NODISCARD idm_status idm_pack_bag(idm_bag_packer *packer, int64_t feature,
                                      const idm_notation *notation, idm_buffer *out, int64_t *ids);

typedef struct idm_found_row {
    uint64_t row;
    bool found;
} idm_found_row;

/* The part of idm_parse_single_id that is not worth inlining. */
idm_found_row idm_row_of_plain_id(idm_span cell, const idm_id_rule *rule);

/* A shortcut for a feature with neither weights nor a separator. It gives the row of a trimmed cell
 * that is one id in its canonical spelling, or false to leave the cell to the general rules. A gap
 * gives any row. */
IDM_INLINE bool idm_parse_single_id(idm_span cell, const idm_bag_rule *rule, uint64_t *row) {
    if (rule->ids.mapping == IDM_IDS_HASH && idm_is_plain_phrase(cell)) {
        *row = idm_hash_to_row(cell, &rule->ids);
        return true;
    }
    if (cell.length == 0 || idm_parse_digits_id(cell, &rule->ids, row)) return true;
    const idm_found_row plain = idm_row_of_plain_id(cell, &rule->ids);
    *row = plain.row;
    return plain.found;
}

/* Writes a bag of 0 or 1 ids, since gaps are too common to branch on. Returns where it ends. */
IDM_INLINE char *idm_put_single_id(char *at, const idm_bag_rule *rule, int64_t count,
                                   uint64_t row) {
    *at = (char)count;
    memcpy(at + 1, &row, sizeof row);
    return at + 1 + count * rule->row_bytes;
}

/* Both shortcuts in one, for a portable sample. Returns where the bag ends, or NULL to leave the
 * cell to the general rules. */
IDM_INLINE char *idm_put_single_portable_id(char *at, const idm_bag_rule *rule, idm_span cell) {
    *at++ = (char)(cell.length > 0);
    if (cell.length == 0) return at;
    uint64_t row = 0;
    if (rule->ids.mapping != IDM_IDS_HASH
            ? !idm_parse_single_id(cell, rule, &row)
            : !idm_is_plain_phrase(cell) && !idm_parse_digits(cell, &row) && !idm_is_plain_id(cell))
        return NULL;
    return idm_put_portable_id(at, idm_without_zero_decimals(cell), &rule->ids);
}

#endif
