/* The checks of `idembed selftest`. Each has a digest that numerics version 1 fixes for good. */
#ifndef IDM_TOOLS_SELFTEST_CHECKS_H
#define IDM_TOOLS_SELFTEST_CHECKS_H

#include "idembed/idembed.h"

typedef struct idm_check {
    const char *name;
    uint64_t pinned, found;
} idm_check;

int idm_selftest_op_count(void);
int idm_selftest_training_count(void);

/* Each of these runs check number `index`, and sets its name and pinned digest even if it fails. */

IDM_NODISCARD idm_status idm_selftest_op(int index, const idm_engine *engine, idm_check *check,
                                         idm_error *error);

/* Collective, with one status and one result on all ranks. The run goes to `directory`. */
IDM_NODISCARD idm_status idm_selftest_training(int index, idm_comm *comm,
                                               const idm_trainer_options *options,
                                               const char *directory, idm_check *check,
                                               idm_error *error);

#endif
