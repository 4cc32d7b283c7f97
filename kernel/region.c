// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/*
 * A rank's cache of registered memory. When a mapping changes, the notifier
 * only marks the region stale: it is never found again, and its pages stay
 * pinned until nothing uses them.
 */
#include <linux/dma-map-ops.h>
#include <linux/dma-mapping.h>
#include <linux/iommu.h>
#include <linux/mm.h>
#include <linux/random.h>
#include <linux/sched/signal.h>

#include "private.h"

#define RV_PIN_TRIES 3
#define RV_MAX_HANDLES 65536
#define RV_CACHE_REGIONS 256 /* so that 128 ranks fit one user's quota */

/* In older kernels, only a pin for writing gets the process a page of its own. */
#ifdef RV_HAS_UNSHARING_PIN
#define RV_PIN_READ 0
#else
#define RV_PIN_READ (FOLL_WRITE | FOLL_FORCE)
#endif

struct rv_registration {
	struct rv_work work;
	struct completion done;
	int error;
};

static bool rv_invalidate(struct mmu_interval_notifier *notifier,
			  const struct mmu_notifier_range *range,
			  unsigned long sequence)
{
	struct rv_rank *rank =
		container_of(notifier, struct rv_region, notifier)->rank;

	spin_lock(&rank->lock);
	mmu_interval_set_seq(notifier, sequence);
	rank->has_stale = true;
	spin_unlock(&rank->lock);
	return true;
}

static const struct mmu_interval_notifier_ops rv_notifier_ops = {
	.invalidate = rv_invalidate,
};

static bool rv_is_stale(struct rv_region *region)
{
	bool stale;

	spin_lock(&region->rank->lock);
	stale = mmu_interval_read_retry(&region->notifier, region->sequence);
	spin_unlock(&region->rank->lock);
	return stale;
}

static bool rv_is_written(const struct rv_region *region)
{
	return region->access & IB_ACCESS_LOCAL_WRITE;
}

static enum dma_data_direction rv_direction(const struct rv_region *region)
{
	return rv_is_written(region) ? DMA_BIDIRECTIONAL : DMA_TO_DEVICE;
}

static void rv_uncharge(struct rv_region *region)
{
	atomic64_sub(region->page_count, &region->rank->mm->pinned_vm);
	atomic_long_sub(region->page_count, &rv_pinned_pages);
	rv_give_back(region->rank->job->user, RV_REGIONS);
}

/* Against the same count as memory that the rank registers by itself. */
static int rv_charge(struct rv_region *region)
{
	int error = rv_take(region->rank->job->user, RV_REGIONS);
	u64 pinned;

	if (error)
		return error;
	atomic_long_add(region->page_count, &rv_pinned_pages);
	pinned = atomic64_add_return(region->page_count,
				     &region->rank->mm->pinned_vm);
	if (pinned <= rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT || capable(CAP_IPC_LOCK))
		return 0;
	rv_uncharge(region);
	return -ENOMEM;
}

/* Pinning may itself change the mapping, so it is tried again if it has. */
static int rv_pin(struct rv_region *region)
{
	unsigned int flags = rv_is_written(region) ? FOLL_WRITE : RV_PIN_READ;
	int tries, pinned;

	for (tries = 1;; tries++) {
		region->sequence = mmu_interval_read_begin(&region->notifier);
		pinned = pin_user_pages_fast(region->address & PAGE_MASK,
					     region->page_count,
					     FOLL_LONGTERM | flags, region->pages);
		if (pinned == -EFAULT && (flags & FOLL_FORCE)) {
			flags = 0; /* shared and read-only, so never copied */
			continue;
		}
		if (pinned == region->page_count &&
		    (tries >= RV_PIN_TRIES || !rv_is_stale(region)))
			return 0;
		if (pinned < 0)
			return pinned;
		unpin_user_pages(region->pages, pinned);
		if (pinned != region->page_count)
			return -EFAULT;
	}
}

static void rv_registered(struct rv_work *work, int error)
{
	struct rv_registration *registration =
		container_of(work, struct rv_registration, work);

	registration->error = error;
	complete(&registration->done);
}

/* The connection's watchdog bounds the wait. */
static int rv_register(struct rv_region *region, struct rv_connection *connection)
{
	struct rv_registration registration = { .work.done = rv_registered };
	struct ib_reg_wr request = { .wr.opcode = IB_WR_REG_MR };
	struct ib_mr *mr;
	int error;

	mr = ib_alloc_mr(region->rank->job->pd, IB_MR_TYPE_MEM_REG,
			 region->page_count);
	if (IS_ERR(mr))
		return PTR_ERR(mr);
	error = -EINVAL;
	if (ib_map_mr_sg(mr, region->table.sgl, region->table.nents, NULL,
			 PAGE_SIZE) == region->table.nents) {
		mr->iova = region->address;
		ib_update_fast_reg_key(mr, get_random_u32());
		request.mr = mr;
		request.key = mr->rkey;
		request.access = region->access;
		init_completion(&registration.done);
		error = rv_post(connection, &registration.work, &request.wr);
	}
	if (!error) {
		wait_for_completion(&registration.done);
		error = registration.error;
	}
	if (error)
		ib_dereg_mr(mr);
	else
		region->mr = mr;
	return error;
}

