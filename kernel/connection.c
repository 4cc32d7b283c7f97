// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/*
 * A job's connections. It makes one to each node that it needs, on first use,
 * and accepts those that bring its key. A connection that fails is drained,
 * which fails its requests, and the next request makes a new one.
 */
#include <crypto/algapi.h>
#include <linux/nsproxy.h>
#include <net/ipv6.h>
#include <rdma/ib_cm.h>

#include "private.h"

#define RV_DEPTH 512
#define RV_READS 8
#define RV_RESOLVE_MS 2000
#define RV_STALLED (10 * HZ)

static void rv_socket_address(const struct xyz_rv_node *node, __be16 port,
			      struct sockaddr_storage *address)
{
	struct sockaddr_in6 *v6 = (struct sockaddr_in6 *)address;
	struct sockaddr_in *v4 = (struct sockaddr_in *)address;
	struct in6_addr ip;

	memcpy(&ip, node->address, sizeof(ip));
	memset(address, 0, sizeof(*address));
	if (ipv6_addr_v4mapped(&ip)) {
		v4->sin_family = AF_INET;
		v4->sin_port = port;
		v4->sin_addr.s_addr = ip.s6_addr32[3];
	} else {
		v6->sin6_family = AF_INET6;
		v6->sin6_port = port;
		v6->sin6_addr = ip;
	}
}

static void rv_connection_free(struct kref *kref)
{
	kfree(container_of(kref, struct rv_connection, kref));
}

void rv_connection_put(struct rv_connection *connection)
{
	kref_put(&connection->kref, rv_connection_free);
}

/* From any context, and as often as need be. */
void rv_connection_fail(struct rv_connection *connection, int error)
{
	if (!atomic_cmpxchg(&connection->error, 0, error))
		queue_work(rv_workqueue, &connection->end);
}

static void rv_unlist(struct rv_work *work)
{
	spin_lock(&work->connection->works_lock);
	list_del(&work->node);
	spin_unlock(&work->connection->works_lock);
}

/* A card that is being reset flushes nothing. Its queues must be gone. */
static void rv_fail_leftovers(struct rv_connection *connection)
{
	struct rv_work *work, *next;

	list_for_each_entry_safe(work, next, &connection->works, node) {
		rv_unlist(work);
		work->done(work, atomic_read(&connection->error));
	}
}

static void rv_end(struct work_struct *work)
{
	struct rv_connection *connection =
		container_of(work, struct rv_connection, end);
	struct rv_job *job = connection->job;
	struct rdma_cm_id *id;

	/* Whoever takes the mutex after this sees the error, and does nothing. */
	mutex_lock(&connection->mutex);
	id = connection->id;
	mutex_unlock(&connection->mutex);
	complete_all(&connection->settled);
	cancel_delayed_work_sync(&connection->watchdog);
	if (id && id->qp) {
		rdma_disconnect(id);
		if (atomic_read(&connection->posted))
			ib_drain_sq(id->qp);
		rdma_destroy_qp(id);
	}
	if (connection->cq)
		ib_free_cq(connection->cq);
	rv_fail_leftovers(connection);
	if (connection->scratch) {
		ib_dma_unmap_single(job->device, connection->scratch_address, 1,
				    DMA_FROM_DEVICE);
		kfree(connection->scratch);
	}
	if (id)
		rdma_destroy_id(id);

	complete_all(&connection->gone);
	rv_give_back(job->user, RV_CONNECTIONS);
	mutex_lock(&job->mutex);
	list_del(&connection->node);
	wake_up(&job->ended);
	mutex_unlock(&job->mutex);
	rv_connection_put(connection);
}

/* A card gives up on a dead path by itself, but Soft-RoCE never does. */
static void rv_watch(struct work_struct *work)
{
	struct rv_connection *connection =
		container_of(to_delayed_work(work), struct rv_connection, watchdog);

	if (!atomic_read(&connection->posted))
		return;
	if (time_after(jiffies, READ_ONCE(connection->moved_at) + RV_STALLED))
		rv_connection_fail(connection, -ETIMEDOUT);
	else
		queue_delayed_work(rv_workqueue, &connection->watchdog, HZ);
}

