# .github/workflows/serving.yml
name: Serving

on: [push, pull_request]

permissions:
  contents: read

jobs:
  validate:
    runs-on: ubuntu-latest
    env:
      MODEL: examples/model
      IMAGE: tensorflow/serving:2.19.1
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      # The folder of your repository that holds validate-serving, as a submodule or a second checkout.
      - uses: ./tools/validate-serving
        id: serving
        with:
          model: ${{ env.MODEL }}
          image: ${{ env.IMAGE }}
          flags: |
            --xla_cpu_compilation_enabled=true
          options: |
            --html=serving.html

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.serving.outputs.verdict != '' }}
        with:
          name: serving-report
          path: serving.html