/* An IOMMU bounces only the partial pages at the two ends (drivers/iommu/dma-iommu.c). */
static bool rv_ends_are_mapped(struct rv_region *region, struct iommu_domain *domain)
{
	struct sg_table *table = &region->table;
	struct scatterlist *last = sg_last(table->sgl, table->orig_nents);
	struct scatterlist *mapped = sg_last(table->sgl, table->nents);
	dma_addr_t end = sg_dma_address(mapped) + sg_dma_len(mapped) - 1;

	return iommu_iova_to_phys(domain, sg_dma_address(table->sgl)) == sg_phys(table->sgl) &&
	       iommu_iova_to_phys(domain, end) == sg_phys(last) + last->length - 1;
}

/*
 * A cached region is not copied to and from bounce buffers. Behind an IOMMU that translates,
 * Linux 6.1's dma_need_sync() is true of all memory (kernel/dma/mapping.c).
 */
static bool rv_is_direct(struct rv_region *region, struct ib_device *device)
{
	struct iommu_domain *domain;
	struct scatterlist *segment;
	int i;

	if (ib_uses_virt_dma(device))
		return true;
	domain = iommu_get_domain_for_dev(device->dma_device);
	if (domain && iommu_is_dma_domain(domain))
		return dev_is_dma_coherent(device->dma_device) && rv_ends_are_mapped(region, domain);
	for_each_sgtable_dma_sg(&region->table, segment, i)
		if (dma_need_sync(device->dma_device, sg_dma_address(segment)))
			return false;
	return true;
}

static int rv_map(struct rv_region *region, struct rv_connection *connection)
{
	struct ib_device *device = region->rank->job->device;
	int error;

	error = sg_alloc_table_from_pages_segment(&region->table, region->pages,
						  region->page_count,
						  offset_in_page(region->address),
						  region->length,
						  ib_dma_max_seg_size(device),
						  GFP_KERNEL);
	if (error)
		return error;
	error = ib_dma_map_sgtable_attrs(device, &region->table,
					 rv_direction(region), 0);
	if (!error) {
		error = rv_is_direct(region, device) ?
			rv_register(region, connection) : -EOPNOTSUPP;
		if (!error)
			return 0;
		ib_dma_unmap_sgtable_attrs(device, &region->table,
					   rv_direction(region), 0);
	}
	sg_free_table(&region->table);
	return error;
}

static void rv_region_destroy(struct rv_region *region)
{
	list_del(&region->node);
	hash_del(&region->by_address);
	region->rank->region_count--;
	region->rank->region_bytes -= region->length;
	/* While the key may still work, the pages must not go to anyone else. */
	if (!WARN_ON_ONCE(ib_dereg_mr(region->mr))) {
		ib_dma_unmap_sgtable_attrs(region->rank->job->device,
					   &region->table, rv_direction(region), 0);
		unpin_user_pages_dirty_lock(region->pages, region->page_count,
					    rv_is_written(region));
	}
	sg_free_table(&region->table);
	mmu_interval_notifier_remove(&region->notifier);
	rv_uncharge(region);
	kvfree(region->pages);
	kfree(region);
}

static bool rv_evict(struct rv_rank *rank)
{
	struct rv_region *region;

	list_for_each_entry(region, &rank->regions, node) {
		if (!atomic_read_acquire(&region->users)) {
			rv_region_destroy(region);
			return true;
		}
	}
	return false;
}

static int rv_region_fill(struct rv_region *region,
			  struct rv_connection *connection)
{
	struct rv_rank *rank = region->rank;
	int error;

	while ((rank->region_count >= RV_CACHE_REGIONS ||
		rank->region_bytes + region->length > rank->cache_bytes) &&
	       rv_evict(rank))
		;
	do {
		error = rv_charge(region);
	} while (error && rv_evict(rank));
	if (error)
		return error;
	error = mmu_interval_notifier_insert(&region->notifier, rank->mm,
					     region->address, region->length,
					     &rv_notifier_ops);
	if (error)
		goto uncharge;
	error = rv_pin(region);
	if (error)
		goto remove;
	error = rv_map(region, connection);
	if (!error)
		return 0;
	unpin_user_pages(region->pages, region->page_count);
remove:
	mmu_interval_notifier_remove(&region->notifier);
uncharge:
	rv_uncharge(region);
	return error;
}

