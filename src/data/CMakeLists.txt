idm_module(idm_data FOLDER .
  USES PkgConfig::JANSSON PkgConfig::XXHASH PkgConfig::ZSTD ZLIB::ZLIB ${CMAKE_DL_LIBS})
