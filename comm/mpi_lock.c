#include "comm/mpi_lock.h"

#include <mpi.h>
#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int level;

static void ask_for_level(void) { MPI_Query_thread(&level); }

void idm_mpi_lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, ask_for_level);
    if (level == MPI_THREAD_SERIALIZED) pthread_mutex_lock(&mutex);
}

void idm_mpi_unlock(void) {
    if (level == MPI_THREAD_SERIALIZED) pthread_mutex_unlock(&mutex);
}
