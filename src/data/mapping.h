/* A whole file, mapped for reading. */
#ifndef IDM_DATA_MAPPING_H
#define IDM_DATA_MAPPING_H

#include "base/files.h"
#include "base/integers.h"

typedef struct idm_mapping {
    const char *bytes; /* NULL if there are none */
    int64_t size;
    idm_file_identity identity;
} idm_mapping;

/* Unmap it either way. An empty file is an error. */
IDM_NODISCARD idm_status idm_map_file(const char *path, idm_mapping *mapping, idm_error *error);
void idm_unmap_file(idm_mapping *mapping);

#endif
