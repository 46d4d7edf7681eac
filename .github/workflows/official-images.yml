# The engine tests on official TF Serving images. The runners have no GPU, so -gpu images get a simulated one.
# actionlint accepts this workflow. It has not been run.
name: Official images

on:
  workflow_dispatch:
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  test:
    name: tensorflow/serving:${{ matrix.release }}${{ matrix.suffix }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # The tests need XLA's CUDA compiler, which came with 2.18.
        release: ["2.18.1", "2.19.1", "2.20.0", "latest"]
        suffix: ["", "-gpu"]
    env:
      IMAGE: tensorflow/serving:${{ matrix.release }}${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Pull the image, which the tests never do
        run: docker pull "$IMAGE"

      # The tests export their models, and a server warns about a model from a newer TensorFlow.
      - name: Install beside the image's release of TensorFlow
        run: |
          sudo apt-get update
          sudo apt-get install --yes busybox-static
          release=$(docker run --rm --entrypoint tensorflow_model_server "$IMAGE" --version |
            grep -oP 'TensorFlow Library: \K\d+\.\d+')
          pip install --editable ".[test]" "tensorflow==$release.*" "tensorflow-serving-api==$release.*" "jax==0.4.38"

      - name: Test on the CPU
        if: matrix.suffix == ''
        run: VALIDATE_SERVING_TEST_IMAGE=$IMAGE pytest -n 2 -m "engine and not cuda"

      - name: Test on a simulated GPU
        if: matrix.suffix == '-gpu'
        run: VALIDATE_SERVING_TEST_CUDA_IMAGE=$IMAGE pytest -n 2 -m cuda
