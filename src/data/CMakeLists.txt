pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET GLOBAL libzstd)

idm_module(idm_data FOLDER .
  USES PkgConfig::JANSSON PkgConfig::XXHASH PkgConfig::ZSTD ZLIB::ZLIB)
