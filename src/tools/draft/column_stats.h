/* Gathers the statistics of each column, from which `idembed init` drafts a config. Every sample is
 * read, and memory stays bounded. */
#ifndef IDM_TOOLS_DRAFT_COLUMN_STATS_H
#define IDM_TOOLS_DRAFT_COLUMN_STATS_H

#include "config/arena.h"
#include "config/config.h"
#include "tools/draft/tally.h"

/* A cell of one of the training samples that were drawn at random. */
typedef struct idm_drawn_cell {
    uint64_t key; /* what split_by makes of it, which depends on its value and not its spelling */
    float number; /* NaN if it is none */
    bool filled;
} idm_drawn_cell;

/* Counts the cells of a column that have one kind of fault. The texts describe the first of
 * them. */
typedef struct idm_cell_faults {
    int64_t count;
    const char *message; /* for an error */
    const char *remark;  /* for a comment on the column, with the file's name alone */
} idm_cell_faults;

typedef struct idm_profile {
    const char *name;
    int64_t position;            /* in the first file, from 0 */
    struct idm_profile *weights; /* the column named as this one's weights, or NULL */
    const char *separator;       /* between a cell's values; NULL for the default */
    bool exact;                  /* its cells can only be read with `spelling: exact` */
    bool is_label;
    idm_arena *arena; /* the column's own, since columns are read side by side */

    /* These record what would stop training, in any split. */
    const char *unreadable; /* NULL, or why the config cannot name the column */
    idm_cell_faults not_a_number, rounded, unpaired;
    idm_cell_faults
        uncut;         /* cells that cannot be cut into values with that separator and spelling */
    int64_t ambiguous; /* of the cells that are no number, those like 1,234 that may be two */
    struct idm_list_evidence *list_evidence;

    /* The other fields describe the training files. An array of two has one count for each
     * label. */
    int64_t filled[2]; /* cells that are not missing */
    int64_t bags;      /* cells with several values */
    int64_t values, spaces;
    bool signed_weights; /* some weight of its values is negative */
    idm_tally tally;
    idm_drawn_cell *drawn[2];

    int64_t numbers, fractions, negatives;
    int64_t digit_codes; /* integers with a leading zero, or too long for a count */
    int64_t amounts;     /* numbers with a currency or thousands marks */
    int64_t rises, ties; /* numbers above the one before, and equal to it */
    double last, least, most;
    double power_sums[3]; /* of the numbers, their squares and their cubes */
} idm_profile;

/* What one task's labels have shown. */
typedef struct idm_label_stats {
    const char *fault; /* the first reason why its numbers cannot be labels of bce, or NULL */
    int64_t file, zero_line, minus_line; /* the lines of that file's first labels 0 and -1 */
    float
        threshold; /* with mse, the numbers above it count as positive in the columns' statistics */
    /* These describe the training files. */
    int64_t count, positives,
        others;                   /* of labels that are not missing; others are not -1, 0 or 1 */
    float values[3], first_other; /* the first distinct ones */
    int value_count;
    bool has_several_others;
    double sum;
} idm_label_stats;

typedef struct idm_column_stats {
    idm_data_format format;
    idm_profile *columns;
    int64_t column_count;
    idm_task_config *tasks;  /* with the columns' own names; the first labels the statistics */
    idm_label_stats *labels; /* of each task */
    int64_t task_count;
    int64_t samples, labelled[2]; /* of the training files */
    int64_t test_samples;
    int64_t most_drawn;   /* samples of each label */
    int64_t *drawn_at[2]; /* the position of each drawn sample among all */
    idm_arena *arena;
} idm_column_stats;

/* Reads the train and test splits of `given`, whose label may be NULL for Criteo's layout. Fails
 * where training would, whichever columns it used. Release `stats` either way. */
IDM_NODISCARD idm_status idm_gather_column_stats(const idm_config *given, idm_column_stats *stats,
                                                 idm_error *error);
void idm_column_stats_release(idm_column_stats *stats);

static inline int64_t idm_filled_cells(const idm_profile *column) {
    return column->filled[0] + column->filled[1];
}

static inline bool idm_has_list_separator(const idm_profile *column) {
    return column->separator && *column->separator != '|';
}

static inline int64_t idm_drawn_samples(const idm_column_stats *stats, int label) {
    return idm_min(stats->labelled[label], stats->most_drawn);
}

#endif
