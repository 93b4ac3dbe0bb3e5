/* The text of an evaluation and of predictions. A failed write shows in the stream's error flag. */
#ifndef IDM_CLI_PREDICT_RESULTS_H
#define IDM_CLI_PREDICT_RESULTS_H

#include <stdio.h>

#include "idembed/predict.h"

/* Prints an IDM_EVENT_EVALUATION as a JSON object, under the name `split`. */
void idm_print_evaluation(FILE *out, const char *split, const idm_event *event);

/* These two print a line of CSV: the kept columns or cells, and then the prediction. */
void idm_print_csv_header(FILE *out, const char *const *columns, size_t count);
void idm_print_prediction(FILE *out, const char *const *cells, size_t count, float probability);

#endif
