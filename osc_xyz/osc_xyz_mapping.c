/* An allocated window is a shared file, with its locks in front. Neighbours map it, and then need
 * nothing of its owner. One that cannot, as in another container, sends messages like any other. */
#include "osc_xyz.h"

#include <sys/mman.h>
#include <unistd.h>

#define FRONT 4096 /* a page, so that the window is aligned for anything */

typedef struct {
    uint64_t node;
    uint64_t label;
    uint64_t size;
    uint32_t unit;
    int32_t pid;
    int32_t fd; /* negative if the memory is private */
    uint32_t unused;
} offer_t;

static void keep(mca_osc_xyz_module_t *module, void *start, size_t length)
{
    module->mappings[module->mapping_count++] = (mca_osc_xyz_mapping_t){start, length};
}

static void map_neighbour(mca_osc_xyz_module_t *module, int rank, const offer_t *offer)
{
    int fd = xyz_shared_file_open(offer->pid, offer->fd, offer->label);
    if (fd < 0) {
        return;
    }
    char *start = xyz_shared_file_map(fd, FRONT + offer->size);
    close(fd);
    if (start != NULL) {
        keep(module, start, FRONT + offer->size);
        xyz_lock(module->rma.engine);
        xyz_rma_target_t *target = mca_osc_xyz_find_target(module, rank);
        target->turns = (xyz_rma_turns_t *)start;
        target->base = start + FRONT;
        target->is_known = true;
        target->unit = offer->unit;
        target->region.length = offer->size;
        xyz_unlock(module->rma.engine);
    }
}

static void *map_own(offer_t *own, bool may_share)
{
    /* A shared file gets its pages only when they are touched, so a size that can never be had must
     * be refused by this. */
    void *start =
        mmap(NULL, FRONT + own->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        return NULL;
    }
    own->fd = may_share ? xyz_shared_file_create(own->label, FRONT + own->size) : -1;
    void *shared = own->fd >= 0 ? xyz_shared_file_map(own->fd, FRONT + own->size) : NULL;
    if (shared != NULL) {
        munmap(start, FRONT + own->size);
    } else if (own->fd >= 0) {
        close(own->fd);
        own->fd = -1;
    }
    return shared != NULL ? shared : start;
}

int mca_osc_xyz_allocate(mca_osc_xyz_module_t *module, size_t size, ompi_communicator_t *comm,
                         void **base)
{
    xyz_engine_t *engine = module->rma.engine;
    size_t ranks = (size_t)ompi_comm_size(comm);
    bool may_share = engine->address.transports & XYZ_TRANSPORT_SHM;
    offer_t own = {engine->address.node, xyz_random(), size, module->rma.unit, getpid(), -1, 0};
    offer_t *offers = xyz_alloc(engine, ranks * sizeof(*offers));
    char *start = map_own(&own, may_share);
    int error = comm->c_coll->coll_allgather(&own, sizeof(own), MPI_BYTE, offers, sizeof(own),
                                             MPI_BYTE, comm, comm->c_coll->coll_allgather_module);
    size_t neighbours = 1;
    for (size_t rank = 0; error == OMPI_SUCCESS && rank < ranks; rank++) {
        neighbours += offers[rank].node == own.node;
    }
    module->mappings = xyz_alloc(engine, neighbours * sizeof(*module->mappings));
    module->rma.is_mapped = true;
    *base = start != NULL ? start + FRONT : NULL;
    if (start != NULL) {
        keep(module, start, FRONT + size);
        module->rma.turns = (xyz_rma_turns_t *)start;
    }
    for (size_t rank = 0; error == OMPI_SUCCESS && may_share && rank < ranks; rank++) {
        if (rank != module->rma.rank && offers[rank].node == own.node && offers[rank].fd >= 0) {
            map_neighbour(module, (int)rank, &offers[rank]);
        }
    }
    free(offers);
    comm->c_coll->coll_barrier(comm, comm->c_coll->coll_barrier_module);
    if (own.fd >= 0) {
        close(own.fd);
    }
    return start != NULL ? error : MPI_ERR_NO_MEM;
}

void mca_osc_xyz_unmap(mca_osc_xyz_module_t *module)
{
    for (size_t i = 0; i < module->mapping_count; i++) {
        munmap(module->mappings[i].start, module->mappings[i].length);
    }
    free(module->mappings);
}
