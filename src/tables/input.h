/* A caller's bags, checked and made ready for the routes. */
#ifndef IDM_TABLES_INPUT_H
#define IDM_TABLES_INPUT_H

#include "tables/tables.h"

/* Local. On the host backend, whose backward pass reads them again, the arrays of `lookup` are the
 * tables' own copies. `samples` receives the number of this rank's. */
IDM_NODISCARD idm_status idm_read_input(idm_tables *tables, const idm_tables_input *input,
                                        idm_batch_ids *lookup, idm_extent *samples,
                                        idm_error *error);

#endif
