/* What device memory holds, given that no kernel runs.
 *
 * A small value that was copied to the device can be copied back, because shapes and axes travel that
 * way. Anything else reads as zeros, and a single byte as true, so that assertions hold and loops are
 * entered. The allocator reuses addresses, so a kernel's result can still read as an earlier value of
 * the same size.
 */
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "gpu.h"

enum {
  LARGEST_KEPT = 256, /* the smallest block that TensorFlow's allocator gives out */
  /* Every so many single bytes, one is false, so that each loop ends. A prime, so that it does not
   * fall on the same condition of a loop's body every time. */
  FALSE_EVERY = 251,
};

struct value {
  const void* address;
  size_t size;
  char bytes[LARGEST_KEPT];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void* values; /* a search tree */

static int compare(const void* first, const void* second) {
  const struct value *left = first, *right = second;
  return (left->address > right->address) - (left->address < right->address);
}

/* Only simulated_gpu_copy leads here, and it holds the lock. */
static struct value* find(const void* address) {
  struct value** node = tfind(&(struct value){address}, &values, compare);
  return node ? *node : NULL;
}

static const char* recall(const void* address, size_t size) {
  struct value* found = find(address);
  return found && found->size == size ? found->bytes : NULL;
}

/* With no bytes, or too many, it only forgets what was there. */
static void keep(const void* address, const void* bytes, size_t size) {
  struct value* value = find(address);
  if (!bytes || size > LARGEST_KEPT) {
    if (value) value->size = 0;
    return;
  }
  if (!value) {
    value = malloc(sizeof *value);
    if (!value) return;
    value->address = address;
    tsearch(value, &values, compare);
  }
  value->size = size;
  memmove(value->bytes, bytes, size);
}

/* A loop's condition is often an AND, on the device, of comparisons that the host made. So after the host
 * has sent a false, the next condition is false. */
static bool host_sent_false;

static bool read_condition(const char* byte) {
  static unsigned count;
  bool is_false = host_sent_false || ++count % FALSE_EVERY == 0;
  host_sent_false = false;
  return !is_false && (!byte || *byte);
}

int simulated_gpu_copy(void* target, const void* source, size_t size) {
  if (!size) return SUCCESS;
  pthread_mutex_lock(&lock);
  const char* bytes = is_on_device(source) ? recall(source, size) : source;
  if (is_on_device(target)) {
    keep(target, bytes, size);
    if (size == 1 && !is_on_device(source) && !*bytes) host_sent_false = true;
  } else if (size == 1 && is_on_device(source)) {
    *(bool*)target = read_condition(bytes);
  } else if (bytes) {
    memmove(target, bytes, size);
  } else {
    memset(target, 0, size);
  }
  pthread_mutex_unlock(&lock);
  return SUCCESS;
}

/* The target may be host memory that the GPU can reach. */
SHARED int fill_words(uint32_t* target, uint32_t word, size_t count) {
  uint32_t kept[LARGEST_KEPT / sizeof word];
  if (!is_on_device(target)) {
    wmemset((wchar_t*)target, word, count);
    return SUCCESS;
  }
  wmemset((wchar_t*)kept, word, LARGEST_KEPT / sizeof word);
  return simulated_gpu_copy(target, kept, count * sizeof word);
}

int simulated_gpu_fill(void* target, int byte, size_t size) {
  char kept[LARGEST_KEPT];
  if (!is_on_device(target)) {
    memset(target, byte, size);
    return SUCCESS;
  }
  memset(kept, byte, sizeof kept);
  return simulated_gpu_copy(target, kept, size);
}

/* All work is done at once, so the forms that take a stream ignore it. */
EXPORT_AS(simulated_gpu_copy, cuMemcpyHtoD_v2, cuMemcpyDtoH_v2, cuMemcpyDtoD_v2, cuMemcpyHtoDAsync_v2,
          cuMemcpyDtoHAsync_v2, cuMemcpyDtoDAsync_v2);
EXPORT_AS(simulated_gpu_fill, cuMemsetD8_v2, cuMemsetD8Async);
EXPORT_AS(fill_words, cuMemsetD32_v2, cuMemsetD32Async);
DO_NOTHING(cuMemcpyPeer, cuMemcpyPeerAsync, cuMemcpy3DPeerAsync, cuStreamWriteValue64_v2);
