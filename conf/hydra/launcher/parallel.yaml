# Runs jobs side by side on this machine: one for each GPU, or without GPUs one for each core.
# The cores are divided evenly among the jobs.
defaults:
  - joblib

n_jobs: ${job_slots:}
batch_size: 1
