# The embedded server in the shape of the official TF Serving image. Build it with build.sh, which
# makes the base image and gathers the context.
ARG BASE
FROM ${BASE}
COPY root/ /
ENV PATH=${PATH:-/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin} \
    MODEL_BASE_PATH=/models \
    MODEL_NAME=model \
    EMBEDDED_SERVER_HOST=0.0.0.0
EXPOSE 8500 8501
ENTRYPOINT ["/usr/bin/tf_serving_entrypoint.sh"]
