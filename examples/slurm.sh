#!/bin/bash
# A job array whose tasks work on one study: sbatch examples/slurm.sh CONFIG [key=value ...]
# Give the site's own options on the command line, such as --partition, --time and --gpus-per-task=1.
#SBATCH --job-name=hpo
#SBATCH --array=1-8
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

# Slurm requeues a job that is pre-empted or whose node fails, but not one that reaches its time limit.
trap 'scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"' USR1
# A requeue or a pre-emption comes as SIGTERM. The script stays while the search hands back its runs.
trap : TERM

hpo run "$@" shared=true &
search=$!
until wait "$search"; status=$?; ! kill -0 "$search" 2>/dev/null; do :; done
exit "$status"
