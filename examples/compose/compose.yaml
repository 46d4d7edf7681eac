# A service whose model needs XLA. Without its `command`, it starts, turns healthy, and fails every request.
#   validate-serving --deployment compose.yaml
services:
  ranker:
    image: tensorflow/serving:2.19.1
    command: [--xla_cpu_compilation_enabled=true]
    environment:
      MODEL_NAME: ranker
    volumes:
      - ../xla_model:/models/ranker:ro
    ports:
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    healthcheck:
      # The image has no curl. The port opens only once the model has loaded.
      test: [CMD, bash, -c, "echo > /dev/tcp/127.0.0.1/8501"]
      interval: 5s
      start_period: 1m
    mem_limit: 2g
