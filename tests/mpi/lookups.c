/* PMIx loses one of two lookups of a rank that overlap, so this program watches for any. */
#include "checks.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_bool is_watching;
static atomic_int under_way;
static atomic_int lookups;

int PMIx_Get(const void *process, const char *key, const void *info, size_t count, void *value)
{
    /* Open MPI 4.1 loads the library out of RTLD_NEXT's sight. */
    void *library = dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD);
    EXPECT(library != NULL);
    __typeof__(PMIx_Get) *get = dlsym(library, "PMIx_Get");
    bool is_watched = is_watching && key != NULL && strcmp(key, "xyz.address") == 0;
    if (is_watched) {
        EXPECT(under_way++ == 0);
        usleep(lookups++ == 0 ? 300000 : 0);
    }
    int status = get(process, key, info, count, value);
    under_way -= is_watched;
    dlclose(library);
    return status;
}

/* The first packet makes the helper look its sender up. Meanwhile the program sends there too. */
CHECK_ON_REQUEST(two_threads_meet_a_peer_at_once)
{
    is_watching = rank == 1;
    if (rank == 1) {
        raise_flag("watching", 1);
        while (lookups == 0) {
            usleep(1000);
        }
        send_int(5, 2, 0, WORLD);
        EXPECT(receive_int(2, 0, WORLD) == 7 && lookups >= 2);
    } else if (rank == 2) {
        await_flag("watching", 1);
        send_int(7, 1, 0, WORLD);
        EXPECT(receive_int(1, 0, WORLD) == 5);
    }
}

/* A parked endpoint has forgotten its peer's address, and needs it if its goodbye is lost. */
CHECK_ON_REQUEST(the_job_ends_with_its_peers_parked)
{
    int size, is_there;
    MPI_Comm_size(WORLD, &size);
    int sent[size], got[size];
    for (int peer = 0; peer < size; peer++) {
        sent[peer] = rank;
    }
    MPI_Alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, WORLD);
    EXPECT(got[size - 1] == size - 1);
    for (int polls = 0; polls < 1000; polls++) {
        MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &is_there, MPI_STATUS_IGNORE);
        usleep(1000);
    }
}
