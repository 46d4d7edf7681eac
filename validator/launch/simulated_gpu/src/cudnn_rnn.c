/* libcudnn: recurrent networks, which Keras's LSTM and GRU become on a GPU.
 *
 * All the weights lie in one block. TensorFlow asks where each matrix and bias is, and checks the sizes.
 * A layer has a matrix for each gate's input, one for each gate's state, and perhaps a projection.
 */
#include "descriptor.h"

enum cell { LSTM = 2, GRU = 3 };
enum type { DOUBLE = 1, HALF = 2, BFLOAT16 = 9 };

static size_t element_size(const struct network* network) {
  switch (network->type) {
    case DOUBLE: return 8;
    case HALF:
    case BFLOAT16: return 2;
    default: return 4;
  }
}

static int gate_count(const struct network* network) {
  switch (network->cell) {
    case LSTM: return 4;
    case GRU: return 3;
    default: return 1;
  }
}

static int direction_count(const struct network* network) { return network->bidirectional ? 2 : 1; }

static int part_count(const struct network* network) {
  bool has_projection = network->projected_size != network->hidden_size;
  return 2 * gate_count(network) + has_projection;
}

/* One matrix, followed by its bias. */
struct part {
  int rows, columns, bias_size;
};

/* Each direction counts as a layer. */
static struct part part_of(const struct network* network, int layer, int number) {
  int hidden = network->hidden_size, projected = network->projected_size;
  if (number >= 2 * gate_count(network)) return (struct part){projected, hidden, 0};
  if (number >= gate_count(network)) return (struct part){hidden, projected, hidden};
  if (layer < direction_count(network)) return (struct part){hidden, network->input_size, hidden};
  return (struct part){hidden, projected * direction_count(network), hidden};
}

static size_t offset_of(const struct network* network, int layer, int number) {
  size_t elements = 0;
  int per_layer = part_count(network);
  for (int earlier = 0; earlier < layer * per_layer + number; earlier++) {
    struct part part = part_of(network, earlier / per_layer, earlier % per_layer);
    elements += (size_t)part.rows * part.columns + part.bias_size;
  }
  return elements * element_size(network);
}

static void describe(union descriptor* tensor, const struct network* network, int rows, int columns) {
  if (tensor) *tensor = (union descriptor){.tensor = {network->type, 3, {1, rows, columns}}};
}

EXPORT int cudnnSetRNNDescriptor_v8(struct network* network, int algorithm, int cell, int bias,
                                    int bidirectional, int input_mode, int type, int precision, int math,
                                    int input_size, int hidden_size, int projected_size, int layers) {
  *network = (struct network){algorithm, cell, bias,       bidirectional, input_mode,     type,
                              precision, math, input_size, hidden_size,   projected_size, layers};
  return SUCCESS;
}

EXPORT int cudnnGetRNNDescriptor_v8(struct network* network, int* algorithm, int* cell, int* bias,
                                    int* bidirectional, int* input_mode, int* type, int* precision, int* math,
                                    int* input_size, int* hidden_size, int* projected_size, int* layers) {
  GIVE(algorithm, network->algorithm);
  GIVE(cell, network->cell);
  GIVE(bias, network->bias);
  GIVE(bidirectional, network->bidirectional);
  GIVE(input_mode, network->input_mode);
  GIVE(type, network->type);
  GIVE(precision, network->precision);
  GIVE(math, network->math);
  GIVE(input_size, network->input_size);
  GIVE(hidden_size, network->hidden_size);
  GIVE(projected_size, network->projected_size);
  GIVE(layers, network->layers);
  return SUCCESS;
}

EXPORT int cudnnGetRNNWeightSpaceSize(handle library, struct network* network, size_t* size) {
  *size = offset_of(network, network->layers * direction_count(network), 0);
  return SUCCESS;
}

EXPORT int cudnnGetRNNWeightParams(handle library, struct network* network, int layer, size_t size,
                                   uintptr_t weights, int number, union descriptor* matrix,
                                   uintptr_t* matrix_at, union descriptor* bias, uintptr_t* bias_at) {
  struct part part = part_of(network, layer, number);
  uintptr_t start = weights + offset_of(network, layer, number);
  describe(matrix, network, part.rows, part.columns);
  describe(bias, network, part.bias_size, 1);
  GIVE(matrix_at, start);
  GIVE(bias_at, start + element_size(network) * part.rows * part.columns);
  return SUCCESS;
}

EXPORT int cudnnGetRNNTempSpaceSizes(handle library, handle network, int mode, handle input,
                                     size_t* workspace, size_t* reserve) {
  GIVE(workspace, 0);
  GIVE(reserve, 0);
  return SUCCESS;
}

MAKE_HANDLE(cudnnCreateRNNDataDescriptor);
DO_NOTHING(cudnnSetRNNDataDescriptor, cudnnDestroyRNNDataDescriptor, cudnnBuildRNNDynamic, cudnnRNNForward,
           cudnnRNNBackwardData_v8, cudnnRNNBackwardWeights_v8);

#if MAJOR == 8 /* The same questions in the forms that cuDNN 9 dropped. */

EXPORT int cudnnGetRNNDescriptor_v6(handle library, struct network* network, int* hidden_size, int* layers,
                                    handle* dropout, int* input_mode, int* bidirectional, int* cell,
                                    int* algorithm, int* precision) {
  return cudnnGetRNNDescriptor_v8(network, algorithm, cell, NULL, bidirectional, input_mode, NULL, precision,
                                  NULL, NULL, hidden_size, NULL, layers);
}

EXPORT int cudnnGetRNNProjectionLayers(handle library, struct network* network, int* of_state,
                                       int* of_output) {
  GIVE(of_state, network->projected_size);
  GIVE(of_output, 0);
  return SUCCESS;
}

EXPORT int cudnnGetRNNParamsSize(handle library, struct network* network, handle input, size_t* size) {
  return cudnnGetRNNWeightSpaceSize(library, network, size);
}

EXPORT int cudnnGetRNNLinLayerMatrixParams(handle library, struct network* network, int layer, handle input,
                                           handle filter, uintptr_t weights, int number,
                                           union descriptor* matrix, uintptr_t* at) {
  return cudnnGetRNNWeightParams(library, network, layer, 0, weights, number, matrix, at, NULL, NULL);
}

EXPORT int cudnnGetRNNLinLayerBiasParams(handle library, struct network* network, int layer, handle input,
                                         handle filter, uintptr_t weights, int number, union descriptor* bias,
                                         uintptr_t* at) {
  return cudnnGetRNNWeightParams(library, network, layer, 0, weights, number, NULL, NULL, bias, at);
}

ANSWER(5, size_t, 0, cudnnGetRNNWorkspaceSize, cudnnGetRNNTrainingReserveSize);
ANSWER(4, handle, new_handle(), cudnnCreatePersistentRNNPlan);
DO_NOTHING(cudnnSetPersistentRNNPlan, cudnnDestroyPersistentRNNPlan, cudnnRNNForwardInference,
           cudnnRNNForwardInferenceEx, cudnnRNNForwardTraining, cudnnRNNForwardTrainingEx,
           cudnnRNNBackwardData, cudnnRNNBackwardDataEx, cudnnRNNBackwardWeights, cudnnRNNBackwardWeightsEx);

#endif
