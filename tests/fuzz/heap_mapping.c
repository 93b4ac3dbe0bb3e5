/* ASan does not see a read past the end of a mapped file, so the linker has the readers map copies
 * on the heap instead. */
#include <stdlib.h>
#include <string.h>

#include "data/mapping.h"
#include "tests/fuzz/fuzz.h"

idm_status __real_idm_map_file(const char *path, idm_mapping *mapping, idm_error *error);
void __real_idm_unmap_file(idm_mapping *mapping);

idm_status __wrap_idm_map_file(const char *path, idm_mapping *mapping, idm_error *error) {
    IDM_TRY(__real_idm_map_file(path, mapping, error));
    char *copy = malloc((size_t)mapping->size);
    require(copy);
    mapping->bytes = memcpy(copy, mapping->bytes, (size_t)mapping->size);
    return IDM_OK;
}

void __wrap_idm_unmap_file(idm_mapping *mapping) {
    free((void *)mapping->bytes);
    __real_idm_unmap_file(mapping);
}
