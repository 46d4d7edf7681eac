/* libcuda: modules, kernels and graphs of kernels. Any code is accepted, and none is run. */
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

MAKE_HANDLE(cuModuleLoadData, cuModuleLoadDataEx, cuModuleLoadFatBinary, cuModuleGetFunction);
DO_NOTHING(cuModuleUnload, cuFuncSetAttribute, cuFuncSetCacheConfig, cuLaunchKernel, cuLaunchKernelEx,
           cuTensorMapEncodeTiled);

/* XLA only checks that its constant fits, and no constant is larger than this. */
EXPORT int cuModuleGetGlobal_v2(void** address, size_t* size, handle module, const char* name) {
  const size_t largest = (size_t)1 << 32;
  GIVE(address, unused_addresses(largest));
  GIVE(size, largest);
  return SUCCESS;
}

EXPORT int cuFuncGetAttribute(int* value, int attribute, handle function) {
  enum { MOST_THREADS = 0, REGISTERS = 4 };
  switch (attribute) {
    case MOST_THREADS: *value = simulated_gpu_attribute(THREADS_PER_BLOCK); break;
    case REGISTERS: *value = 32; break;
    default: *value = 0;
  }
  return SUCCESS;
}

/* Callers divide by these. */
ANSWER(1, int, 1, cuOccupancyMaxActiveBlocksPerMultiprocessor,
       cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags);

EXPORT int cuOccupancyMaxPotentialBlockSize(int* blocks, int* threads) {
  *blocks = simulated_gpu_attribute(MULTIPROCESSORS);
  *threads = simulated_gpu_attribute(THREADS_PER_BLOCK);
  return SUCCESS;
}

/* The linker's result is its last input. XLA tells compiled modules apart by their content. */
struct link {
  void* code;
  size_t size;
};

EXPORT int cuLinkCreate_v2(unsigned count, const int* options, void** values, struct link** link) {
  *link = calloc(1, sizeof **link);
  return *link ? SUCCESS : OUT_OF_MEMORY;
}

EXPORT int cuLinkAddData_v2(struct link* link, int kind, const void* code, size_t size) {
  free(link->code);
  *link = (struct link){malloc(size), size};
  if (!link->code) return OUT_OF_MEMORY;
  memcpy(link->code, code, size);
  return SUCCESS;
}

EXPORT int cuLinkComplete(struct link* link, void** code, size_t* size) {
  GIVE(code, link->code);
  GIVE(size, link->size);
  return SUCCESS;
}

EXPORT int cuLinkDestroy(struct link* link) {
  free(link->code);
  free(link);
  return SUCCESS;
}

/* XLA refuses a graph that it recorded and finds empty, so each has one node. */
SHARED int one_node(handle graph, handle* nodes, size_t* count) {
  if (nodes && *count) *nodes = new_handle();
  *count = 1;
  return SUCCESS;
}
EXPORT_AS(one_node, cuGraphGetNodes, cuGraphGetRootNodes);

struct node_parameters {
  int kind;
  int reserved[3];
  struct {
    handle condition;
    int kind;
    unsigned body_count;
    handle* bodies;
  } conditional;
};

/* A conditional node comes with a graph for each of its bodies. */
EXPORT int cuGraphAddNode(handle* node, handle graph, handle* after, size_t count,
                          struct node_parameters* given) {
  enum { CONDITIONAL = 13 };
  *node = new_handle();
  if (given->kind != CONDITIONAL) return SUCCESS;
  handle* bodies = calloc(given->conditional.body_count, sizeof *bodies);
  if (!bodies) return OUT_OF_MEMORY;
  for (unsigned at = 0; at < given->conditional.body_count; at++) bodies[at] = new_handle();
  given->conditional.bodies = bodies;
  return SUCCESS;
}

EXPORT int cuGraphAddNode_v2(handle* node, handle graph, handle* after, void* edges, size_t count,
                             struct node_parameters* given) {
  return cuGraphAddNode(node, graph, after, count, given);
}

/* Recording a stream into a graph. XLA checks that it gets back the graph that it named. */
static _Thread_local handle recording;

EXPORT int cuStreamBeginCaptureToGraph(handle stream, handle graph) {
  recording = graph;
  return SUCCESS;
}

EXPORT int cuStreamBeginCapture_v2(handle stream) {
  return cuStreamBeginCaptureToGraph(stream, new_handle());
}

EXPORT int cuStreamEndCapture(handle stream, handle* graph) {
  *graph = recording;
  recording = NULL;
  return SUCCESS;
}

ANSWER(2, int, recording != NULL, cuStreamIsCapturing);

MAKE_HANDLE(cuGraphCreate, cuGraphInstantiateWithFlags, cuGraphConditionalHandleCreate, cuUserObjectCreate,
            cuGraphAddEmptyNode, cuGraphAddChildGraphNode, cuGraphAddKernelNode_v2, cuGraphAddMemcpyNode,
            cuGraphAddMemsetNode);
ANSWER(2, handle, new_handle(), cuGraphChildGraphNodeGetGraph);
ANSWER(2, int, 0, cuGraphNodeGetType);
ANSWER(3, size_t, 0, cuGraphNodeGetDependencies);
ANSWER(3, int, SUCCESS, cuGraphExecUpdate_v2);
RETURN(NOT_SUPPORTED, cuGraphAddMemAllocNode, cuGraphAddMemFreeNode, cuGraphMemAllocNodeGetParams);
DO_NOTHING(cuGraphLaunch, cuGraphDestroy, cuGraphExecDestroy, cuGraphDebugDotPrint, cuDeviceGraphMemTrim,
           cuGraphNodeSetEnabled, cuGraphKernelNodeSetAttribute, cuGraphExecKernelNodeSetParams_v2,
           cuGraphExecChildGraphNodeSetParams, cuGraphExecMemcpyNodeSetParams, cuGraphExecMemsetNodeSetParams,
           cuGraphRetainUserObject, cuUserObjectRelease);
