/* What the files of libcudnn share. */
#pragma once

#include "stand_in.h"

enum { MOST_AXES = 8 };

/* What a recurrent network's weights depend on. */
struct network {
  int algorithm, cell, bias, bidirectional, input_mode, type, precision, math;
  int input_size, hidden_size, projected_size, layers;
};

/* Every descriptor that is read back has this one form. */
union descriptor {
  struct {
    int type, rank, axes[MOST_AXES];
  } tensor; /* a filter too */
  int convolution_math;
  struct network network;
};
