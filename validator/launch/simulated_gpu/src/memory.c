/* Allocations. Device memory is only counted, so it takes none of the container's own memory. */
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "gpu.h"

enum { GRANULARITY = 2 << 20, HOST_ALIGNMENT = 4096 };

struct allocation {
  char* start;
  size_t size;
  size_t counted; /* how much of the GPU's memory it takes */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void* allocations; /* a search tree */
static size_t in_use;

/* No address is given out twice. */
void* unused_addresses(size_t size) {
  static atomic_uintptr_t next = FIRST_DEVICE_ADDRESS;
  return (void*)atomic_fetch_add(&next, (size / GRANULARITY + 1) * GRANULARITY);
}

/* Allocations that overlap are equal, so any address inside one finds it. */
static int compare(const void* first, const void* second) {
  const struct allocation *left = first, *right = second;
  if (left->start + left->size <= right->start) return -1;
  return right->start + right->size <= left->start;
}

/* The caller holds the lock. */
static struct allocation* find(void* address) {
  struct allocation** node = tfind(&(struct allocation){address, 1}, &allocations, compare);
  return node ? *node : NULL;
}

static int add(void* start, size_t size, size_t counted) {
  pthread_mutex_lock(&lock);
  bool fits = counted <= simulated_gpu_memory() - in_use;
  struct allocation* added = fits ? malloc(sizeof *added) : NULL;
  if (added) {
    *added = (struct allocation){start, size ? size : 1, counted};
    tsearch(added, &allocations, compare);
    in_use += counted;
  }
  pthread_mutex_unlock(&lock);
  return added ? SUCCESS : OUT_OF_MEMORY;
}

int simulated_gpu_allocate(void** address, size_t size) {
  if (size > simulated_gpu_memory()) return OUT_OF_MEMORY;
  *address = unused_addresses(size);
  return add(*address, size, size);
}

int simulated_gpu_free(void* address) {
  pthread_mutex_lock(&lock);
  struct allocation* found = find(address);
  if (found) {
    in_use -= found->counted;
    tdelete(found, &allocations, compare);
    free(found);
  }
  pthread_mutex_unlock(&lock);
  return SUCCESS;
}

int simulated_gpu_memory_info(size_t* available, size_t* total) {
  pthread_mutex_lock(&lock);
  *total = simulated_gpu_memory();
  *available = *total - in_use;
  pthread_mutex_unlock(&lock);
  return SUCCESS;
}

int simulated_gpu_allocate_on_host(void** address, size_t size) {
  return posix_memalign(address, HOST_ALIGNMENT, size) ? OUT_OF_MEMORY : SUCCESS;
}

int simulated_gpu_free_on_host(void* address) {
  free(address);
  return SUCCESS;
}

EXPORT_AS(simulated_gpu_allocate, cuMemAlloc_v2, cuMemAllocFromPoolAsync);
EXPORT_AS(simulated_gpu_free, cuMemFree_v2, cuMemFreeAsync, cuMemUnmap);
EXPORT_AS(simulated_gpu_memory_info, cuMemGetInfo_v2);
EXPORT_AS(simulated_gpu_allocate_on_host, cuMemHostAlloc);
EXPORT_AS(simulated_gpu_free_on_host, cuMemFreeHost);
DO_NOTHING(cuMemHostRegister_v2, cuMemHostUnregister);

EXPORT int cuMemHostGetDevicePointer_v2(void** on_device, void* on_host) {
  *on_device = on_host;
  return SUCCESS;
}

/* Managed memory may be larger than the GPU. */
EXPORT int cuMemAllocManaged(void** address, size_t size) {
  *address = unused_addresses(size);
  return add(*address, size, 0);
}

EXPORT int cuMemGetAddressRange_v2(void** start, size_t* size, void* address) {
  pthread_mutex_lock(&lock);
  struct allocation* found = find(address);
  if (found) {
    GIVE(start, found->start);
    GIVE(size, found->size);
  }
  pthread_mutex_unlock(&lock);
  return found ? SUCCESS : INVALID_VALUE;
}

EXPORT int cuPointerGetAttribute(void* value, int attribute, void* address) {
  enum { OWNING_CONTEXT = 1, MEMORY_TYPE = 2, IS_MANAGED = 8, DEVICE = 9, START = 11, SIZE = 12 };
  enum { HOST_MEMORY = 1, DEVICE_MEMORY = 2 };
  switch (attribute) {
    case OWNING_CONTEXT: *(handle*)value = CONTEXT; return SUCCESS;
    case MEMORY_TYPE: *(int*)value = is_on_device(address) ? DEVICE_MEMORY : HOST_MEMORY; return SUCCESS;
    case IS_MANAGED: *(bool*)value = false; return SUCCESS;
    case DEVICE: *(int*)value = 0; return SUCCESS;
    case START: return cuMemGetAddressRange_v2(value, NULL, address);
    case SIZE: return cuMemGetAddressRange_v2(NULL, value, address);
    default: return NOT_SUPPORTED;
  }
}

/* This one leaves out what it does not know, and still succeeds. */
EXPORT int cuPointerGetAttributes(unsigned count, int* attributes, void** values, void* address) {
  for (unsigned at = 0; at < count; at++) cuPointerGetAttribute(values[at], attributes[at], address);
  return SUCCESS;
}

/* Virtual memory: the caller creates memory, reserves addresses and maps one to the other.
 * It is counted while it is mapped. */
EXPORT int cuMemCreate(handle* memory, size_t size) {
  size_t available, total;
  simulated_gpu_memory_info(&available, &total);
  *memory = new_handle();
  return size <= available ? SUCCESS : OUT_OF_MEMORY;
}

EXPORT int cuMemAddressReserve(void** address, size_t size) {
  *address = unused_addresses(size);
  return SUCCESS;
}

EXPORT int cuMemMap(void* address, size_t size) { return add(address, size, size); }

ANSWER(1, size_t, GRANULARITY, cuMemGetAllocationGranularity);
MAKE_HANDLE(cuMemRetainAllocationHandle);
DO_NOTHING(cuMemSetAccess, cuMemRelease, cuMemAddressFree);

/* Pools, for TF_GPU_ALLOCATOR=cuda_malloc_async. */
MAKE_HANDLE(cuDeviceGetDefaultMemPool, cuMemPoolCreate);
DO_NOTHING(cuMemPoolDestroy, cuMemPoolSetAccess, cuMemPoolSetAttribute, cuMemPoolGetAttribute);

/* Sharing between GPUs and processes. */
RETURN(NOT_SUPPORTED, cuMemExportToShareableHandle, cuMemImportFromShareableHandle, cuMulticastCreate,
       cuMulticastAddDevice, cuMulticastBindMem, cuMulticastUnbind, cuMulticastGetGranularity);
