#!/bin/bash
# Labels photos on eight GPUs, into one folder: sbatch examples/slurm.sbatch photos/ labels/
#
# Run `forebay pull microsoft/resnet-50` first if the nodes have no network. A task that is requeued, or submitted again
# with --array=3,5, resumes where it stopped, and one that had finished does nothing.
#SBATCH --job-name=forebay
#SBATCH --array=0-7
#SBATCH --gpus=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=4:00:00
#SBATCH --requeue

# Not SLURM_ARRAY_TASK_COUNT, which is smaller when only some tasks are submitted again.
shards=8

exec forebay classify "$1" -o "${2%/}/" --shard "$SLURM_ARRAY_TASK_ID/$shards" "${@:3}"
