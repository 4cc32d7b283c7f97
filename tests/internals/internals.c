/* Checks that reach into Open MPI's structures, to bring about what a program meets only by chance
 * or on other versions. They join those of tests/mpi. */
#include "ompi_config.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/pml/pml.h"
#include "ompi/request/request.h"
#include "tests/mpi/window.h"

#include <pthread.h>
#include <semaphore.h>

static sem_t is_completing;
static sem_t may_go_on;

/* Open MPI calls this when cm is done with the request, just before it is marked complete. */
static int pause_completion(ompi_request_t *request)
{
    (void)request;
    sem_post(&is_completing);
    sem_wait(&may_go_on);
    return 0;
}

static void *send_to_self(void *unused)
{
    static const int data[2] = {1, 2};
    MPI_Ssend(data, 2, MPI_INT, 0, 1, MPI_COMM_SELF);
    int found;
    MPI_Iprobe(0, 3, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
    return unused;
}

CHECK_ON_REQUEST(a_receive_may_be_freed_while_another_thread_completes_it)
{
    int first[3] = {0};
    int second[3] = {0};
    int done;
    pthread_t thread;
    MPI_Datatype strided;
    MPI_Request request;
    MPI_Type_vector(2, 1, 2, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    sem_init(&is_completing, 0, 0);
    sem_init(&may_go_on, 0, 0);
    MPI_Irecv(first, 1, strided, 0, 1, MPI_COMM_SELF, &request);
    request->req_complete_cb = pause_completion;
    pthread_create(&thread, NULL, send_to_self, NULL);
    sem_wait(&is_completing);
    MPI_Request_free(&request);
    MPI_Irecv(second, 1, strided, 0, 2, MPI_COMM_SELF, &request);
    sem_post(&may_go_on);
    pthread_join(thread, NULL);
    MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
    EXPECT(!done && first[2] == 2);
    MPI_Send((int[]){3, 4}, 2, MPI_INT, 0, 2, MPI_COMM_SELF);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(second[2] == 4 && strided->super.super.obj_reference_count == 1);
    MPI_Type_free(&strided);
}

#if OMPI_MAJOR_VERSION >= 5

/* Open MPI's own messages do so, as it activates one that is made from a group. */
CHECK_ON_REQUEST(a_message_may_come_before_its_communicator_is_added)
{
    MPI_Group group;
    MPI_Comm comm;
    MPI_Comm_group(WORLD, &group);
    MPI_Comm_create_from_group(group, "early", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    if (rank == 1) {
        mca_pml.pml_del_comm(comm);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) {
        send_int(7, 1, 0, comm);
    }
    MPI_Barrier(WORLD);
    if (rank == 1) {
        EXPECT(mca_pml.pml_add_comm(comm) == OMPI_SUCCESS && receive_int(0, 0, comm) == 7);
    }
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
}

/* ob1 answers the first message on such a communicator. The answer comes before the access, so the
 * helper keeps it on the heap, where memcheck sees any write past its end. */
CHECK_ON_REQUEST(a_context_is_answered_while_its_sender_computes)
{
    MPI_Group group;
    MPI_Comm comm;
    window_t window = open_window(CREATED, sizeof(int));
    MPI_Comm_group(WORLD, &group);
    MPI_Comm_create_from_group(group, "answered", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Barrier(WORLD);
    mca_pml.pml_del_comm(comm); /* to forget the messages that have activated it */
    EXPECT(mca_pml.pml_add_comm(comm) == OMPI_SUCCESS);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        await_flag("ready", 1);
        send_int(7, 1, 0, comm);
        raise_flag("away", 0);
        await_flag("served", 1);
    } else {
        raise_flag("ready", 1);
        await_flag("away", 0);
        int value = receive_int(0, 0, comm);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
        MPI_Accumulate(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window.win);
        MPI_Win_unlock(0, window.win);
        raise_flag("served", 1);
    }
    MPI_Barrier(WORLD);
    EXPECT(rank != 0 || *(int *)window.base == 7);
    close_window(&window);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
}

/* As MPI_Intercomm_create_from_groups numbers its result in 5.0.0 to 5.0.6. */
CHECK_ON_REQUEST(a_communicator_may_be_numbered_from_anothers_block)
{
    MPI_Group group;
    MPI_Comm comms[2];
    MPI_Comm_group(WORLD, &group);
    MPI_Comm_create_from_group(group, "first", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comms[0]);
    MPI_Comm_create_from_group(group, "second", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comms[1]);
    ompi_comm_extended_cid_t own = comms[1]->c_contextid;
    mca_pml.pml_del_comm(comms[1]);
    comms[1]->c_contextid = comms[0]->c_contextid;
    comms[1]->c_contextid.cid_sub.u8[3] = 1;
    EXPECT(mca_pml.pml_add_comm(comms[1]) == OMPI_SUCCESS);
    MPI_Barrier(WORLD);
    send_int(0, next, 0, comms[0]);
    send_int(1, next, 0, comms[1]);
    EXPECT(receive_int(previous, 0, comms[1]) == 1 && receive_int(previous, 0, comms[0]) == 0);
    comms[1]->c_contextid = own;
    MPI_Comm_free(&comms[0]);
    MPI_Comm_free(&comms[1]);
    MPI_Group_free(&group);
}

#endif
