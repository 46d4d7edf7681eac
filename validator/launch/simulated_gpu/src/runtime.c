/* libcudart. The real one refuses any driver but NVIDIA's. */
#include <stdio.h>

#include "gpu.h"

ANSWER(1, int, MAJOR == 11 ? 11080 : 12050, cudaRuntimeGetVersion);
ANSWER(1, int, DRIVER_VERSION, cudaDriverGetVersion);
DO_NOTHING(cudaGetLastError, cudaPeekAtLastError);

EXPORT const char* cudaGetErrorName(int error) { return simulated_gpu_error_name(error); }

EXPORT const char* cudaGetErrorString(int error) { return simulated_gpu_error_text(error); }

EXPORT int cudaGetDriverEntryPoint(const char* name, void** function, uint64_t flags, int* missing) {
  *function = simulated_gpu_driver_function(name);
  if (MAJOR >= 12) GIVE(missing, !*function);
  return SUCCESS;
}

/* The device. */

EXPORT int cudaGetDeviceCount(int* count) {
  *count = simulated_gpu_is_visible();
  return *count ? SUCCESS : NO_DEVICE;
}

EXPORT int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  *value = simulated_gpu_attribute(attribute);
  return SUCCESS;
}

EXPORT int cudaDeviceGetPCIBusId(char* id, int size, int device) {
  snprintf(id, size, BUS_ID);
  return SUCCESS;
}

/* The part that CUDA 11 and 12 have in common. */
struct properties {
  char name[256];
  char identifiers[28];
  size_t memory, shared_memory_per_block;
  int registers_per_block, warp_size;
  size_t pitch;
  int threads_per_block, block[3], grid[3], clock_khz;
  size_t constant_memory;
  int major, minor;
  char about_textures[20];
  int multiprocessors;
  char about_textures_and_the_bus[216];
  int memory_clock_khz, memory_bus_bits, l2_cache, persisting_l2_cache, threads_per_multiprocessor;
  int about_caches[3];
  size_t shared_memory_per_multiprocessor;
  int registers_per_multiprocessor;
  int about_features[11];
  size_t shared_memory_on_request;
  int about_managed_memory[2];
  int blocks_per_multiprocessor, access_window;
  size_t reserved_shared_memory;
};

SHARED int get_properties(struct properties* properties, int device) {
  int (*get)(enum attribute) = simulated_gpu_attribute;
  *properties = (struct properties){
      .memory = simulated_gpu_memory(),
      .shared_memory_per_block = get(SHARED_MEMORY_PER_BLOCK),
      .registers_per_block = get(REGISTERS_PER_BLOCK),
      .warp_size = get(WARP_SIZE),
      .threads_per_block = get(THREADS_PER_BLOCK),
      .block = {get(BLOCK_X), get(BLOCK_Y), get(BLOCK_Z)},
      .grid = {get(GRID_X), get(GRID_Y), get(GRID_Z)},
      .clock_khz = get(CLOCK_KHZ),
      .constant_memory = get(CONSTANT_MEMORY),
      .major = get(CAPABILITY_MAJOR),
      .minor = get(CAPABILITY_MINOR),
      .multiprocessors = get(MULTIPROCESSORS),
      .memory_clock_khz = get(MEMORY_CLOCK_KHZ),
      .memory_bus_bits = get(MEMORY_BUS_BITS),
      .l2_cache = get(L2_CACHE),
      .threads_per_multiprocessor = get(THREADS_PER_MULTIPROCESSOR),
      .shared_memory_per_multiprocessor = get(SHARED_MEMORY_PER_MULTIPROCESSOR),
      .registers_per_multiprocessor = get(REGISTERS_PER_MULTIPROCESSOR),
      .shared_memory_on_request = get(SHARED_MEMORY_ON_REQUEST),
      .blocks_per_multiprocessor = get(BLOCKS_PER_MULTIPROCESSOR),
  };
  snprintf(properties->name, sizeof properties->name, "%s", simulated_gpu_name());
  return SUCCESS;
}
EXPORT_AS(get_properties, cudaGetDeviceProperties, cudaGetDeviceProperties_v2);

ANSWER(1, int, 0, cudaGetDevice, cudaDeviceGetByPCIBusId, cudaDeviceCanAccessPeer);
DO_NOTHING(cudaSetDevice, cudaDeviceSynchronize, cudaDeviceSetLimit, cudaDeviceSetSharedMemConfig,
           cudaDeviceEnablePeerAccess);

/* Memory. */

SHARED int allocate(void** address, size_t size) { return simulated_gpu_allocate(address, size); }
EXPORT_AS(allocate, cudaMalloc, cudaMallocFromPoolAsync);

SHARED int copy(void* target, const void* source, size_t size) {
  return simulated_gpu_copy(target, source, size);
}
EXPORT_AS(copy, cudaMemcpy, cudaMemcpyAsync);

SHARED int fill(void* target, int byte, size_t size) { return simulated_gpu_fill(target, byte, size); }
EXPORT_AS(fill, cudaMemset, cudaMemsetAsync);

EXPORT int cudaFree(void* address) { return simulated_gpu_free(address); }

EXPORT int cudaMemGetInfo(size_t* available, size_t* total) {
  return simulated_gpu_memory_info(available, total);
}

EXPORT int cudaHostAlloc(void** address, size_t size) {
  return simulated_gpu_allocate_on_host(address, size);
}

EXPORT int cudaFreeHost(void* address) { return simulated_gpu_free_on_host(address); }

EXPORT int cudaHostGetDevicePointer(void** on_device, void* on_host) {
  *on_device = on_host;
  return SUCCESS;
}

