/* Makes an MPI library accept the simulator's device pointers; see docs/simulator.md.
 *
 * Invariant: device memory is read when a call is made and written when it completes, and deferred
 * stream work is never run, so a missing synchronisation shows as it would on a real network. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* A buffer as MPI sees it. For host memory, `device` is null and `host` is the caller's pointer. */
typedef struct {
    void *host;
    const void *device;
    size_t size;
} Staged;

typedef struct Transfer {
    MPI_Request request;
    Staged buffer;
    int receives;
    int index; /* in the array that is being waited for */
    struct Transfer *next;
} Transfer;

enum { INVALID_CONTEXT = 201 };

static atomic_long device_calls;
static Transfer *transfers;
static pthread_mutex_t transfers_lock = PTHREAD_MUTEX_INITIALIZER;

int MPIX_Query_cuda_support(void) { return 1; }

int MPIX_GPU_query_support(int kind, int *is_supported) {
    *is_supported = kind == 0;
    return MPI_SUCCESS;
}

static _Noreturn void fail(const char *cause) {
    fprintf(stderr, "cuda-aware-mpi: %s\n", cause);
    PMPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

static void *allocate(size_t size) {
    void *memory = malloc(size);
    if (!memory) fail("out of memory");
    return memory;
}

/* A real library works in the calling thread's context. */
static int has_context(void) {
    int device;
    void *simulator = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    int (*current_device)(int *) = simulator ? dlsym(simulator, "cuCtxGetDevice") : NULL;
    return current_device && current_device(&device) != INVALID_CONTEXT;
}

static void copy(const char *entry, const void *to, const void *from, size_t size) {
    void *simulator = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    int (*function)(const void *, const void *, size_t) = simulator ? dlsym(simulator, entry) : NULL;
    if (!function) fail("the simulator is not loaded");
    if (!has_context()) fail("a device buffer is used with no current context");
    if (function(to, from, size)) fail("a device buffer cannot be copied");
    dlclose(simulator);
}

/* The range of Memory::of_device, which leaves out MPI_IN_PLACE. */
static int on_device(const void *pointer) {
    uintptr_t region = (uintptr_t)pointer >> 50;
    return region >= 4 && region < 20;
}

static Staged stage(const void *pointer, size_t count, MPI_Datatype type, int is_read) {
    if (!on_device(pointer) || count == 0) return (Staged){(void *)pointer, NULL, 0};
    int size;
    MPI_Aint start, extent;
    PMPI_Type_size(type, &size);
    PMPI_Type_get_extent(type, &start, &extent);
    if (start != 0 || extent != size) fail("only contiguous types can be in device memory");
    Staged staged = {allocate(count * size), pointer, count * size};
    if (is_read) copy("stencilcSimulatorRead", staged.host, pointer, staged.size);
    return staged;
}

static void unstage(Staged staged, size_t received) {
    if (!staged.device) return;
    if (received) copy("stencilcSimulatorWrite", staged.device, staged.host, received);
    free(staged.host);
}

static void remember(Transfer transfer) {
    Transfer *entry = allocate(sizeof *entry);
    pthread_mutex_lock(&transfers_lock);
    transfer.next = transfers;
    *(transfers = entry) = transfer;
    pthread_mutex_unlock(&transfers_lock);
}

static int started(int result, MPI_Request *request, Staged buffer, int receives) {
    if (buffer.device) {
        device_calls++;
        remember((Transfer){.request = *request, .buffer = buffer, .receives = receives});
    }
    return result;
}

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
    Staged buffer = stage(data, to == MPI_PROC_NULL ? 0 : count, type, 1);
    return started(PMPI_Isend(buffer.host, count, type, to, tag, comm, request), request, buffer, 0);
}

int MPI_Irecv(void *data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Request *request) {
    Staged buffer = stage(data, from == MPI_PROC_NULL ? 0 : count, type, 0);
    return started(PMPI_Irecv(buffer.host, count, type, from, tag, comm, request), request, buffer, 1);
}

/* Takes the transfers of these requests off the list, before MPI can reuse their handles. */
static Transfer *claim(int count, const MPI_Request requests[]) {
    Transfer *claimed = NULL;
    pthread_mutex_lock(&transfers_lock);
    for (int index = 0; index < count; index++) {
        Transfer **link = &transfers;
        while (*link && (*link)->request != requests[index]) link = &(*link)->next;
        Transfer *found = *link;
        if (!found) continue;
        *link = found->next;
        found->index = index;
        found->next = claimed;
        claimed = found;
    }
    pthread_mutex_unlock(&transfers_lock);
    return claimed;
}

/* Waits if `done` is null, and otherwise tests. `wanted` is null if the statuses are ignored. */
static int complete(int count, MPI_Request requests[], int *done, MPI_Status wanted[]) {
    Transfer *claimed = claim(count, requests);
    MPI_Status own[count + 1], *statuses = wanted ? wanted : own;
    int result = done ? PMPI_Testall(count, requests, done, statuses) : PMPI_Waitall(count, requests, statuses);
    while (claimed) {
        Transfer transfer = *claimed;
        free(claimed);
        claimed = transfer.next;
        if (done && !*done) {
            remember(transfer);
            continue;
        }
        MPI_Count received = 0;
        if (transfer.receives && result == MPI_SUCCESS) PMPI_Get_elements_x(&statuses[transfer.index], MPI_BYTE, &received);
        unstage(transfer.buffer, received);
    }
    return result;
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) {
    return complete(1, request, NULL, status == MPI_STATUS_IGNORE ? NULL : status);
}

