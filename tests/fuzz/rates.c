/* The value of --rates. */
#include <stdlib.h>

#include "cli/rates_text.h"
#include "tests/fuzz/fuzz.h"

bool fuzz_rates(fuzz_input input) {
    char *list = copy_of(input);
    idm_rates rates = {0};
    idm_error error = {0};
    const idm_status status =
        idm_take_rates(&(idm_option){"--rates", .target = &rates}, list, &error);
    free(list);
    if (status != IDM_OK) {
        require_refusal(status, IDM_ERR_INVALID, &error);
        return false;
    }
    int stated = 0;
    for (int i = 0; i < IDM_RATE_COUNT; i++) {
        require(rates.of[i] == 0.0 || (rates.of[i] >= 1e-12 && rates.of[i] <= 1e21));
        stated += rates.of[i] != 0.0;
    }
    require(stated > 0);
    return true;
}