struct pointer_attributes {
  enum { HOST_MEMORY = 1, DEVICE_MEMORY = 2 } kind;
  int device;
  void *on_device, *on_host;
};

EXPORT int cudaPointerGetAttributes(struct pointer_attributes* attributes, void* address) {
  if (is_on_device(address)) {
    *attributes = (struct pointer_attributes){DEVICE_MEMORY, .on_device = address};
  } else {
    *attributes = (struct pointer_attributes){HOST_MEMORY, .on_device = address, .on_host = address};
  }
  return SUCCESS;
}

ANSWER(1, unsigned, 0, cudaHostGetFlags);
MAKE_HANDLE(cudaMemPoolCreate);
DO_NOTHING(cudaHostRegister, cudaHostUnregister, cudaMemcpyToSymbol, cudaMemset2DAsync, cudaMemPoolDestroy,
           cudaMemPoolSetAttribute);

/* Kernels that were compiled with TensorFlow. The compiler writes the calls that start with `__`. */

RETURN(new_handle(), __cudaRegisterFatBinary);
DO_NOTHING(__cudaRegisterFatBinaryEnd, __cudaUnregisterFatBinary, __cudaRegisterFunction, __cudaRegisterVar,
           __cudaPushCallConfiguration, __cudaPopCallConfiguration, cudaLaunchKernel, cudaLaunchKernelExC,
           cudaFuncSetAttribute);
MAKE_HANDLE(cudaGetFuncBySymbol);
ANSWER(1, int, 1, cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags);

struct function_attributes {
  size_t shared_memory, constant_memory, local_memory;
  int most_threads, registers, ptx_version, binary_version, cache_mode, most_shared_memory, carveout;
};

EXPORT int cudaFuncGetAttributes(struct function_attributes* attributes, const void* function) {
  int capability = simulated_gpu_attribute(CAPABILITY_MAJOR) * 10 + simulated_gpu_attribute(CAPABILITY_MINOR);
  *attributes = (struct function_attributes){
      .most_threads = simulated_gpu_attribute(THREADS_PER_BLOCK),
      .registers = 32,
      .ptx_version = capability,
      .binary_version = capability,
      .most_shared_memory = simulated_gpu_attribute(SHARED_MEMORY_PER_BLOCK),
  };
  return SUCCESS;
}

/* Streams and events. */

EXPORT int cudaLaunchHostFunc(handle stream, void (*function)(void*), void* data) {
  function(data);
  return SUCCESS;
}

EXPORT int cudaStreamAddCallback(handle stream, void (*function)(handle, int, void*), void* data) {
  function(stream, SUCCESS, data);
  return SUCCESS;
}

EXPORT int cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  GIVE(lowest, 0);
  GIVE(highest, -5);
  return SUCCESS;
}

MAKE_HANDLE(cudaStreamCreate, cudaStreamCreateWithFlags, cudaEventCreate, cudaEventCreateWithFlags);
ANSWER(1, float, 1, cudaEventElapsedTime);
DO_NOTHING(cudaStreamQuery, cudaStreamSynchronize, cudaStreamWaitEvent, cudaStreamDestroy, cudaEventRecord,
           cudaEventQuery, cudaEventSynchronize, cudaEventDestroy);

/* Graphs of kernels. */

MAKE_HANDLE(cudaGraphCreate, cudaGraphInstantiate, cudaUserObjectCreate, cudaGraphAddKernelNode,
            cudaGraphAddHostNode, cudaGraphAddChildGraphNode, cudaGraphAddEventRecordNode,
            cudaGraphAddEventWaitNode, cudaGraphAddMemcpyNode1D, cudaGraphAddMemsetNode);
ANSWER(2, handle, new_handle(), cudaStreamEndCapture, cudaGraphChildGraphNodeGetGraph);
ANSWER(2, int, false, cudaStreamIsCapturing, cudaStreamGetCaptureInfo, cudaStreamGetCaptureInfo_v2);
ANSWER(3, size_t, 0, cudaGraphGetNodes, cudaGraphGetRootNodes, cudaGraphNodeGetDependentNodes);
ANSWER(MAJOR == 11 ? 4 : 3, int, SUCCESS, cudaGraphExecUpdate);
DO_NOTHING(cudaStreamBeginCapture, cudaStreamUpdateCaptureDependencies, cudaThreadExchangeStreamCaptureMode,
           cudaGraphLaunch, cudaGraphDestroy, cudaGraphExecDestroy, cudaGraphRetainUserObject,
           cudaGraphEventWaitNodeSetEvent, cudaGraphMemcpyNodeSetParams1D, cudaGraphMemsetNodeSetParams);

/* TensorFlow does not call these, but a library of custom ops links to libcudart, and may. */
EXPORT_AS(allocate, cudaMallocAsync);
EXPORT_AS(cudaFree, cudaFreeAsync);
EXPORT_AS(cudaHostAlloc, cudaMallocHost);
MAKE_HANDLE(cudaStreamCreateWithPriority);
ANSWER(1, int, 1, cudaOccupancyMaxActiveBlocksPerMultiprocessor);
DO_NOTHING(cudaDeviceReset, cudaFuncSetCacheConfig, cudaMemcpy2D, cudaMemcpy2DAsync, cudaMemcpyToSymbolAsync,
           cudaMemcpyFromSymbol, cudaMemcpyFromSymbolAsync);
RETURN(NOT_SUPPORTED, cudaMallocManaged);

/* Sharing between processes. */
RETURN(NOT_SUPPORTED, cudaIpcGetMemHandle, cudaIpcOpenMemHandle, cudaIpcCloseMemHandle);
