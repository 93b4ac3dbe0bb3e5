/* The tensors that a table has in a checkpoint, and the way between them and a rank's store.
 *
 * A keyed table's tensors are in canonical order, so each rank has a range of their rows. */
#ifndef IDM_TABLES_FILE_TABLES_H
#define IDM_TABLES_FILE_TABLES_H

#include "checkpoint/checkpoint.h"
#include "checkpoint/stored_table.h"
#include "idembed/tables.h"
#include "tables/sorted_keys.h"

/* The values of the tensor IDM_KEY_TOTALS. Those admitted are the rows and the evicted. */
enum { IDM_TOTAL_EVICTED, IDM_TOTAL_IDS, IDM_TOTAL_UNKNOWN_IDS, IDM_SAVED_TOTALS };

/* Start it zeroed, with the first four fields set. */
typedef struct idm_saved_table {
    idm_tables *tables;
    int64_t table;
    bool has_state;         /* and not only the weights, with any keys */
    int64_t updates_tensor; /* the place in the list of the set's count of updates, or -1 */

    /* The rest is for a keyed table. Arrays of two are for its rows, and for the ids that wait. */
    int64_t key_tensors[IDM_KEY_TENSOR_COUNT]; /* their places in the list */
    idm_extent *ranges[2];                     /* by rank */
    idm_sorted_keys sorted[2];                 /* only in a save */
    int64_t totals[IDM_SAVED_TOTALS];
} idm_saved_table;

/* Adds the table's weights to `list`, or that `state` of theirs if its optimizer has it. The
 * weights bring a keyed table's other tensors along, all with no rows yet. `name` is that of the
 * weights, or NULL for tables.NAME.weight. */
void idm_list_table(idm_saved_table *table, const char *name, int state, idm_tensor_list *list);

void idm_saved_table_release(idm_saved_table *table);

bool idm_saved_table_is_keyed(const idm_saved_table *table);

/* The tables of one file, and the list that has their tensors. */
typedef struct idm_saved_tables {
    idm_saved_table *items;
    int64_t count;
    idm_tensor_list *list;
} idm_saved_tables;

/* These two are collective, with one status on all ranks. */

/* Comes before a save: sorts the keys, and gives the keyed tables' tensors their rows. */
IDM_NODISCARD idm_status idm_prepare_keys_to_save(const idm_saved_tables *tables, idm_error *error);

/* Comes before a load moves the rows, as in idm_load_options: checks the file's keys, and then puts
 * them in the place of the tables' own. `tables` is an idm_saved_tables. */
IDM_NODISCARD idm_status idm_load_keys(void *tables, const idm_located *file, bool *touched,
                                       idm_error *error);

#endif
