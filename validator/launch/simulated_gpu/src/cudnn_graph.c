/* libcudnn: graphs of operations, which current releases run convolutions with.
 * Every graph has one engine, with no knobs, no notes and no workspace. */
#include <string.h>

#include "stand_in.h"

enum attribute {
  CONFIGURATION_INTERMEDIATES = 301,
  CONFIGURATION_KNOBS = 302,
  PLAN_AS_JSON = 405,
  GRAPH_ENGINE_COUNT = 802,
  ENGINE_KNOBS = 1302,
  ENGINE_NUMERICAL_NOTES = 1303,
  ENGINE_LAYOUTS = 1304,
  ENGINE_BEHAVIOR_NOTES = 1305,
};

enum type { INT64 = 3, INT32 = 23 };

/* `room` is 0 when the caller only asks how many values there are. */
EXPORT int cudnnBackendGetAttribute(handle descriptor, enum attribute attribute, enum type type, int64_t room,
                                    int64_t* count, void* values) {
  static const char plan[] = "{}";
  switch (attribute) {
    case CONFIGURATION_INTERMEDIATES:
    case CONFIGURATION_KNOBS:
    case ENGINE_KNOBS:
    case ENGINE_NUMERICAL_NOTES:
    case ENGINE_LAYOUTS:
    case ENGINE_BEHAVIOR_NOTES: GIVE(count, 0); return SUCCESS;
    case PLAN_AS_JSON:
      GIVE(count, sizeof plan);
      if (room >= (int64_t)sizeof plan) memcpy(values, plan, sizeof plan);
      return SUCCESS;
    default:
      /* Where the value is a descriptor, the caller has made one, and it stays as it is. */
      GIVE(count, 1);
      if (room && type == INT64) GIVE((int64_t*)values, attribute == GRAPH_ENGINE_COUNT);
      if (room && type == INT32) GIVE((int32_t*)values, 0);
      return SUCCESS;
  }
}

ANSWER(2, handle, new_handle(), cudnnBackendCreateDescriptor);
DO_NOTHING(cudnnBackendSetAttribute, cudnnBackendFinalize, cudnnBackendExecute, cudnnBackendDestroyDescriptor,
           cudnnBackendPopulateCudaGraph, cudnnBackendUpdateCudaGraph);
