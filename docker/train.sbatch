#!/usr/bin/env bash
# From the repository's root, after scripts/build:
#   sbatch docker/train.sbatch day_*.gz --test day_23.gz
# Two of the tasks are servers, and the rest workers. Shortly before its time limit the job saves and
# requeues itself, and a job that is requeued resumes.

#SBATCH --job-name=hotrow
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=4G
#SBATCH --requeue
#SBATCH --signal=TERM@120
#SBATCH --open-mode=append

set -euo pipefail
HOTROW_TOKEN=$(head -c 16 /dev/urandom | base64)
export HOTROW_TOKEN

status=0
srun --kill-on-bad-exit=0 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  build/bin/hotrow train "$@" --servers 2 --checkpoint-dir "run-$SLURM_JOB_ID" || status=$?
# The warning of the time limit is a SIGTERM to the tasks alone, while scancel ends this script too.
if ((status == 128 + 15)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
