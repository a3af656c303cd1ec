/* Groups of ranks, over which a model's experts are spread. engine/c_api.h states the conventions.
 *
 * Every rank makes the same collective calls in the same order. No wait is endless: a peer that
 * dies, aborts, stays away past the deadline or calls something else gives MOE_UNAVAILABLE, with
 * the name of the call. A group that has failed stays failed on all ranks; make a new one.
 */
#ifndef ENGINE_RANKS_H_
#define ENGINE_RANKS_H_

#include "engine/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One rank's end of a group. One thread uses it at a time, with all that was made from it. */
typedef struct moe_group moe_group;

/* Whether ranks on the GPUs of one machine exchange by writing into each other's memory. */
typedef enum moe_peer_memory {
  /* Where they can, have a GPU each, and no option below asks something of NCCL. */
  MOE_PEER_MEMORY_AUTO = 0,
  MOE_PEER_MEMORY_ON = 1, /* Also on a shared GPU. Ranks that cannot are refused. */
  MOE_PEER_MEMORY_OFF = 2
} moe_peer_memory;

/* The same on all ranks, pointers aside. */
typedef struct moe_group_options {
  size_t struct_size;
  double deadline_seconds; /* Of each wait for a peer. Default 60. */
  /* For the scheduler's cost model. Default: round figures for the transport. */
  double link_bytes_per_second; /* Out of one rank, to all its peers together. */
  double link_latency_seconds;

  /* The next four are for processes on GPUs. */
  const char* nccl_library; /* Default: $ENGINE_NCCL_LIBRARY, else libnccl.so.2. */
  /* The caller's ncclComm_t, of the same ranks, and the cudaStream_t for its collectives, on which
   * ours then take their turn. Either may be lent alone. They must outlive the group, which never
   * destroys or aborts them: after a failure, abort the communicator before freeing anything. */
  void* nccl_communicator;
  void* collective_stream;
  /* Non-zero sends only the rows in use. The host then waits for the counts, so nothing can be
   * captured; it pays for large batches on many ranks. */
  int32_t exact_exchange;

  int64_t peer_memory; /* A moe_peer_memory. */
} moe_group_options;

/* Makes `size` ranks, each for a thread of this process, in groups[0] to groups[size - 1]. They
 * work on any device. `options` may be NULL. */
MOE_API moe_error* moe_group_create_threads(int32_t size, const moe_group_options* options,
                                            moe_group** groups);

/* What one exchange sends to a peer and receives from it, in host memory. A length of 0 is no
 * message, and each end is given the same length. */
typedef struct moe_messages {
  const void* send;
  size_t send_bytes;
  void* receive;
  size_t receive_bytes;
} moe_messages;

/* The caller's way of passing bytes between processes. It carries all transfers between CPUs, and
 * sets up NCCL between GPUs. */
typedef struct moe_host_link {
  size_t struct_size;
  const char* name; /* Of the transport. Default "host". */
  int32_t rank;
  int32_t size;
  int32_t local_rank; /* Among the ranks of this machine. */
  int32_t local_size; /* Default: all ranks are on one machine. */
  void* user;

  /* Sends and receives messages[p] for every rank p at once, in order with earlier calls; this
   * rank's own are empty. Returns 0, or else writes to `error` a NUL-terminated cause, such as a
   * peer's abort or `seconds` without progress, and touches the messages no more. When all are
   * empty it waits for nobody. Called from any thread, one call at a time, never after it fails. */
  int (*exchange)(void* user, const moe_messages* messages, double seconds, char* error,
                  size_t error_bytes);
  /* Makes exchanges fail soon, here and on the peers, with `cause` if it can. Called at most once,
   * from any thread, perhaps during an exchange. May be NULL: peers then wait out the deadline. */
  void (*abort)(void* user, const char* cause);
  /* Called when the link is no longer needed. May be NULL. */
  void (*release)(void* user);
} moe_host_link;

/* Makes this process's rank, without waiting for the others. On success it owns `link->user`. */
MOE_API moe_error* moe_group_create(const moe_host_link* link, const moe_group_options* options,
                                    moe_group** group);

MOE_API int32_t moe_group_rank(const moe_group* group);
MOE_API int32_t moe_group_size(const moe_group* group);
/* "threads" or the link's name; on a GPU perhaps "peer" or "nccl". It lives as long as the group.
 */
MOE_API const char* moe_group_transport(const moe_group* group);

/* Collective, and waits: `all` gets `bytes` from each rank, in order. `what` names the call, and
 * ranks that give different names or lengths fail. No step may be in flight. */
MOE_API moe_error* moe_group_all_gather(moe_group* group, const char* what, const void* mine,
                                        size_t bytes, void* all);
/* Fails the group, so that the peers need not wait out the deadline. Any thread may call it. */
MOE_API void moe_group_abort(moe_group* group, const char* cause);
MOE_API void moe_group_free(moe_group* group);

#ifdef __cplusplus
}
#endif

#endif /* ENGINE_RANKS_H_ */
