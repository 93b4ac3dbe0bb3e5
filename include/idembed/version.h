#ifndef IDEMBED_VERSION_H
#define IDEMBED_VERSION_H

#include "idembed/status.h"

#define IDM_VERSION "0.1.0"

/* Runs with the same config, data and numerics version write the same bytes. */
#define IDM_NUMERICS_VERSION 1

IDM_BEGIN_C

/* IDM_VERSION and IDM_NUMERICS_VERSION of the library that is linked. */
IDM_API const char *idm_version(void);
IDM_API int idm_numerics_version(void);

IDM_END_C

#endif
