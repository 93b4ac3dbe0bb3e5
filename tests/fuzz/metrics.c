/* The metrics.jsonl that a resumed run reads back. */
#include "run/logs.h"
#include "tests/fuzz/fuzz.h"

bool fuzz_metrics(fuzz_input input) {
    idm_task_config task = {.name = "a"};
    const idm_config config = {.tasks = &task,
                               .task_count = 1,
                               .lists_tasks = input.size % 2,
                               .train = {.target_auc = 0.9, .patience = 1}};
    idm_standing standing = IDM_NO_STANDING;
    const idm_survey_request request = {
        .step = 4, .eval_every = 1, .lines = 2, .config = &config, .standing = &standing};
    idm_survey survey;
    write_input("metrics.jsonl", input);
    require(idm_log_survey("metrics.jsonl", &request, &survey, NULL) == IDM_OK);
    require(survey.bytes >= 0 && survey.bytes <= survey.bytes_with_evaluations &&
            survey.bytes_with_evaluations <= input.size);
    const idm_verdict verdict = standing.verdict;
    require(verdict.best <= request.step && verdict.at_target <= request.step &&
            verdict.patience_over <= request.step);
    require((verdict.best >= 0) == (standing.best_figures != NULL));
    idm_standing_release(&standing);
    return verdict.best >= 0;
}
