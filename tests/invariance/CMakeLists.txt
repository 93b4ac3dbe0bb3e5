file(GLOB variants CONFIGURE_DEPENDS variants*.c)
idm_backend_test(test_matrix RANKS 7 SOURCES test_matrix.c ${variants}
  USES MPI::MPI_C PkgConfig::XXHASH PkgConfig::JANSSON)

idm_test(test_steady RANKS 3 SOURCES test_steady.c USES idembed idm_counted_allocations MPI::MPI_C)
target_link_options(test_steady PRIVATE LINKER:--wrap=snprintf LINKER:--wrap=vsnprintf)

if(IDM_STANDINS)
  idm_test(test_shape RANKS 3 SOURCES test_shape.c USES idembed_standin MPI::MPI_C PkgConfig::JANSSON)
  target_link_options(test_shape PRIVATE LINKER:--wrap=idm_lookup_begin_distribute
    LINKER:--wrap=idm_comm_exchange LINKER:--wrap=idm_comm_begin_exchange)
endif()
