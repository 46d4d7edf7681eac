#!/bin/bash
# No exec and no quotes, as in the official image: bash stays process 1.
tensorflow_model_server --port=8500 --rest_api_port=8501 --model_name=${MODEL_NAME} --model_base_path=${MODEL_BASE_PATH}/${MODEL_NAME} "$@"
