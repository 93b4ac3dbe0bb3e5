pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET GLOBAL libzstd)

idm_module(idm_data
  SOURCES data.c shuffle.c synthetic.c text.c transform.c zipf.c
  USES PkgConfig::JANSSON PkgConfig::XXHASH PkgConfig::ZSTD ZLIB::ZLIB)
