/* Buffers whose pages change, or are unusual: what a registration cache could get wrong. */
#include "checks.h"

#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#define GROUP "memory"
#define SIZE (256 * KIB)

/* The buffer is both sent from and received into, so both kinds of registration are in play. */
static void use(char *buffer, uint64_t seed)
{
    char *other = map_fresh(NULL, SIZE);
    fill(buffer, SIZE, seed + (uint64_t)rank);
    exchange_from(buffer, SIZE, seed);
    fill(other, SIZE, seed + 100 + (uint64_t)rank);
    MPI_Sendrecv(other, SIZE, MPI_BYTE, partner, 0, buffer, SIZE, MPI_BYTE, partner, 0, WORLD,
                 MPI_STATUS_IGNORE);
    VERIFY(buffer, SIZE, seed + 100 + (uint64_t)partner);
    munmap(other, SIZE);
}

/* With margins, so that a change to a neighbour cannot stand in for the one that is tried. */
static char *map_apart(void)
{
    return (char *)map_fresh(NULL, 3 * SIZE) + SIZE;
}

static void check_change(void (*change)(char *buffer))
{
    char *buffer = map_apart();
    use(buffer, 10);
    change(buffer);
    use(buffer, 20);
    munmap(buffer - SIZE, 3 * SIZE);
}

/* Not MAP_FIXED, which would be reported for its own sake. */
static void map_into_hole(char *at, size_t length)
{
    EXPECT(mmap(at, length, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == at);
}

static void unmap_whole(char *buffer)
{
    munmap(buffer, SIZE);
    map_into_hole(buffer, SIZE);
}

static void unmap_part(char *buffer)
{
    munmap(buffer + SIZE / 4, SIZE / 4);
    map_into_hole(buffer + SIZE / 4, SIZE / 4);
}

static void map_over(char *buffer)
{
    map_fresh(buffer + SIZE / 2, SIZE / 2);
}

static void move_away(char *buffer)
{
    char *elsewhere = map_fresh(NULL, SIZE);
    EXPECT(mremap(buffer, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere) == elsewhere);
    map_into_hole(buffer, SIZE);
    munmap(elsewhere, SIZE);
}

static void move_over(char *buffer)
{
    EXPECT(mremap(map_fresh(NULL, SIZE), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, buffer) ==
           buffer);
}

static void discard(char *buffer)
{
    EXPECT(madvise(buffer + SIZE / 4, SIZE / 4, MADV_DONTNEED) == 0);
}

static void attach_over(char *buffer)
{
    int id = shmget(IPC_PRIVATE, SIZE, 0600);
    EXPECT(shmat(id, buffer, SHM_REMAP) == buffer);
    shmctl(id, IPC_RMID, NULL);
}

CHECK(new_pages_at_an_old_address_are_what_travels)
{
    check_change(unmap_whole);
    check_change(unmap_part);
    check_change(map_over);
    check_change(move_away);
    check_change(move_over);
    check_change(discard);
    check_change(attach_over);
}

CHECK(freed_memory_is_not_sent_again)
{
    for (uint64_t round = 0; round < 8; round++) {
        /* Large blocks come from mmap at first and from the heap's end later. */
        char *buffer = allocate(round < 2 ? 40 * MIB : 4 * SIZE);
        use(buffer + SIZE, round);
        free(buffer);
        malloc_trim(0);
    }
}

CHECK(part_of_an_old_buffer_may_go_while_another_is_in_use)
{
    char *buffer = map_apart();
    char *in = allocate(SIZE);
    MPI_Request request;
    use(buffer, 1);
    fill(buffer + SIZE / 2, SIZE / 2, (uint64_t)rank);
    MPI_Isend(buffer + SIZE / 2, SIZE / 2, MPI_BYTE, partner, 0, WORLD, &request);
    munmap(buffer, SIZE / 4);
    MPI_Recv(in, SIZE / 2, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    VERIFY(in, SIZE / 2, (uint64_t)partner);
    munmap(buffer + SIZE / 4, SIZE - SIZE / 4);
    free(in);
}

CHECK(a_fork_harms_neither_parent_nor_child)
{
    char *buffer = map_apart();
    int gate[2];
    int status;
    use(buffer, 1);
    fill(buffer, SIZE, 2);
    EXPECT(pipe(gate) == 0);
    pid_t child = fork();
    if (child == 0) { /* stays alive, sharing pages, while the parent writes and sends */
        bool same = read(gate[0], &status, 1) == 1;
        for (size_t i = 0; i < SIZE; i++) {
            same &= (uint8_t)buffer[i] == pattern_byte(2, i);
        }
        _exit(same ? 0 : 1);
    }
    use(buffer, 3);
    EXPECT(write(gate[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    close(gate[0]);
    close(gate[1]);

    EXPECT(system("exit 0") == 0);
    FILE *output = popen("echo x", "r");
    use(buffer, 4);
    EXPECT(output != NULL && fgetc(output) == 'x' && fgetc(output) == '\n' && pclose(output) == 0);
    munmap(buffer - SIZE, 3 * SIZE);
}

CHECK(read_only_and_file_buffers_are_sent)
{
    char *buffer = map_fresh(NULL, SIZE);
    fill(buffer, SIZE, 5 + (uint64_t)rank);
    EXPECT(mprotect(buffer, SIZE, PROT_READ) == 0);
    exchange_from(buffer, SIZE, 5);

    char path[256];
    snprintf(path, sizeof(path), "%s/checks-XXXXXX",
             getenv("TMPDIR") != NULL ? getenv("TMPDIR") : "/tmp");
    int fd = mkstemp(path);
    EXPECT(fd >= 0 && unlink(path) == 0 && write(fd, buffer, SIZE) == (ssize_t)SIZE);
    for (int shared = 0; shared < 2; shared++) {
        char *file = mmap(NULL, SIZE, PROT_READ, shared ? MAP_SHARED : MAP_PRIVATE, fd, 0);
        EXPECT(file != MAP_FAILED);
        exchange_from(file, SIZE, 5);
        munmap(file, SIZE);
    }
    close(fd);
    munmap(buffer, SIZE);
}

CHECK_ON_REQUEST(one_buffer_is_sent_a_hundred_times)
{
    char *out = map_apart();
    char *in = map_apart();
    for (uint64_t round = 0; round < 100; round++) {
        fill(out, SIZE, round + (uint64_t)rank);
        MPI_Sendrecv(out, SIZE, MPI_BYTE, partner, 0, in, SIZE, MPI_BYTE, partner, 0, WORLD,
                     MPI_STATUS_IGNORE);
        VERIFY(in, SIZE, round + (uint64_t)partner);
    }
}

CHECK_ON_REQUEST(two_buffers_are_exchanged_between_unrelated_unmappings)
{
    char *buffers = map_fresh(NULL, 2 * MIB);
    for (uint64_t round = 0; round < 10; round++) {
        fill(buffers, MIB, round + (uint64_t)rank);
        MPI_Sendrecv(buffers, MIB, MPI_BYTE, partner, 0, buffers + MIB, MIB, MPI_BYTE, partner, 0,
                     WORLD, MPI_STATUS_IGNORE);
        VERIFY(buffers + MIB, MIB, round + (uint64_t)partner);
        for (int i = 0; i < 3000; i++) {
            munmap(map_fresh(NULL, KIB), KIB);
        }
    }
    munmap(buffers, 2 * MIB);
}