int MPI_Test(MPI_Request *request, int *done, MPI_Status *status) {
    return complete(1, request, done, status == MPI_STATUS_IGNORE ? NULL : status);
}

int MPI_Waitall(int count, MPI_Request requests[], MPI_Status statuses[]) {
    return complete(count, requests, NULL, statuses == MPI_STATUSES_IGNORE ? NULL : statuses);
}

int MPI_Testall(int count, MPI_Request requests[], int *done, MPI_Status statuses[]) {
    return complete(count, requests, done, statuses == MPI_STATUSES_IGNORE ? NULL : statuses);
}

static int rank_in(MPI_Comm comm) {
    int rank;
    PMPI_Comm_rank(comm, &rank);
    return rank;
}

static size_t ranks_in(MPI_Comm comm) {
    int ranks;
    PMPI_Comm_size(comm, &ranks);
    return ranks;
}

/* Ends a collective. `defined` is false where MPI leaves the result alone. */
static int finish(int result, Staged in, Staged out, int defined) {
    if (in.device || out.device) device_calls++;
    unstage(in, 0);
    unstage(out, defined && result == MPI_SUCCESS ? out.size : 0);
    return result;
}

int MPI_Reduce(const void *send, void *receive, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm) {
    Staged in = stage(send, count, type, 1);
    Staged out = stage(receive, rank_in(comm) == root ? count : 0, type, send == MPI_IN_PLACE);
    return finish(PMPI_Reduce(in.host, out.host, count, type, op, root, comm), in, out, 1);
}

#define REDUCTION(name, defined)                                                                              \
    int MPI_##name(const void *send, void *receive, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) { \
        Staged in = stage(send, count, type, 1), out = stage(receive, count, type, send == MPI_IN_PLACE);     \
        return finish(PMPI_##name(in.host, out.host, count, type, op, comm), in, out, defined);               \
    }
REDUCTION(Allreduce, 1)
REDUCTION(Scan, 1)
REDUCTION(Exscan, rank_in(comm) != 0)

int MPI_Bcast(void *data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    int is_root = rank_in(comm) == root;
    Staged buffer = stage(data, count, type, is_root);
    return finish(PMPI_Bcast(buffer.host, count, type, root, comm), (Staged){0}, buffer, !is_root);
}

/* In place, only this rank's part of a gathered buffer is input; the rest may never have been written. */
static Staged stage_gathered(const void *send, void *receive, int count, MPI_Datatype type, MPI_Comm comm) {
    Staged out = stage(receive, count * ranks_in(comm), type, 0);
    size_t part = out.size / ranks_in(comm), offset = part * rank_in(comm);
    if (out.device && send == MPI_IN_PLACE)
        copy("stencilcSimulatorRead", (char *)out.host + offset, (const char *)receive + offset, part);
    return out;
}

int MPI_Gather(const void *send, int send_count, MPI_Datatype send_type, void *receive, int count, MPI_Datatype type,
               int root, MPI_Comm comm) {
    Staged in = stage(send, send_count, send_type, 1);
    Staged out = stage_gathered(send, receive, rank_in(comm) == root ? count : 0, type, comm);
    return finish(PMPI_Gather(in.host, send_count, send_type, out.host, count, type, root, comm), in, out, 1);
}

int MPI_Allgather(const void *send, int send_count, MPI_Datatype send_type, void *receive, int count,
                  MPI_Datatype type, MPI_Comm comm) {
    Staged in = stage(send, send_count, send_type, 1), out = stage_gathered(send, receive, count, type, comm);
    return finish(PMPI_Allgather(in.host, send_count, send_type, out.host, count, type, comm), in, out, 1);
}

int MPI_Scatter(const void *send, int send_count, MPI_Datatype send_type, void *receive, int count, MPI_Datatype type,
                int root, MPI_Comm comm) {
    Staged in = stage(send, rank_in(comm) == root ? send_count * ranks_in(comm) : 0, send_type, 1);
    Staged out = stage(receive, count, type, 0);
    return finish(PMPI_Scatter(in.host, send_count, send_type, out.host, count, type, root, comm), in, out, 1);
}

int MPI_Alltoall(const void *send, int send_count, MPI_Datatype send_type, void *receive, int count, MPI_Datatype type,
                 MPI_Comm comm) {
    Staged in = stage(send, send_count * ranks_in(comm), send_type, 1);
    Staged out = stage(receive, count * ranks_in(comm), type, send == MPI_IN_PLACE);
    return finish(PMPI_Alltoall(in.host, send_count, send_type, out.host, count, type, comm), in, out, 1);
}

int MPI_Finalize(void) {
    /* A real library frees its streams and mappings here, in the context that it has met. */
    if (device_calls && !has_context()) fail("the context was released before MPI_Finalize");
    const char *path = getenv("STENCILC_SHIM_LOG");
    if (path) {
        FILE *log = fopen(path, "a");
        if (!log || fprintf(log, "%ld\n", (long)device_calls) < 0 || fclose(log)) fail("cannot write STENCILC_SHIM_LOG");
    }
    return PMPI_Finalize();
}
