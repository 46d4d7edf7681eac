"""Run in a CUDA image: one operation for each stand-in that must fill in results. Prints where each ran."""

import json

import tensorflow as tf

FIRST = {"data_format": "NCHW"}


def convolution(images, matrix):
    channels = matrix[0]
    found = tf.nn.conv2d(images, images[:3, :3], 1, "SAME", **FIRST)
    normal = tf.raw_ops.FusedBatchNormV3(
        x=found, scale=channels, offset=channels, mean=channels, variance=channels, is_training=False, **FIRST
    )
    return tf.nn.max_pool2d(normal.y, 2, 2, "SAME", **FIRST)


def dense(images, matrix):
    half = tf.cast(matrix, tf.half)
    return tf.nn.relu(tf.nn.bias_add(half @ half, half[0]))


def linear_algebra(images, matrix):
    return tf.signal.rfft(tf.linalg.cholesky(matrix @ matrix))


def counted_loop(images, matrix):
    return tf.scan(lambda total, row: total + row, matrix)


def lstm(images, matrix):
    weights = tf.zeros([4 * 2 * (8 * 8 + 8)])
    state = matrix[None]
    return tf.raw_ops.CudnnRNNV3(
        input=images[0], input_h=state, input_c=state, params=weights, sequence_lengths=[8] * 8
    ).output


if __name__ == "__main__":
    inputs = tf.ones([8, 8, 8, 8]), tf.ones([8, 8])
    functions = {
        each.__name__: tf.function(each) for each in (convolution, dense, linear_algebra, counted_loop, lstm)
    }
    functions |= {
        f"xla {each.__name__}": tf.function(each, jit_compile=True) for each in (convolution, dense)
    }
    print(json.dumps({name: function(*inputs).device for name, function in functions.items()}))