/* Under the job's mutex. The job's list holds the first reference. */
static struct rv_connection *rv_connection_create(struct rv_job *job)
{
	struct rv_connection *connection;
	int error = rv_take(job->user, RV_CONNECTIONS);

	if (error)
		return ERR_PTR(error);
	connection = kzalloc(sizeof(*connection), GFP_KERNEL);
	if (!connection) {
		rv_give_back(job->user, RV_CONNECTIONS);
		return ERR_PTR(-ENOMEM);
	}
	connection->job = job;
	kref_init(&connection->kref);
	init_completion(&connection->settled);
	init_completion(&connection->gone);
	INIT_WORK(&connection->end, rv_end);
	INIT_DELAYED_WORK(&connection->watchdog, rv_watch);
	mutex_init(&connection->mutex);
	spin_lock_init(&connection->works_lock);
	INIT_LIST_HEAD(&connection->works);
	list_add(&connection->node, &job->connections);
	return connection;
}

/*
 * After refusing a request, leave the hang-up to the peer that made it: ours
 * could overtake the refusal, and the peer would not learn the cause.
 */
static void rv_qp_event(struct ib_event *event, void *connection)
{
	if (event->event == IB_EVENT_QP_FATAL)
		rv_connection_fail(connection, -ECONNRESET);
}

static int rv_create_qp(struct rv_connection *connection)
{
	struct ib_device *device = connection->job->device;
	unsigned int depth = connection->is_ours ? RV_DEPTH + 1 : 1;
	struct ib_qp_init_attr wanted = {
		.event_handler = rv_qp_event,
		.qp_context = connection,
		.cap = { .max_send_wr = depth, .max_recv_wr = 1,
			 .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};
	struct ib_cq *cq;
	u8 *scratch;

	if (connection->id->device != device)
		return -ENETUNREACH;
	scratch = kmalloc(1, GFP_KERNEL);
	if (!scratch)
		return -ENOMEM;
	connection->scratch_address =
		ib_dma_map_single(device, scratch, 1, DMA_FROM_DEVICE);
	if (ib_dma_mapping_error(device, connection->scratch_address)) {
		kfree(scratch);
		return -ENOMEM;
	}
	connection->scratch = scratch;
	cq = ib_alloc_cq_any(device, connection, depth + 1, IB_POLL_WORKQUEUE);
	if (IS_ERR(cq))
		return PTR_ERR(cq);
	connection->cq = cq;
	wanted.send_cq = cq;
	wanted.recv_cq = cq;
	return rdma_create_qp(connection->id, connection->job->pd, &wanted);
}

static struct rdma_conn_param rv_terms(const struct ib_device *device)
{
	return (struct rdma_conn_param){
		.responder_resources = min(device->attrs.max_qp_rd_atom, RV_READS),
		.initiator_depth = min(device->attrs.max_qp_init_rd_atom, RV_READS),
		.retry_count = 7,
	};
}

static int rv_dial(struct rv_connection *connection)
{
	struct rdma_conn_param terms = rv_terms(connection->job->device);

	terms.private_data = connection->peer.key;
	terms.private_data_len = sizeof(connection->peer.key);
	return rv_create_qp(connection) ?:
	       rdma_connect_locked(connection->id, &terms);
}

static int rv_advance(struct rv_connection *connection,
		      const struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return rdma_resolve_route(connection->id, RV_RESOLVE_MS);
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		return rv_dial(connection);
	case RDMA_CM_EVENT_ESTABLISHED:
		complete_all(&connection->settled);
		return 0;
	case RDMA_CM_EVENT_REJECTED:
		return event->status == IB_CM_REJ_CONSUMER_DEFINED ?
			-EKEYREJECTED : -ECONNREFUSED;
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
	case RDMA_CM_EVENT_UNREACHABLE:
		return -EHOSTUNREACH;
	default:
		return -ECONNRESET;
	}
}

