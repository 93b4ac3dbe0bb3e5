add_library(checkpoint_model OBJECT model.c)
target_link_libraries(checkpoint_model PUBLIC idm_reference PkgConfig::CMOCKA PkgConfig::JANSSON)

idm_backend_test(test_checkpoint_ranks RANKS 4 SOURCES test_ranks.c USES checkpoint_model MPI::MPI_C)
idm_test(test_checkpoint_damage SOURCES test_damage.c USES checkpoint_model idembed)
idm_backend_test(test_checkpoint_contents RANKS 3 SOURCES test_contents.c USES MPI::MPI_C)
idm_backend_test(test_checkpoint_keyed RANKS 3 SOURCES test_keyed.c USES MPI::MPI_C)
