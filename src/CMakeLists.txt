idm_module(idm_base
  SOURCES base/error.c base/files.c base/float_mode.c base/host.c base/threads.c base/version.c
  USES Threads::Threads m)

add_subdirectory(config)
add_subdirectory(data)
