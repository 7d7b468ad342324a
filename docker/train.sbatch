#!/usr/bin/env bash
# From the repository's root, after scripts/build:
#   sbatch docker/train.sbatch day_*.gz --test day_23.gz
# Two of the tasks are servers, and the rest workers. A job that is requeued resumes.

#SBATCH --job-name=hotrow
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --requeue
#SBATCH --signal=TERM@120
#SBATCH --open-mode=append

set -euo pipefail
HOTROW_TOKEN=$(head -c 16 /dev/urandom | base64)
export HOTROW_TOKEN

srun --kill-on-bad-exit=0 build/bin/hotrow train "$@" --servers 2 --checkpoint-dir "run-$SLURM_JOB_ID"
