/* Makes a context with the core library alone. */
#include <stdio.h>

#include <idembed/context.h>

int main(void) {
    const idm_context_options options = {.size = sizeof options, .device = "cpu", .threads = 2};
    idm_context *context = NULL;
    idm_error error;
    if (idm_context_create(NULL, &options, &context, &error) != IDM_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    printf("%d threads\n", idm_context_rank_info(context, 0)->threads);
    idm_context_destroy(context);
    return 0;
}
