/* libcusolver: factorizations. Each has a function that gives the length of its workspace. */
#include "stand_in.h"

MAKE_HANDLE(cusolverDnCreate, cusolverDnCreateGesvdjInfo);
DO_NOTHING(cusolverDnDestroy, cusolverDnDestroyGesvdjInfo, cusolverDnSetStream);

/* Cholesky, LU and QR. */
DO_NOTHING(EVERY_TYPE(cusolverDn, potrf), EVERY_TYPE(cusolverDn, potrfBatched), cusolverDnXpotrf,
           EVERY_TYPE(cusolverDn, getrf), EVERY_TYPE(cusolverDn, getrs), EVERY_TYPE(cusolverDn, geqrf),
           REAL(cusolverDn, orgqr), COMPLEX(cusolverDn, ungqr), REAL(cusolverDn, ormqr),
           COMPLEX(cusolverDn, unmqr));
ANSWER(6, int, 1, EVERY_TYPE(cusolverDn, potrf_bufferSize), EVERY_TYPE(cusolverDn, getrf_bufferSize),
       EVERY_TYPE(cusolverDn, geqrf_bufferSize));
ANSWER(8, int, 1, REAL(cusolverDn, orgqr_bufferSize), COMPLEX(cusolverDn, ungqr_bufferSize));
ANSWER(12, int, 1, REAL(cusolverDn, ormqr_bufferSize), COMPLEX(cusolverDn, unmqr_bufferSize));

EXPORT int cusolverDnXpotrf_bufferSize(handle library, handle options, int triangle, int64_t rows, int type,
                                       void* matrix, int64_t stride, int compute_type, size_t* on_device,
                                       size_t* on_host) {
  *on_device = 16;
  *on_host = 0;
  return SUCCESS;
}

/* Eigenvalues and singular values. */
DO_NOTHING(REAL(cusolverDn, syevd), COMPLEX(cusolverDn, heevd), REAL(cusolverDn, gesvd),
           REAL(cusolverDn, gesvdjBatched));
ANSWER(8, int, 1, REAL(cusolverDn, syevd_bufferSize), COMPLEX(cusolverDn, heevd_bufferSize));
ANSWER(4, int, 1, REAL(cusolverDn, gesvd_bufferSize));
ANSWER(12, int, 1, REAL(cusolverDn, gesvdjBatched_bufferSize));
