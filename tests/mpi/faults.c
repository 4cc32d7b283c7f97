/* Makes the process's surroundings hostile, as CHECKS_FAULT says. */
#include "checks.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static unsigned char unhooked_munmap[32];
static bool short_copies;
static bool is_cuda_started;
static _Atomic unsigned yields;

static bool wanted(const char *fault)
{
    const char *named = getenv("CHECKS_FAULT");
    return named != NULL && strcmp(named, fault) == 0;
}

static void deny(unsigned call)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {COUNT(steps), steps};
    /* For all threads, or the helper could still make the call. */
    EXPECT(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0);
}

static void deny_attach(void)
{
    deny(SYS_process_vm_readv);
    deny(SYS_process_vm_writev);
}

/* The next four functions stand in front of their libraries', for every library in the process. */
static ssize_t copy_across(long call, pid_t pid, const struct iovec *local,
                           unsigned long local_count, const struct iovec *remote,
                           unsigned long remote_count)
{
    struct iovec cut = *local;
    if (short_copies && cut.iov_len > 10000) {
        cut.iov_len = 10000;
        return syscall(call, pid, &cut, 1, remote, remote_count, 0);
    }
    return syscall(call, pid, local, local_count, remote, remote_count, 0);
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *lvec, unsigned long liovcnt,
                         const struct iovec *rvec, unsigned long riovcnt, unsigned long flags)
{
    (void)flags;
    return copy_across(SYS_process_vm_readv, pid, lvec, liovcnt, rvec, riovcnt);
}

ssize_t process_vm_writev(pid_t pid, const struct iovec *lvec, unsigned long liovcnt,
                          const struct iovec *rvec, unsigned long riovcnt, unsigned long flags)
{
    (void)flags;
    return copy_across(SYS_process_vm_writev, pid, lvec, liovcnt, rvec, riovcnt);
}

int sched_yield(void)
{
    yields++;
    return (int)syscall(SYS_sched_yield);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    const char *own_rank = getenv("PMIX_RANK");
    if (qp_init_attr->qp_type == IBV_QPT_UD && wanted("no_datagrams_for_rank_0") &&
        own_rank != NULL && strcmp(own_rank, "0") == 0) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    __typeof__(ibv_create_qp) *real = dlsym(RTLD_NEXT, "ibv_create_qp");
    if (real == NULL) { /* a plug-in has loaded it for itself */
        real = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_create_qp");
    }
    return real(pd, qp_init_attr);
}

/* Stands in for a CUDA build of Open MPI 4.1. */
int mca_common_cuda_stage_one_init(void)
{
    is_cuda_started = true;
    *(bool *)dlsym(RTLD_DEFAULT, "opal_cuda_support") = wanted("cuda");
    return !wanted("cuda");
}

void faults_before_init(void)
{
    if (wanted("cuda") || wanted("cuda_with_no_driver")) {
        MPI_T_init_thread(MPI_THREAD_SINGLE, &(int){0}); /* which reads Open MPI's parameters */
        *(bool *)dlsym(RTLD_DEFAULT, "opal_built_with_cuda_support") = true;
        *(bool *)dlsym(RTLD_DEFAULT, "opal_cuda_support") = true;
    }
    memcpy(unhooked_munmap, dlsym(RTLD_NEXT, "munmap"), sizeof(unhooked_munmap));
    short_copies = wanted("short_copies");
    if (wanted("no_membarrier")) {
        deny(SYS_membarrier);
    }
    if (wanted("no_attach")) {
        deny_attach();
    }
}

/* Open MPI hooks munmap by rewriting its first instructions, and so do libraries like UCX. */
static void displace_hook(void)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *code = dlsym(RTLD_NEXT, "munmap");
    EXPECT(memcmp(code, unhooked_munmap, sizeof(unhooked_munmap)) != 0);
    EXPECT(mprotect(code - (uintptr_t)code % page, 2 * page, PROT_READ | PROT_WRITE | PROT_EXEC) ==
           0);
    memcpy(code, unhooked_munmap, sizeof(unhooked_munmap));
    __builtin___clear_cache(code, code + sizeof(unhooked_munmap));
}

void faults_after_init(void)
{
    if (wanted("cuda") || wanted("cuda_with_no_driver")) {
        MPI_T_finalize();
    }
    if (wanted("no_attach_for_rank_0") && rank == 0) {
        deny_attach();
    }
    if (wanted("no_writes")) {
        deny(SYS_process_vm_writev);
    }
    if (wanted("pinning_runs_out")) { /* less than the pools and two pieces, behind xyz's back */
        struct rlimit limit = {2400 * KIB, 2400 * KIB};
        EXPECT(setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    }
    if (wanted("displaced_hook")) {
        displace_hook();
    }
}

CHECK_ON_REQUEST(attach_is_denied_from_here_on)
{
    exchange(MIB, 1);
    deny_attach();
    exchange(MIB, 2);
}

static bool yields_in_a_wait(void)
{
    unsigned before = yields;
    if (rank == 0) {
        usleep(200000);
    }
    MPI_Barrier(WORLD);
    return yields > before;
}

CHECK_ON_REQUEST(waiting_ranks_yield)
{
    EXPECT(yields_in_a_wait() || rank == 0);
}

CHECK_ON_REQUEST(waiting_ranks_keep_their_cpu)
{
    EXPECT(!yields_in_a_wait());
}

CHECK_ON_REQUEST(cuda_was_started)
{
    EXPECT(is_cuda_started);
}
