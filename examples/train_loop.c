/* A program of one's own over the library: train_loop CONFIG CHECKPOINT, with or without mpirun. */
#include <idembed/idembed.h>
#include <idembed/mpi.h>
#include <stdio.h>

static idm_status train(idm_trainer *trainer, int speaks, const char *checkpoint,
                        idm_error *error) {
    idm_status status = IDM_OK;
    while (status == IDM_OK && idm_trainer_steps_done(trainer) < idm_trainer_steps_planned(trainer))
        status = idm_trainer_step(trainer, NULL, error);
    idm_evaluation result = {.size = sizeof result};
    if (status == IDM_OK) status = idm_trainer_evaluate(trainer, "test", &result, error);
    if (status == IDM_OK && speaks) printf("test AUC %.4f\n", result.auc);
    return status == IDM_OK ? idm_trainer_save(trainer, checkpoint, error) : status;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: train_loop CONFIG CHECKPOINT\n", stderr);
        return 2;
    }
    int provided = 0, rank = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    idm_error error;
    idm_comm *world = NULL;
    idm_config *config = NULL;
    idm_trainer *trainer = NULL;
    idm_status status = idm_comm_create_mpi(MPI_COMM_WORLD, &world, &error);
    /* Loading is local, so a rank that fails has to tell the others. */
    if (status == IDM_OK)
        status = idm_comm_agree(world, idm_config_load(argv[1], NULL, 0, &config, &error), &error);
    if (status == IDM_OK) status = idm_trainer_create(config, world, NULL, &trainer, &error);
    if (status == IDM_OK) status = train(trainer, rank == 0, argv[2], &error);

    if (status != IDM_OK && (rank == 0 || status == IDM_ERR_COMM))
        fprintf(stderr, "%s\n", error.message);
    if (status == IDM_ERR_COMM) MPI_Abort(MPI_COMM_WORLD, 1);
    idm_trainer_destroy(trainer);
    idm_config_destroy(config);
    idm_comm_destroy(world);
    MPI_Finalize();
    return status != IDM_OK;
}
