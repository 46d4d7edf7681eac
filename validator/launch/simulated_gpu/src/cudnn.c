/* libcudnn: convolutions, normalization and pooling. There is one algorithm, and it needs no workspace. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "descriptor.h"

enum part { MAJOR_PART, MINOR_PART, PATCH_PART };

/* TensorFlow refuses a cuDNN that is older than the one it was built with. So this has the version of the
 * image's own, or one that is new enough where that is not known. */
static int version(enum part part) {
  const int newest[] = {MAJOR, MAJOR == 8 ? 9 : 99, 7};
  int given[3];
  const char* text = getenv("SIMULATED_GPU_CUDNN_VERSION");
  bool is_given = text && sscanf(text, "%d.%d.%d", &given[0], &given[1], &given[2]) == 3;
  return is_given && given[MAJOR_PART] == MAJOR ? given[part] : newest[part];
}

RETURN(MAJOR*(MAJOR == 8 ? 1000 : 10000) + version(MINOR_PART) * 100 + version(PATCH_PART), cudnnGetVersion);

EXPORT int cudnnGetProperty(enum part part, int* value) {
  *value = version(part);
  return SUCCESS;
}

RETURN("an error of the simulated GPU", cudnnGetErrorString);
ANSWER(1, char, '\0', cudnnGetLastErrorString);
MAKE_HANDLE(cudnnCreate);
ANSWER(2, handle, NULL, cudnnGetStream);
DO_NOTHING(cudnnDestroy, cudnnSetStream, cudnnGraphVersionCheck, cudnnOpsVersionCheck, cudnnAdvVersionCheck,
           cudnnOpsInferVersionCheck, cudnnOpsTrainVersionCheck, cudnnCnnInferVersionCheck,
           cudnnCnnTrainVersionCheck, cudnnAdvInferVersionCheck, cudnnAdvTrainVersionCheck);

/* Descriptors that are read back. */

ANSWER(1, handle, calloc(1, sizeof(union descriptor)), cudnnCreateTensorDescriptor,
       cudnnCreateFilterDescriptor, cudnnCreateConvolutionDescriptor, cudnnCreateRNNDescriptor);

SHARED int destroy(union descriptor* descriptor) {
  free(descriptor);
  return SUCCESS;
}
EXPORT_AS(destroy, cudnnDestroyTensorDescriptor, cudnnDestroyFilterDescriptor,
          cudnnDestroyConvolutionDescriptor, cudnnDestroyRNNDescriptor);

EXPORT int cudnnSetTensorNdDescriptor(union descriptor* descriptor, int type, int rank, const int* axes) {
  if (rank > MOST_AXES) return INVALID_VALUE;
  descriptor->tensor.type = type;
  descriptor->tensor.rank = rank;
  memcpy(descriptor->tensor.axes, axes, rank * sizeof *axes);
  return SUCCESS;
}

EXPORT int cudnnGetTensorNdDescriptor(union descriptor* descriptor, int room, int* type, int* rank,
                                      int* axes) {
  *type = descriptor->tensor.type;
  *rank = descriptor->tensor.rank;
  memcpy(axes, descriptor->tensor.axes, (room < *rank ? room : *rank) * sizeof *axes);
  return SUCCESS;
}

EXPORT int cudnnGetFilterNdDescriptor(union descriptor* filter, int room, int* type, int* format, int* rank,
                                      int* axes) {
  *format = 0;
  return cudnnGetTensorNdDescriptor(filter, room, type, rank, axes);
}

EXPORT int cudnnSetConvolutionMathType(union descriptor* convolution, int math) {
  convolution->convolution_math = math;
  return SUCCESS;
}

EXPORT int cudnnGetConvolutionMathType(union descriptor* convolution, int* math) {
  *math = convolution->convolution_math;
  return SUCCESS;
}

DO_NOTHING(cudnnSetTensor4dDescriptor, cudnnSetFilterNdDescriptor, cudnnSetConvolutionNdDescriptor,
           cudnnSetConvolutionGroupCount, cudnnSetConvolutionReorderType);

/* The other descriptors. */

MAKE_HANDLE(cudnnCreateActivationDescriptor, cudnnCreatePoolingDescriptor, cudnnCreateLRNDescriptor,
            cudnnCreateDropoutDescriptor, cudnnCreateCTCLossDescriptor);
DO_NOTHING(cudnnSetActivationDescriptor, cudnnSetPoolingNdDescriptor, cudnnSetLRNDescriptor,
           cudnnSetDropoutDescriptor, cudnnSetCTCLossDescriptorEx, cudnnDestroyActivationDescriptor,
           cudnnDestroyPoolingDescriptor, cudnnDestroyLRNDescriptor, cudnnDestroyDropoutDescriptor,
           cudnnDestroyCTCLossDescriptor);

/* Convolutions. */

struct algorithm {
  int number, status;
  float milliseconds;
  size_t workspace;
  int deterministic, math, reserved[3];
};

SHARED int find_algorithm(handle library, handle input, handle filter, handle convolution, handle output,
                          int wanted, int* count, struct algorithm* found) {
  *found = (struct algorithm){.number = 1, .status = SUCCESS, .milliseconds = 1, .deterministic = true};
  *count = 1;
  return SUCCESS;
}
EXPORT_AS(find_algorithm, cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionBackwardDataAlgorithm_v7,
          cudnnGetConvolutionBackwardFilterAlgorithm_v7);

ANSWER(7, size_t, 0, cudnnGetConvolutionForwardWorkspaceSize, cudnnGetConvolutionBackwardDataWorkspaceSize,
       cudnnGetConvolutionBackwardFilterWorkspaceSize);
DO_NOTHING(cudnnConvolutionForward, cudnnConvolutionBiasActivationForward, cudnnConvolutionBackwardData,
           cudnnConvolutionBackwardFilter, cudnnReorderFilterAndBias);
/* Linked, but TensorFlow works out the shape by itself. */
RETURN(NOT_SUPPORTED, cudnnGetConvolutionNdForwardOutputDim);

/* Batch normalization. */
ANSWER(9, size_t, 0, cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize);
ANSWER(11, size_t, 0, cudnnGetBatchNormalizationBackwardExWorkspaceSize);
ANSWER(6, size_t, 0, cudnnGetBatchNormalizationTrainingExReserveSpaceSize);
DO_NOTHING(cudnnBatchNormalizationForwardInference, cudnnBatchNormalizationForwardTraining,
           cudnnBatchNormalizationForwardTrainingEx, cudnnBatchNormalizationBackward,
           cudnnBatchNormalizationBackwardEx);

/* The other operations. */
ANSWER(2, size_t, 16, cudnnDropoutGetStatesSize);
ANSWER(9, size_t, 0, cudnnGetCTCLossWorkspaceSize);
DO_NOTHING(cudnnPoolingForward, cudnnPoolingBackward, cudnnLRNCrossChannelForward,
           cudnnLRNCrossChannelBackward, cudnnActivationForward, cudnnAddTensor, cudnnTransformTensor,
           cudnnCTCLoss);
