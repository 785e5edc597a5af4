# Runs each job as a task of a Slurm array. Add hydra.launcher.partition and hydra.launcher.account.
defaults:
  - submitit_slurm

gpus_per_node: 1
cpus_per_task: 16
mem_gb: 32
timeout_min: 240
