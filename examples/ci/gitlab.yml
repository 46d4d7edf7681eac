# .gitlab-ci.yml, for a runner that allows Docker-in-Docker
serving:
  image: python:3.11
  services:
    - docker:28-dind
  variables:
    MODEL: examples/model
    IMAGE: tensorflow/serving:2.19.1
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_TLS_VERIFY: "1"
    DOCKER_CERT_PATH: /certs/client
    GIT_SUBMODULE_STRATEGY: normal
  before_script:
    # The folder of your repository that holds validate-serving.
    - pip install --quiet ./tools/validate-serving
  script:
    - validate-serving --model "$MODEL" --image "$IMAGE" --junit serving.xml --html serving.html
      -- --xla_cpu_compilation_enabled=true
  artifacts:
    when: always
    paths:
      - serving.html
    reports:
      junit: serving.xml
