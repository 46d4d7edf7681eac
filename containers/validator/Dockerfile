# validate-serving itself. From the repository's root:
#   docker build --file containers/validator/Dockerfile --tag validate-serving .
ARG PYTHON_IMAGE=python:3.11-slim
FROM ${PYTHON_IMAGE}

COPY pyproject.toml hatch_build.py README.md /usr/src/validate-serving/
COPY templates /usr/src/validate-serving/templates
COPY validator /usr/src/validate-serving/validator
RUN python3 -m pip install --no-cache-dir /usr/src/validate-serving

# Any user can write here, so the container can run as the owner of the files that it is given.
ENV VALIDATE_SERVING_CACHE=/tmp/validate-serving-cache
WORKDIR /workspace
ENTRYPOINT ["validate-serving"]
