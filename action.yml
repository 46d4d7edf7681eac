name: validate-serving
description: Find out whether a SavedModel will serve in a TF Serving image, and if not, why.

inputs:
  model:
    description: A SavedModel, a folder of models or an archive; several, one a line. May be left out if the image holds the model.
  image:
    description: The serving image; to compare several, one a line. To check no image, put --runtime=embedded in `options`.
  definition:
    description: A Dockerfile or Singularity definition to build and validate, instead of `image`.
  flags:
    description: The server's flags, one a line.
  env:
    description: The server's environment, one NAME=VALUE a line.
  options:
    description: Other options of validate-serving, one --option or --option=VALUE a line.
  json:
    description: Where to write the JSON report. By default, in the runner's temporary folder.
  python:
    description: The interpreter, 3.10 or later, from which the tool's own virtual environment is made.
    default: python3
  install:
    description: Set to false to use the validate-serving that is already on the PATH.
    default: "true"

outputs:
  verdict:
    description: pass, fail or unverified; empty if no report was written.
    value: ${{ steps.validate.outputs.verdict }}
  exit-code:
    description: 0 for pass, 1 for fail, 2 for misuse, 3 for unverified.
    value: ${{ steps.validate.outputs.exit-code }}
  json:
    description: The path of the JSON report.
    value: ${{ steps.validate.outputs.json }}

runs:
  using: composite
  steps:
    - name: Install validate-serving
      if: inputs.install != 'false'
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        # An environment of its own leaves the job's TensorFlow, and the job's PATH, as they are.
        "$PYTHON" -m venv "$RUNNER_TEMP/validate-serving-venv"
        "$RUNNER_TEMP/validate-serving-venv/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"

    - name: Validate
      id: validate
      shell: bash
      env:
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_IMAGE: ${{ inputs.image }}
        INPUT_DEFINITION: ${{ inputs.definition }}
        INPUT_FLAGS: ${{ inputs.flags }}
        INPUT_ENV: ${{ inputs.env }}
        INPUT_OPTIONS: ${{ inputs.options }}
        INPUT_JSON: ${{ inputs.json }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_INSTALL: ${{ inputs.install }}
      run: |
        tool=validate-serving
        if [[ $INPUT_INSTALL != false ]]; then tool=$RUNNER_TEMP/validate-serving-venv/bin/$tool; fi
        report=${INPUT_JSON:-$(mktemp -d "$RUNNER_TEMP/validate-serving.XXXXXX")/report.json}
        arguments=()
        add() {  # each line of $2 that is not blank is one argument, after the prefix $1
          while read -r line; do
            line=${line%$'\r'}
            if [[ -n $line ]]; then arguments+=("$1$line"); fi
          done <<< "$2"
        }
        add --model= "$INPUT_MODEL"
        add --image= "$INPUT_IMAGE"
        add --definition= "$INPUT_DEFINITION"
        add --env= "$INPUT_ENV"
        add "" "$INPUT_OPTIONS"
        # An expression that came out empty looks like an input that was left out, and must not pass.
        target=' --(image|definition|server-binary|config|runtime)='
        if [[ ! " ${arguments[*]}" =~ $target ]]; then arguments+=(--image=); fi
        arguments+=("--json=$report" --)
        add "" "$INPUT_FLAGS"

        rm -f -- "$report"
        code=0
        "$tool" "${arguments[@]}" || code=$?
        verdict=
        if [[ -f $report ]]; then
          verdict=$("$INPUT_PYTHON" -c 'import json, sys; print(json.load(sys.stdin.buffer)["verdict"])' < "$report")
        fi
        printf '%s\n' "verdict=$verdict" "exit-code=$code" "json=${report%%$'\n'*}" >> "$GITHUB_OUTPUT"
        exit "$code"
