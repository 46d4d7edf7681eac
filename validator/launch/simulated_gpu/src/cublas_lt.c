/* libcublasLt: matrix products with a bias or an activation. */
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

enum { ALLOCATION_FAILED = 3, ATTRIBUTE_COUNT = 64 };

/* A layout, a product or a preference. XLA reads back the types that it set, and checks them. */
struct descriptor {
  uint64_t attributes[ATTRIBUTE_COUNT];
};

static int create(struct descriptor** made, struct descriptor content) {
  *made = malloc(sizeof content);
  if (!*made) return ALLOCATION_FAILED;
  **made = content;
  return SUCCESS;
}

EXPORT int cublasLtMatrixLayoutCreate(struct descriptor** made, int type, uint64_t rows, uint64_t columns,
                                      int64_t stride) {
  enum { BY_COLUMNS = 0 };
  return create(made, (struct descriptor){{type, BY_COLUMNS, rows, columns, stride}});
}

EXPORT int cublasLtMatmulDescCreate(struct descriptor** made, int compute_type, int scale_type) {
  return create(made, (struct descriptor){{compute_type, scale_type}});
}

EXPORT int cublasLtMatmulPreferenceCreate(struct descriptor** made) {
  return create(made, (struct descriptor){});
}

SHARED int destroy(struct descriptor* descriptor) {
  free(descriptor);
  return SUCCESS;
}
EXPORT_AS(destroy, cublasLtMatrixLayoutDestroy, cublasLtMatmulDescDestroy, cublasLtMatmulPreferenceDestroy);

static bool is_kept(unsigned attribute, size_t size) {
  return attribute < ATTRIBUTE_COUNT && size <= sizeof(uint64_t);
}

SHARED int set(struct descriptor* descriptor, unsigned attribute, const void* value, size_t size) {
  if (is_kept(attribute, size)) memcpy(&descriptor->attributes[attribute], value, size);
  return SUCCESS;
}
EXPORT_AS(set, cublasLtMatrixLayoutSetAttribute, cublasLtMatmulDescSetAttribute,
          cublasLtMatmulPreferenceSetAttribute);

SHARED int get(struct descriptor* descriptor, unsigned attribute, void* value, size_t size, size_t* written) {
  if (!is_kept(attribute, size)) return INVALID_VALUE;
  memcpy(value, &descriptor->attributes[attribute], size);
  GIVE(written, size);
  return SUCCESS;
}
EXPORT_AS(get, cublasLtMatrixLayoutGetAttribute, cublasLtMatmulDescGetAttribute);

struct algorithm {
  uint64_t opaque[8];
  size_t workspace;
  int status;
  float waves;
  int reserved[4];
};

/* There is one algorithm, and it needs no workspace. */
EXPORT int cublasLtMatmulAlgoGetHeuristic(handle library, handle product, handle a, handle b, handle c,
                                          handle d, handle preference, int wanted, struct algorithm* found,
                                          int* count) {
  *found = (struct algorithm){.status = SUCCESS, .waves = 1};
  *count = 1;
  return SUCCESS;
}

MAKE_HANDLE(cublasLtCreate);
DO_NOTHING(cublasLtDestroy, cublasLtMatmul);
