// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/* The character device: its files, and the checks that all requests share. */
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/vmalloc.h>

#include "private.h"

struct workqueue_struct *rv_workqueue;
atomic_t rv_totals[RV_QUOTAS];
atomic_long_t rv_pinned_pages;

union rv_request {
	struct xyz_rv_header header;
	struct xyz_rv_attach attach;
	struct xyz_rv_open open;
	struct xyz_rv_close close;
	struct xyz_rv_transfer transfer;
};

static int rv_file_open(struct inode *inode, struct file *file)
{
	struct rv_rank *rank = kzalloc(sizeof(*rank), GFP_KERNEL_ACCOUNT);

	if (!rank)
		return -ENOMEM;
	rank->ring = vmalloc_user(sizeof(*rank->ring));
	if (!rank->ring) {
		kfree(rank);
		return -ENOMEM;
	}
	rank->mm = current->mm;
	mmgrab(rank->mm);
	mutex_init(&rank->mutex);
	INIT_LIST_HEAD(&rank->regions);
	hash_init(rank->by_address);
	xa_init_flags(&rank->handles, XA_FLAGS_ALLOC1);
	spin_lock_init(&rank->lock);
	INIT_LIST_HEAD(&rank->transfers);
	init_waitqueue_head(&rank->idle);
	file->private_data = rank;
	return nonseekable_open(inode, file);
}

static int rv_file_release(struct inode *inode, struct file *file)
{
	struct rv_rank *rank = file->private_data;

	down_read(&rv_devices_lock);
	if (rank->job) {
		rv_transfers_drain(rank);
		rv_regions_destroy(rank);
		rv_detach(rank);
	}
	up_read(&rv_devices_lock);
	mmdrop(rank->mm);
	vfree(rank->ring);
	kfree(rank);
	return 0;
}

/* The ring can never be written to, so nothing in it needs checking. */
static int rv_file_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct rv_rank *rank = file->private_data;

	if (vma->vm_flags & (VM_WRITE | VM_EXEC))
		return -EPERM;
#ifdef RV_HAS_VM_FLAGS_CLEAR
	vm_flags_clear(vma, VM_MAYWRITE | VM_MAYEXEC);
#else
	vma->vm_flags &= ~(VM_MAYWRITE | VM_MAYEXEC);
#endif
	return remap_vmalloc_range(vma, rank->ring, vma->vm_pgoff);
}

static size_t rv_request_size(unsigned int command)
{
	switch (command) {
	case XYZ_RV_ATTACH:
		return sizeof(struct xyz_rv_attach);
	case XYZ_RV_OPEN:
		return sizeof(struct xyz_rv_open);
	case XYZ_RV_CLOSE:
		return sizeof(struct xyz_rv_close);
	case XYZ_RV_TRANSFER:
		return sizeof(struct xyz_rv_transfer);
	default:
		return 0;
	}
}

static int rv_serve(struct rv_rank *rank, unsigned int command,
		    union rv_request *request)
{
	if (command == XYZ_RV_ATTACH)
		return rank->job ? -EISCONN : rv_attach(rank, &request->attach);
	if (!rank->job)
		return -ENOTCONN;
	if (!rank->job->pd)
		return -ENODEV;
	if (command == XYZ_RV_CLOSE)
		return rv_close(rank, &request->close);
	rv_regions_sweep(rank);
	if (command == XYZ_RV_OPEN)
		return rv_open(rank, &request->open);
	return rv_transfer(rank, &request->transfer);
}

static long rv_file_ioctl(struct file *file, unsigned int command,
			  unsigned long argument)
{
	void __user *place = (void __user *)argument;
	struct rv_rank *rank = file->private_data;
	size_t size = rv_request_size(command);
	union rv_request request;
	int error;

	if (!size)
		return -ENOTTY;
	if (current->mm != rank->mm)
		return -EPERM;
	if (copy_from_user(&request.header, place, sizeof(request.header)))
		return -EFAULT;
	if (request.header.version != XYZ_RV_VERSION)
		return -EPROTONOSUPPORT;
	if (request.header.size != size)
		return -EINVAL;
	/* A request that cannot be answered is refused before it is served. */
	if (copy_from_user(&request, place, size) ||
	    copy_to_user(place, &request, size))
		return -EFAULT;

	down_read(&rv_devices_lock);
	error = mutex_lock_killable(&rank->mutex);
	if (!error) {
		error = rv_serve(rank, command, &request);
		mutex_unlock(&rank->mutex);
	}
	up_read(&rv_devices_lock);
	if (!error && copy_to_user(place, &request, size))
		return -EFAULT;
	return error;
}

static const struct file_operations rv_file_operations = {
	.owner = THIS_MODULE,
	.open = rv_file_open,
	.release = rv_file_release,
	.mmap = rv_file_mmap,
	.unlocked_ioctl = rv_file_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

#define RV_TOTAL(name, value)						\
static ssize_t name##_show(struct device *device,			\
			   struct device_attribute *attribute, char *text) \
{									\
	return sysfs_emit(text, "%ld\n", (long)(value));		\
}									\
static DEVICE_ATTR_RO(name)

RV_TOTAL(jobs, atomic_read(&rv_totals[RV_JOBS]));
RV_TOTAL(connections, atomic_read(&rv_totals[RV_CONNECTIONS]));
RV_TOTAL(regions, atomic_read(&rv_totals[RV_REGIONS]));
RV_TOTAL(pinned_pages, atomic_long_read(&rv_pinned_pages));

static struct attribute *rv_attrs[] = {
	&dev_attr_jobs.attr,
	&dev_attr_connections.attr,
	&dev_attr_regions.attr,
	&dev_attr_pinned_pages.attr,
	NULL,
};
ATTRIBUTE_GROUPS(rv);

static struct miscdevice rv_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "xyz_rv",
	.fops = &rv_file_operations,
	.groups = rv_groups,
	.mode = 0660,
};

static int __init rv_init(void)
{
	int error;

	rv_workqueue = alloc_workqueue("xyz_rv", WQ_UNBOUND, 0);
	if (!rv_workqueue)
		return -ENOMEM;
	error = ib_register_client(&rv_client);
	if (error)
		goto destroy;
	error = misc_register(&rv_device);
	if (!error)
		return 0;
	ib_unregister_client(&rv_client);
destroy:
	destroy_workqueue(rv_workqueue);
	return error;
}

static void __exit rv_exit(void)
{
	misc_deregister(&rv_device);
	ib_unregister_client(&rv_client);
	destroy_workqueue(rv_workqueue);
}

module_init(rv_init);
module_exit(rv_exit);
MODULE_DESCRIPTION("RDMA connections that the ranks of an MPI job share");
MODULE_LICENSE("Dual BSD/GPL");
