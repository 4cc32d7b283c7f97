/* A cached registration is safe only if every change to the address space is reported. Open MPI's
 * memory hooks do that, but another library may displace them,
 * so they are tried out before they are trusted. */
#include "common_xyz/common_xyz_private.h"
#include "opal/memoryhooks/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HEAP_BLOCKS 64

static _Atomic uintptr_t watched;
static atomic_bool reported;

static void on_release(void *base, size_t length, void *data, bool from_alloc)
{
    (void)data;
    (void)from_alloc;
    if (xyz_within(watched, 1, (uintptr_t)base, length)) {
        reported = true;
    }
}

static char *map_page(void *at, size_t page)
{
    return mmap(at, page, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | (at != NULL ? MAP_FIXED : 0), -1, 0);
}

typedef enum { UNMAP, MAP_OVER, DISCARD, MOVE_AWAY, MOVE_OVER, CHANGES } change_t;

/* Makes the change to a fresh page, and says whether the hooks reported that page. */
static bool is_reported(change_t change)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *subject = map_page(NULL, page);
    char *other = map_page(NULL, page);
    if (subject == MAP_FAILED || other == MAP_FAILED) {
        return false;
    }
    watched = (uintptr_t)subject;
    reported = false;
    /* An address that has been given up may at once be another thread's: never unmap it again. */
    if (change == UNMAP) {
        munmap(subject, page);
        subject = NULL;
    } else if (change == MAP_OVER) {
        map_page(subject, page);
    } else if (change == DISCARD) {
        madvise(subject, page, MADV_DONTNEED);
    } else if (change == MOVE_AWAY) {
        mremap(subject, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, other);
        subject = NULL;
    } else {
        mremap(other, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, subject);
        other = NULL;
    }
    bool result = reported;
    if (subject != NULL) {
        munmap(subject, page);
    }
    if (other != NULL) {
        munmap(other, page);
    }
    return result;
}

static bool are_reported(change_t first, change_t last)
{
    /* Never unregistered: another thread may be about to call it. */
    int status = opal_mem_hooks_register_release(on_release, NULL);
    bool all = status == OPAL_SUCCESS || status == OPAL_EXISTS;
    for (change_t change = first; all && change <= last; change++) {
        all = is_reported(change);
    }
    return all;
}

bool mca_common_xyz_hooks_see_half_of_mremap(void)
{
    return are_reported(MOVE_AWAY, MOVE_AWAY) && !are_reported(MOVE_OVER, MOVE_OVER);
}

bool mca_common_xyz_hooks_work(void)
{
    return are_reported(UNMAP, CHANGES - 1);
}

/* Not sbrk(0): UCX replaces that with one that sets the break to what it has just read, and so
 * takes away what another thread's malloc has added in between. */
uintptr_t mca_common_xyz_heap_end(void)
{
    return (uintptr_t)syscall(SYS_brk, 0);
}

/* Through malloc, since moving the break ourselves would race with other threads' use of it. */
bool mca_common_xyz_hooks_see_heap(void)
{
    void *volatile blocks[HEAP_BLOCKS];
    size_t count = 0;
    uintptr_t before = mca_common_xyz_heap_end();
    while (count < HEAP_BLOCKS && mca_common_xyz_heap_end() == before) {
        blocks[count++] = malloc(64 * XYZ_KIB);
    }
    uintptr_t grown = mca_common_xyz_heap_end();
    watched = grown - 1;
    reported = false;
    while (count != 0) {
        free(blocks[--count]);
    }
    malloc_trim(0);
    return mca_common_xyz_heap_end() < grown && reported;
}
