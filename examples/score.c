/* Scores one row with a trained model, as a server would. It needs no MPI.
 *
 *     score RUN COLUMN=VALUE...
 *     score runs/a user_id=7 'genres=Drama|War' age=31
 */
#include <idembed/scorer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_COLUMNS = 256 };

int main(int argc, char **argv) {
    const int count = argc - 2;
    if (count < 0 || count > MOST_COLUMNS) {
        fputs("usage: score RUN COLUMN=VALUE...\n", stderr);
        return 2;
    }
    /* Each column is an array, here of one string. */
    const char *cells[MOST_COLUMNS];
    idm_column columns[MOST_COLUMNS];
    for (int i = 0; i < count; i++) {
        char *name = argv[i + 2], *equals = strchr(name, '=');
        if (equals) *equals = '\0';
        cells[i] = equals ? equals + 1 : NULL;
        columns[i] = (idm_column){
            .size = sizeof *columns, .name = name, .values = &cells[i], .type = IDM_COLUMN_TEXT};
    }

    /* A server creates the scorer once, and then calls it from all of its threads. */
    idm_scorer *scorer = NULL;
    idm_error error;
    idm_status status = idm_scorer_create(argv[1], NULL, &scorer, &error);
    const int64_t tasks = scorer ? idm_scorer_task_count(scorer) : 1;
    float *predictions = calloc((size_t)tasks, sizeof *predictions);
    if (status == IDM_OK)
        status = idm_scorer_predict(scorer, columns, count, 1, predictions, &error);
    if (status != IDM_OK) fprintf(stderr, "score: %s\n", error.message);
    for (int64_t task = 0; status == IDM_OK && task < tasks; task++)
        printf("%.9g%c", (double)predictions[task], task + 1 < tasks ? ',' : '\n');
    free(predictions);
    idm_scorer_destroy(scorer);
    return status == IDM_OK ? 0 : 1;
}
