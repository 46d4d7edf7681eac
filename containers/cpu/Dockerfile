# Written by `validate-serving render`. Build it with: docker build --file THIS_FILE --tag NAME .
FROM tensorflow/serving:2.19.1

ENV MODEL_BASE_PATH="/models" \
    MODEL_NAME="model"
EXPOSE 8500 8501

# The server replaces the shell, and the container's own arguments come last, so they win.
ENTRYPOINT ["/bin/sh", "-c", "exec tensorflow_model_server \
    --port=8500 \
    --rest_api_port=8501 \
    --model_name=\"${MODEL_NAME}\" \
    --model_base_path=\"${MODEL_BASE_PATH}/${MODEL_NAME}\" \
    --xla_cpu_compilation_enabled=true \
    \"$@\"", "sh"]