/* Returning an error has rdma_cm destroy the new id. */
static int rv_accept(struct rv_job *job, struct rdma_cm_id *id,
		     const struct rdma_conn_param *asked)
{
	struct rdma_conn_param terms = rv_terms(job->device);
	struct rv_connection *connection;
	int error;

	if (asked->private_data_len < sizeof(job->self.key) ||
	    crypto_memneq(asked->private_data, job->self.key,
			  sizeof(job->self.key))) {
		rdma_reject(id, NULL, 0, IB_CM_REJ_CONSUMER_DEFINED);
		return -EKEYREJECTED;
	}
	mutex_lock(&job->mutex);
	connection = rv_connection_create(job);
	mutex_unlock(&job->mutex);
	if (IS_ERR(connection)) {
		rdma_reject(id, NULL, 0, IB_CM_REJ_NO_RESOURCES);
		return PTR_ERR(connection);
	}
	terms.responder_resources = min(terms.responder_resources,
					asked->responder_resources);
	terms.initiator_depth = 0;
	mutex_lock(&connection->mutex);
	connection->id = id;
	id->context = connection;
	error = rv_create_qp(connection) ?: rdma_accept(id, &terms);
	if (error)
		rv_connection_fail(connection, error);
	mutex_unlock(&connection->mutex);
	return 0;
}

static int rv_connection_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct rv_connection *connection = id->context;
	int error;

	mutex_lock(&connection->mutex);
	error = atomic_read(&connection->error) ?: rv_advance(connection, event);
	if (error)
		rv_connection_fail(connection, error);
	mutex_unlock(&connection->mutex);
	return 0;
}

/* A new id inherits this handler and the listener's context. */
static int rv_listener_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST)
		return 0;
	id->event_handler = rv_connection_event;
	return rv_accept(id->context, id, &event->param.conn);
}

int rv_bind(struct rv_job *job)
{
	struct sockaddr_storage address;
	struct rdma_cm_id *id;
	int error;

	id = rdma_create_id(current->nsproxy->net_ns, rv_listener_event, job,
			    RDMA_PS_TCP, IB_QPT_RC);
	if (IS_ERR(id))
		return PTR_ERR(id);
	job->listener = id;
	rv_socket_address(&job->self, 0, &address);
	error = rdma_bind_addr(id, (struct sockaddr *)&address);
	/* Both families have the port in the same place. */
	job->self.port = ((struct sockaddr_in *)&id->route.addr.src_addr)->sin_port;
	return error;
}

/* Ends every connection too. No call of the job's may be running. */
void rv_stop_listening(struct rv_job *job)
{
	struct rv_connection *connection;

	if (job->listener)
		rdma_destroy_id(job->listener);
	job->listener = NULL;
	mutex_lock(&job->mutex);
	list_for_each_entry(connection, &job->connections, node)
		rv_connection_fail(connection, -ECONNABORTED);
	mutex_unlock(&job->mutex);
	wait_event(job->ended, list_empty_careful(&job->connections));
	flush_workqueue(rv_workqueue); /* the last may still be in the mutex */
}

static void rv_resolve(struct rv_connection *connection)
{
	struct rv_job *job = connection->job;
	struct sockaddr_storage from, to;
	struct rdma_cm_id *id;
	int error;

	rv_socket_address(&job->self, 0, &from);
	rv_socket_address(&connection->peer, connection->peer.port, &to);
	id = rdma_create_id(job->listener->route.addr.dev_addr.net,
			    rv_connection_event, connection, RDMA_PS_TCP, IB_QPT_RC);
	error = PTR_ERR_OR_ZERO(id);
	if (!error) {
		connection->id = id;
		/* Even 0 would override default_roce_tos (drivers/infiniband/core/cma.c). */
		if (job->traffic_class)
			rdma_set_service_type(id, job->traffic_class);
		error = rdma_resolve_addr(id, (struct sockaddr *)&from,
					  (struct sockaddr *)&to, RV_RESOLVE_MS);
	}
	if (error)
		rv_connection_fail(connection, error);
}

