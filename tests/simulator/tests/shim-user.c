/* Two ranks make each call that the shim wraps, with device buffers, and check what arrives. */
#include <assert.h>
#include <dlfcn.h>
#include <mpi.h>
#include <stddef.h>

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *), cuCtxSynchronize(void);
int cuMemAlloc_v2(void **, size_t), cuMemsetD8_v2(void *, unsigned char, size_t);
int cuMemcpyHtoD_v2(void *, const void *, size_t), cuMemcpyDtoH_v2(void *, const void *, size_t);

static void *in, *out;

static void set(void *device, int first, int second) {
    assert(!cuMemcpyHtoD_v2(device, (int[]){first, second}, 8) && !cuCtxSynchronize());
}

/* Compares `out`, and clears it for the next call. */
static int received(int first, int second) {
    int host[2];
    assert(!cuMemcpyDtoH_v2(host, out, 8));
    set(out, 0, 0);
    return host[0] == first && host[1] == second;
}

int main(void) {
    int rank, done = 0;
    void *context;
    MPI_Request requests[2];
    MPI_Init(NULL, NULL);
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Comm_rank(world, &rank);
    int other = 1 - rank, (*is_cuda_aware)(void) = dlsym(dlopen(NULL, RTLD_NOW), "MPIX_Query_cuda_support");
    assert(is_cuda_aware() == 1);
    assert(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
    assert(!cuMemAlloc_v2(&in, 8) && !cuMemAlloc_v2(&out, 8));
    set(in, 1 + rank, 10 + rank);
    set(out, 0, 0);

    MPI_Reduce(in, out, 2, MPI_INT, MPI_SUM, 1, world);
    assert(received(3 * rank, 21 * rank));
    MPI_Allreduce(in, out, 2, MPI_INT, MPI_SUM, world);
    MPI_Allreduce(MPI_IN_PLACE, out, 2, MPI_INT, MPI_SUM, world);
    assert(received(6, 42));
    MPI_Scan(in, out, 1, MPI_INT, MPI_SUM, world);
    assert(received(rank ? 3 : 1, 0));
    MPI_Exscan(in, out, 2, MPI_INT, MPI_SUM, world);
    assert(received(rank, 10 * rank));
    MPI_Gather(in, 1, MPI_INT, out, 1, MPI_INT, 1, world);
    assert(received(rank, 2 * rank));
    MPI_Allgather(in, 1, MPI_INT, out, 1, MPI_INT, world);
    assert(received(1, 2));
    set(out, 5 + rank, 5 + rank);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, 1, MPI_INT, world);
    assert(received(5, 6));
    MPI_Scatter(in, 1, MPI_INT, out, 1, MPI_INT, 0, world);
    assert(received(rank ? 10 : 1, 0));
    MPI_Bcast(rank ? out : in, 2, MPI_INT, 0, world);
    assert(received(rank, 10 * rank));
    MPI_Alltoall(in, 1, MPI_INT, out, 1, MPI_INT, world);
    assert(rank ? received(10, 11) : received(1, 2));

    /* A short message leaves the rest of the buffer alone. */
    MPI_Irecv(out, 2, MPI_INT, other, 0, world, &requests[0]);
    MPI_Isend(in, 1, MPI_INT, other, 0, world, &requests[1]);
    while (!done) MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE);
    assert(received(1 + other, 0));

    /* Nothing waits for this fill, so the old values are sent. */
    assert(!cuMemsetD8_v2(in, 0, 8));
    MPI_Irecv(out, 2, MPI_INT, other, 0, world, &requests[0]);
    MPI_Isend(in, 2, MPI_INT, other, 0, world, &requests[1]);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    assert(received(1 + other, 10 + other));
    MPI_Allreduce(in, out, 2, MPI_INT, MPI_SUM, world);
    assert(received(0, 0));
    return MPI_Finalize();
}
