#!/bin/bash
#SBATCH --job-name=validate-serving
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=00:20:00

# With apptainer and validate-serving on the PATH:
#   apptainer pull serving.sif docker://tensorflow/serving:2.19.1
#   sbatch --wait slurm.sh examples/model serving.sif
# For a GPU, add --gpus=1 to sbatch, and use a -gpu image.
set -euo pipefail

options=(--model "$1" --image "$2" --runtime apptainer --json "serving-$SLURM_JOB_ID.json")
if [[ -n ${SLURM_JOB_GPUS:-} ]]; then
  # The container's environment starts clean, so hand on the scheduler's choice of GPU.
  options+=(--gpus all --env "CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES")
fi

exec validate-serving "${options[@]}" -- --xla_cpu_compilation_enabled=true
