#!/usr/bin/env bash
# Runs a workload with its traces on the nodes' own disks, then gathers and analyzes them.
# usage: sbatch -N 2 --ntasks-per-node 8 --gpus-per-node 8 fabscope.sbatch OUT WORKLOAD [options]
# fabscope must be on PATH. LOCAL_DISK names a folder that each node has, by default /tmp.
#SBATCH --job-name=fabscope
#SBATCH --exclusive
# Two minutes before the time limit, this script is told to wind up.
#SBATCH --signal=B:TERM@120
set -uo pipefail

out=${1:?give the folder for the results, and then the workload}
on_nodes=${LOCAL_DISK:-/tmp}/fabscope-$SLURM_JOB_ID

# After a plain scancel no further step can start, so say now how to fetch the traces later.
echo "If this job is cancelled: fabscope gather $on_nodes --out $out" \
    "--host $(scontrol show hostnames | paste -sd,)"

# The ranks seal their traces on SIGTERM. srun would answer that signal by killing them.
trap 'scancel --signal=TERM "$SLURM_JOB_ID"' TERM
srun --mpi=pmix --cpu-bind=none fabscope-emulator "${@:2}" --bind --out "$on_nodes" &
step=$!
while true; do
    wait "$step"
    status=$?
    kill -0 "$step" 2>/dev/null || break # Else the trap has ended the wait.
done
((status != 2)) || exit 2

fabscope gather "$on_nodes" --out "$out" && srun --ntasks-per-node=1 --ntasks="$SLURM_JOB_NUM_NODES" rm -r "$on_nodes"
fabscope analyze "$out" || exit
exit "$status"
