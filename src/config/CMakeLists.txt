idm_module(idm_config
  SOURCES arena.c config.c data_section.c document.c json.c names.c override.c reader.c spelling.c
  USES PkgConfig::YAML PkgConfig::JANSSON)
