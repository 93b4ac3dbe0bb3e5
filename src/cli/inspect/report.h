/* What a safetensors file holds, as the JSON that docs/reference/checkpoints.md describes. */
#ifndef IDM_CLI_INSPECT_REPORT_H
#define IDM_CLI_INSPECT_REPORT_H

#include "checkpoint/reader.h"

/* Reads every value once. Damage that leaves the file readable is listed in the report. */
IDM_NODISCARD idm_status idm_inspect_report(const idm_reader *reader, json_t **out,
                                            idm_error *error);

/* For people, on standard output. */
void idm_inspect_print(json_t *report);

#endif
