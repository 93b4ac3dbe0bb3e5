#include "idembed/version.h"

const char *idm_version(void) { return IDM_VERSION; }

int idm_numerics_version(void) { return IDM_NUMERICS_VERSION; }