static struct rv_connection *rv_find_or_start(struct rv_job *job,
					      const struct xyz_rv_node *peer)
{
	struct rv_connection *connection;

	list_for_each_entry(connection, &job->connections, node)
		if (connection->is_ours && !atomic_read(&connection->error) &&
		    !memcmp(&connection->peer, peer, sizeof(*peer)))
			return connection;
	connection = rv_connection_create(job);
	if (!IS_ERR(connection)) {
		connection->is_ours = true;
		connection->peer = *peer;
		mutex_lock(&connection->mutex);
		rv_resolve(connection);
		mutex_unlock(&connection->mutex);
	}
	return connection;
}

/* Waits until it is up. The caller puts it. */
struct rv_connection *rv_connect(struct rv_job *job,
				 const struct xyz_rv_node *peer)
{
	struct rv_connection *connection;
	long left;
	int error;

	if (memchr_inv(peer->reserved, 0, sizeof(peer->reserved)))
		return ERR_PTR(-EINVAL);
	mutex_lock(&job->mutex);
	connection = rv_find_or_start(job, peer);
	if (!IS_ERR(connection))
		kref_get(&connection->kref);
	mutex_unlock(&job->mutex);
	if (IS_ERR(connection))
		return connection;
	left = wait_for_completion_killable_timeout(&connection->settled,
						    RV_PATIENCE);
	if (!left)
		rv_connection_fail(connection, -ETIMEDOUT);
	error = left < 0 ? -EINTR : atomic_read(&connection->error);
	if (!error)
		return connection;
	rv_connection_put(connection);
	return ERR_PTR(error);
}

/* A request before the last of its chain completes only if it fails. */
static void rv_part_failed(struct ib_cq *cq, struct ib_wc *wc)
{
	struct rv_connection *connection = cq->cq_context;

	rv_connection_fail(connection, -ECONNRESET);
	/* The peer's refusal is the cause, even if its hang-up was seen first. */
	if (wc->status == IB_WC_REM_ACCESS_ERR)
		atomic_cmpxchg(&connection->error, -ECONNRESET, -EACCES);
}

static struct ib_cqe rv_part = { .done = rv_part_failed };

static void rv_completed(struct ib_cq *cq, struct ib_wc *wc)
{
	struct rv_work *work = container_of(wc->wr_cqe, struct rv_work, cqe);
	struct rv_connection *connection = work->connection;
	unsigned int requests = work->requests;
	int error = 0;

	if (wc->status != IB_WC_SUCCESS) {
		rv_part_failed(cq, wc);
		error = atomic_read(&connection->error);
	}
	WRITE_ONCE(connection->moved_at, jiffies);
	rv_unlist(work);
	work->done(work, error);
	atomic_sub(requests, &connection->posted);
}

/*
 * Unless this fails, work->done follows. If it does, the device is done with
 * any part of the chain that it took.
 */
int rv_post(struct rv_connection *connection, struct rv_work *work,
	    struct ib_send_wr *first)
{
	const struct ib_send_wr *refused = NULL;
	struct ib_send_wr *last = first;
	int error;

	work->connection = connection;
	work->cqe.done = rv_completed;
	for (work->requests = 1; last->next; last = last->next) {
		last->wr_cqe = &rv_part;
		work->requests++;
	}
	last->wr_cqe = &work->cqe;
	last->send_flags |= IB_SEND_SIGNALED;

	mutex_lock(&connection->mutex);
	error = atomic_read(&connection->error);
	if (!error && atomic_read(&connection->posted) + work->requests > RV_DEPTH)
		error = -EAGAIN;
	if (error) {
		mutex_unlock(&connection->mutex);
		return error;
	}
	if (!atomic_fetch_add(work->requests, &connection->posted))
		WRITE_ONCE(connection->moved_at, jiffies);
	spin_lock(&connection->works_lock);
	list_add_tail(&work->node, &connection->works);
	spin_unlock(&connection->works_lock);
	error = ib_post_send(connection->id->qp, first, &refused);
	if (error) {
		rv_unlist(work);
		rv_connection_fail(connection, error);
	} else {
		queue_delayed_work(rv_workqueue, &connection->watchdog, HZ);
	}
	mutex_unlock(&connection->mutex);
	if (error)
		wait_for_completion(&connection->gone);
	return error;
}