static struct rv_region *rv_region_create(struct rv_rank *rank,
					  struct rv_connection *connection,
					  u64 address, u32 length,
					  unsigned int access)
{
	struct rv_region *region = kzalloc(sizeof(*region), GFP_KERNEL_ACCOUNT);
	int error = -ENOMEM;

	if (!region)
		return ERR_PTR(error);
	region->rank = rank;
	region->address = address;
	region->length = length;
	region->access = access;
	region->page_count = DIV_ROUND_UP(offset_in_page(address) + length, PAGE_SIZE);
	region->pages = kvcalloc(region->page_count, sizeof(*region->pages),
				 GFP_KERNEL_ACCOUNT);
	if (region->pages)
		error = rv_region_fill(region, connection);
	if (error) {
		kvfree(region->pages);
		kfree(region);
		return ERR_PTR(error);
	}
	rank->region_count++;
	rank->region_bytes += length;
	list_add_tail(&region->node, &rank->regions);
	hash_add(rank->by_address, &region->by_address, address);
	return region;
}

/* A region is reused only as it is, so no key opens more than was asked for. */
struct rv_region *rv_region_get(struct rv_rank *rank,
				struct rv_connection *connection, u64 address,
				u32 length, unsigned int access,
				u32 *registered)
{
	struct rv_region *region;

	if (!length || length > rank->job->max_length)
		return ERR_PTR(-EMSGSIZE);
	if (address != (unsigned long)address ||
	    !access_ok(u64_to_user_ptr(address), length))
		return ERR_PTR(-EFAULT);
	hash_for_each_possible(rank->by_address, region, by_address, address)
		if (region->address == address && region->length == length &&
		    region->access == access && !rv_is_stale(region))
			break;
	*registered = !region;
	if (!region)
		region = rv_region_create(rank, connection, address, length, access);
	if (!IS_ERR(region)) {
		list_move_tail(&region->node, &rank->regions);
		atomic_inc(&region->users);
	}
	return region;
}

/* From any context. The region may be gone as soon as this returns. */
void rv_region_put(struct rv_region *region)
{
	atomic_dec_return_release(&region->users);
}

void rv_regions_sweep(struct rv_rank *rank)
{
	struct rv_region *region, *next;
	bool has_stale, remains = false;

	spin_lock(&rank->lock);
	has_stale = rank->has_stale;
	rank->has_stale = false;
	spin_unlock(&rank->lock);
	if (!has_stale)
		return;
	list_for_each_entry_safe(region, next, &rank->regions, node) {
		if (!rv_is_stale(region))
			continue;
		if (atomic_read_acquire(&region->users))
			remains = true;
		else
			rv_region_destroy(region);
	}
	spin_lock(&rank->lock);
	rank->has_stale |= remains;
	spin_unlock(&rank->lock);
}

/* The rank must have no transfers. A peer's that is under way then fails. */
void rv_regions_destroy(struct rv_rank *rank)
{
	struct rv_region *region, *next;

	xa_destroy(&rank->handles);
	list_for_each_entry_safe(region, next, &rank->regions, node)
		rv_region_destroy(region);
}

int rv_open(struct rv_rank *rank, struct xyz_rv_open *request)
{
	struct rv_connection *connection;
	struct rv_region *region;
	unsigned int access = 0;
	u32 handle;
	int error;

	if (!request->access || request->access & ~(XYZ_RV_READ | XYZ_RV_WRITE))
		return -EINVAL;
	if (request->access & XYZ_RV_READ)
		access |= IB_ACCESS_REMOTE_READ;
	if (request->access & XYZ_RV_WRITE)
		access |= IB_ACCESS_REMOTE_WRITE | IB_ACCESS_LOCAL_WRITE;
	connection = rv_connect(rank->job, &request->peer);
	if (IS_ERR(connection))
		return PTR_ERR(connection);
	region = rv_region_get(rank, connection, request->address,
			       request->length, access, &request->registered);
	rv_connection_put(connection);
	if (IS_ERR(region))
		return PTR_ERR(region);

	/* Numbers go round all 32 bits, so a stale handle finds nothing. */
	error = rank->handle_count == RV_MAX_HANDLES ? -EDQUOT :
		xa_alloc_cyclic(&rank->handles, &handle, region, xa_limit_32b,
				&rank->next_handle, GFP_KERNEL_ACCOUNT);
	if (error < 0) {
		rv_region_put(region);
		return error;
	}
	rank->handle_count++;
	request->handle = handle;
	request->key = region->mr->rkey;
	return 0;
}

int rv_close(struct rv_rank *rank, struct xyz_rv_close *request)
{
	struct rv_region *region = NULL;

	if (request->handle <= U32_MAX)
		region = xa_erase(&rank->handles, request->handle);
	if (!region)
		return -ENOENT;
	rank->handle_count--;
	rv_region_put(region);
	rv_regions_sweep(rank);
	return 0;
}
