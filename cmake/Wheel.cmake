# What `pip install` puts beside the Python sources. `run_path` comes from Install.cmake.

# A wheel holds no symbolic links, so the library has no version in its name.
set_property(TARGET idembed_shared PROPERTY VERSION)
set_property(TARGET idembed_shared PROPERTY SOVERSION)
set_property(TARGET idembed_shared idembed_program APPEND PROPERTY INSTALL_RPATH ${run_path})
install(TARGETS idembed_shared DESTINATION idembed)
install(TARGETS idembed_program DESTINATION idembed/bin)
if(IDM_HAVE_PARQUET)
  idm_install_parquet(idembed/bin)
  set_property(TARGET idembed_program APPEND PROPERTY INSTALL_RPATH $ORIGIN)
endif()
