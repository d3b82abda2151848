/* Each rank prints its host and its job. With an argument they then wait to be killed. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
	int rank, sum;
	char host[256];
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	gethostname(host, sizeof host);
	printf("rank %d on %s in %s: sum %d\n", rank, host, getenv("PBS_JOBID"), sum);
	fflush(stdout);
	while (argc > 1)
		pause();
	return MPI_Finalize();
}
