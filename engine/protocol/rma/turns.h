/* A window's two locks. They lie in shared memory if neighbours have mapped the window; its owner
 * takes them for the origins that have not. */
#ifndef XYZ_RMA_TURNS_H
#define XYZ_RMA_TURNS_H

#include "engine/base/base.h"

#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>

/* A guest shares the lock without a ticket, so it passes writers that only wait. MPI_Win_lock_all
 * takes other ranks' locks one by one, in any order, and would otherwise deadlock with them. */
typedef enum { XYZ_SHARED, XYZ_EXCLUSIVE, XYZ_GUEST } xyz_rma_mode_t;

/* MPI's lock is a ticket lock, so it is fair: readers go in together, but none passes a writer. */
typedef struct {
    alignas(128) _Atomic uint32_t tickets;
    _Atomic uint32_t entered; /* readers that have gone in, and writers that have left */
    _Atomic uint32_t left;
    _Atomic int32_t guests;               /* or -1, while a writer is in */
    alignas(128) atomic_bool is_updating; /* makes accumulates atomic */
} xyz_rma_turns_t;

static inline uint32_t xyz_turns_take_ticket(xyz_rma_turns_t *turns, xyz_rma_mode_t mode)
{
    return mode != XYZ_GUEST ? atomic_fetch_add(&turns->tickets, 1) : 0;
}

static inline bool xyz_turns_try_enter(xyz_rma_turns_t *turns, uint32_t ticket, xyz_rma_mode_t mode)
{
    int32_t guests = 0;
    if (mode == XYZ_EXCLUSIVE) {
        return turns->left == ticket && atomic_compare_exchange_strong(&turns->guests, &guests, -1);
    }
    if (mode == XYZ_GUEST) {
        while (guests >= 0 && !atomic_compare_exchange_weak(&turns->guests, &guests, guests + 1)) {
        }
        return guests >= 0;
    }
    if (turns->entered != ticket) {
        return false;
    }
    atomic_store_explicit(&turns->entered, ticket + 1, memory_order_release);
    return true;
}

static inline void xyz_turns_leave(xyz_rma_turns_t *turns, xyz_rma_mode_t mode)
{
    if (mode == XYZ_GUEST) {
        atomic_fetch_sub(&turns->guests, 1);
        return;
    }
    if (mode == XYZ_EXCLUSIVE) {
        atomic_store_explicit(&turns->guests, 0, memory_order_release);
        atomic_store_explicit(&turns->entered, turns->entered + 1, memory_order_release);
    }
    atomic_fetch_add(&turns->left, 1);
}

static inline void xyz_turns_begin_update(xyz_rma_turns_t *turns)
{
    for (unsigned tries = 1; atomic_exchange(&turns->is_updating, true); tries++) {
        if (tries % 256 == 0) {
            sched_yield();
        }
    }
}

static inline void xyz_turns_end_update(xyz_rma_turns_t *turns)
{
    atomic_store_explicit(&turns->is_updating, false, memory_order_release);
}

#endif
