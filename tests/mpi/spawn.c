/* Processes that join later. */
#include "checks.h"

#include <stdio.h>

#define GROUP "spawn"
#define CHILDREN 2

static void talk_across(MPI_Comm between)
{
    int local;
    int remotes;
    MPI_Comm_rank(between, &local);
    MPI_Comm_remote_size(between, &remotes);
    for (size_t length = 8; length < MIB; length *= 40) {
        char *out = allocate(length);
        char *in = allocate(length);
        fill(out, length, (uint64_t)local);
        for (int remote = 0; remote < remotes; remote++) {
            MPI_Sendrecv(out, (int)length, MPI_BYTE, remote, 0, in, (int)length, MPI_BYTE, remote,
                         0, between, MPI_STATUS_IGNORE);
            VERIFY(in, length, (uint64_t)remote);
        }
        free(out);
        free(in);
    }
}

static void talk_much(MPI_Comm between)
{
    for (int round = 0; round < 15; round++) { /* enough for a ring, or a connection */
        talk_across(between);
    }
}

void be_a_child(MPI_Comm parent, const char *role)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm connected;
    if (role != NULL && strcmp(role, "dies") == 0) {
        die_in_a_send(parent);
    }
    if (role != NULL) {
        talk_much(parent);
        MPI_Comm_disconnect(&parent);
        if (strcmp(role, "stays") == 0) {
            await_shared_flag("dismissed", 0);
        }
        return;
    }
    talk_across(parent);
    MPI_Bcast(port, sizeof(port), MPI_CHAR, 0, parent);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &connected);
    talk_across(connected);
    MPI_Comm_disconnect(&connected);
    MPI_Comm_disconnect(&parent);
}

static void spawn_and_accept(MPI_Comm parents, bool is_parent)
{
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm children;
    MPI_Comm accepted;
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
    }
    if (is_parent) {
        MPI_Comm_spawn(program, MPI_ARGV_NULL, CHILDREN, MPI_INFO_NULL, 0, parents, &children,
                       MPI_ERRCODES_IGNORE);
        talk_across(children);
        MPI_Bcast(port, sizeof(port), MPI_CHAR, rank == 0 ? MPI_ROOT : MPI_PROC_NULL, children);
    }
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &accepted);
    talk_across(accepted);
    MPI_Comm_disconnect(&accepted);
    if (is_parent) {
        MPI_Comm_disconnect(&children);
    }
    exchange(MIB, 1); /* the children's leaving disturbs nothing */
}

CHECK(spawned_and_connecting_processes_are_reached)
{
    spawn_and_accept(WORLD, true);
}

/* The other ranks first hear of the children when those connect. */
CHECK_ON_REQUEST(strangers_that_connect_are_reached)
{
    spawn_and_accept(MPI_COMM_SELF, rank == 0);
}

static int mapped_segments(void)
{
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    EXPECT(maps != NULL);
    while (fgets(line, sizeof(line), maps) != NULL) {
        count += strstr(line, "memfd:xyz-") != NULL;
    }
    fclose(maps);
    return count;
}

static void spawn_in_turn(char *role)
{
    for (long round = 0; round < setting("CHECKS_SPAWNS"); round++) {
        MPI_Comm children;
        MPI_Info info;
        MPI_Info_create(&info);
        if (getenv("CHECKS_SPAWN_HOST") != NULL) {
            MPI_Info_set(info, "host", getenv("CHECKS_SPAWN_HOST"));
        }
        MPI_Comm_spawn(program, (char *[]){role, NULL}, (int)setting("CHECKS_CHILDREN"), info, 0,
                       WORLD, &children, MPI_ERRCODES_IGNORE);
        talk_much(children);
        MPI_Comm_disconnect(&children);
        MPI_Info_free(&info);
        for (double start = MPI_Wtime(); MPI_Wtime() - start < 0.1;) {
            MPI_Iprobe(rank, 9, WORLD, &(int){0}, MPI_STATUS_IGNORE);
        }
    }
}

CHECK_ON_REQUEST(children_come_and_go)
{
    spawn_in_turn("leaves");
    while (mapped_segments() > ranks) {
        MPI_Iprobe(rank, 9, WORLD, &(int){0}, MPI_STATUS_IGNORE);
    }
}

CHECK_ON_REQUEST(children_disconnect_and_stay)
{
    spawn_in_turn("stays");
    MPI_Barrier(WORLD);
    raise_flag("dismissed", rank);
}
