/* A program that links to CUDA directly. It prints what it finds, a name and a value on each line. */
#include <stdio.h>
#include <stdlib.h>

int cudaGetDeviceCount(int* count);
int cudaDeviceGetAttribute(int* value, int attribute, int device);
int cudaMalloc(void** address, size_t size);
int cudaFree(void* address);
int cudaMemcpy(void* target, const void* source, size_t size, int direction);
int cudaMemset(void* target, int byte, size_t size);
int cuGetProcAddress_v2(const char* name, void* function, int version, long flags, int* missing);
size_t cudnnGetVersion(void);

enum { MAJOR = 75, MINOR = 76, TO_DEVICE = 1, TO_HOST = 2 };
static const size_t GIB = 1 << 30;

static void describe(void) {
  int major, minor, (*total_memory)(size_t*, int);
  size_t memory;
  cudaDeviceGetAttribute(&major, MAJOR, 0);
  cudaDeviceGetAttribute(&minor, MINOR, 0);
  cuGetProcAddress_v2("cuDeviceTotalMem", &total_memory, 12000, 0, NULL);
  total_memory(&memory, 0);
  printf("capability %d\nmemory %zu\ncudnn %zu\n", major * 10 + minor, memory, cudnnGetVersion());
}

static long peak_host_memory(void) {
  FILE* status = fopen("/proc/self/status", "r");
  char line[256];
  long kibibytes = -1;
  while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kibibytes);
  return kibibytes;
}

static void fill_the_device(void) {
  void *blocks[64], *weights = calloc(1, GIB);
  int count = 0;
  while (count < 64 && !cudaMalloc(&blocks[count], GIB)) {
    cudaMemset(blocks[count], 1, GIB);
    cudaMemcpy(blocks[count++], weights, GIB, TO_DEVICE);
  }
  printf("gibibytes_allocated %d\n", count);
  cudaFree(blocks[0]);
  printf("status_after_free %d\n", cudaMalloc(&blocks[0], GIB));
  cudaFree(blocks[0]);
  printf("host_kibibytes %ld\n", peak_host_memory());
}

static void copy_values(void) {
  void* device;
  long sent = 42, received = -1;
  cudaMalloc(&device, 256);
  cudaMemcpy(&received, device, sizeof received, TO_HOST);
  printf("never_written %ld\n", received);
  cudaMemcpy(device, &sent, sizeof sent, TO_DEVICE);
  cudaMemcpy(&received, device, sizeof received, TO_HOST);
  printf("copied_back %ld\n", received);
  char condition;
  int turns = 0;
  while (!cudaMemcpy(&condition, device, 1, TO_HOST) && condition == 1 && turns < 1000000) turns++;
  printf("turns_of_a_loop %d\n", turns);
}

int main(void) {
  int count;
  cudaGetDeviceCount(&count);
  printf("devices %d\n", count);
  if (!count) return 0;
  describe();
  fill_the_device();
  copy_values();
}
