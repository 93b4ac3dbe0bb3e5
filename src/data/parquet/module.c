#include "data/parquet/module.h"

#include <dlfcn.h>

#include "base/error.h"

#define QUOTED(name) #name
#define NAME_OF(symbol) QUOTED(symbol)

/* The run path of the program or the library leads to the module. */
idm_status idm_parquet_load(const idm_parquet_module **out, idm_error *error) {
    void *library = dlopen("libidembed_parquet.so", RTLD_LAZY | RTLD_LOCAL);
    *out = library ? dlsym(library, NAME_OF(IDM_PARQUET_SYMBOL)) : NULL;
    if (*out) return IDM_OK;
    return idm_fail(error, IDM_ERR_INVALID,
                    "Parquet needs idembed's module for Apache Arrow, which did not load (%s); run "
                    "scripts/quickstart, or `pip install pyarrow` and then configure and build "
                    "idembed again",
                    dlerror());
}

idm_status idm_parquet_require(idm_error *error) {
    const idm_parquet_module *module = NULL;
    return idm_parquet_load(&module, error);
}
